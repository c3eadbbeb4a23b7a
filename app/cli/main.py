"""The `trainway` command. Each of its commands parses flags, calls `trainway.Client`, and prints."""

from __future__ import annotations

import atexit
import gc
import json
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial

from cyclopts import CycloptsError

from app.cli.commands import build_app
from app.cli.output import Output
from trainway.core.console import strip_control_codes
from trainway.core.errors import BadInput, TrainwayError
from trainway.runtime import fast_start


def parse(words: list[str], output: Output) -> Callable[[], int | None]:
    """Parse a command line into the call that it stands for.

    Raises:
        BadInput: If they are not a command.
    """
    words, program = _split_off_program(words)
    end = words.index("--") if "--" in words else len(words)
    output.as_json = "--json" in words[:end]
    words = [word for word in words[:end] if word != "--json"] + words[end:]
    try:
        command, bound, unparsed = build_app().parse_args(
            words, print_error=False, exit_on_error=False
        )
    except CycloptsError as error:
        advice = "`trainway COMMAND --help` lists the flags. Settings take --set KEY=VALUE."
        raise BadInput(str(error), advice, code="cli.bad_arguments") from None
    provided = {"out": output, "program": program}
    return partial(
        command, *bound.args, **bound.kwargs, **{name: provided[name] for name in unparsed}
    )


def _split_off_program(words: list[str]) -> tuple[list[str], list[str]]:
    """Split off the program that `launch` or `submit` runs, which is not parsed.

    For `launch`, the -- before it is optional.
    """
    command = next((word for word in words if word != "--json"), None)
    if command not in ("launch", "submit"):
        return words, []
    for number in range(words.index(command) + 1, len(words)):
        word, is_value = words[number], words[number - 1] in ("-n", "--ppn", "--launcher")
        if word == "--":
            return words[:number], words[number + 1 :]
        if command == "launch" and not (word.startswith("-") or is_value):
            return words[:number], words[number:]
    return words, []


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, print any error, and return the exit status."""
    fast_start.collect_rarely()
    atexit.register(gc.freeze)  # or Python spends a second on taking Prefect and MLflow apart
    stdout = sys.stdout
    output = Output(stdout)
    try:
        command = parse(list(sys.argv[1:] if argv is None else argv), output)
        if output.as_json:
            sys.stdout = sys.stderr  # so that nothing a library prints can spoil the one JSON value
        return command() or 0
    except BrokenPipeError:  # as in `trainway logs RUN | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
        return 0
    except (KeyboardInterrupt, EOFError):  # the latter is Ctrl-D at a question
        error = TrainwayError("Interrupted.", code="cli.interrupted")
    except OSError as os_error:
        error = TrainwayError(
            f"{os_error.filename or 'The system reports'}: {os_error.strerror or os_error}.",
            code="cli.system_error",
        )
    except TrainwayError as known:
        error = known
    except Exception as fault:  # noqa: BLE001 (ours, so it is shown whole; --json still gets its value)
        traceback.print_exc()
        error = TrainwayError(f"{type(fault).__name__}: {fault}", code="cli.internal_error")
    finally:
        sys.stdout = stdout
    message = "\n".join(filter(None, [f"Error: {error.cause}".rstrip(), error.advice]))
    print(strip_control_codes(message), file=sys.stderr)
    if output.as_json:
        print(json.dumps({"error": error.details()}, indent=1))
    return error.exit_status


if __name__ == "__main__":
    sys.exit(main())
