"""Errors that are shown to people as a sentence, never as a traceback."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Iterable, Mapping
from typing import Any


class TrainwayError(Exception):
    """A failure whose cause is known, with the next step to take.

    Attributes:
        cause: What went wrong, as a sentence.
        advice: What to do about it. It may be empty.
        code: A name for the cause, like `data.no_samples`. It stays the same when the wording changes.
    """

    exit_status = 1
    code = "failed"

    def __init__(self, cause: str, advice: str = "", *, code: str = "") -> None:
        super().__init__(cause, advice)
        self.cause = cause
        self.advice = advice
        self.code = code or self.code

    def __str__(self) -> str:
        return f"{self.cause} {self.advice}".strip()

    def details(self) -> dict[str, object]:
        """Return the `error` object of the JSON output."""
        return {"rank": None, "code": self.code, "cause": self.cause, "advice": self.advice}


class BadInput(TrainwayError):
    """The user's spec, data or arguments must change."""

    exit_status = 2
    code = "bad_input"


class Question(BadInput):
    """A source can be read in several ways, and one setting says which is meant.

    Attributes:
        setting: Its dotted key, like `data.task`.
        choices: What each of its values means, by that value as `--set` takes it.
        answers: What each choice means, by its override `KEY=VALUE`.
    """

    code = "data.ambiguous"

    def __init__(
        self, cause: str, setting: str, choices: Mapping[str, str], code: str = ""
    ) -> None:
        self.setting, self.choices = setting, dict(choices)
        self.answers = {f"{setting}={value}": meaning for value, meaning in choices.items()}
        options = (f"--set {shlex.quote(line)} if {why}" for line, why in self.answers.items())
        super().__init__(cause, f"Add {', or '.join(options)}.", code=code)
        self.args = (cause, setting, choices)

    def details(self) -> dict[str, object]:
        return super().details() | {"setting": self.setting, "choices": self.choices}

    @classmethod
    def from_details(cls, details: Mapping[str, Any]) -> Question | None:
        """Rebuild a question from an error's `details`, or return None if they are another error's."""
        if "choices" not in details:
            return None
        return cls(details["cause"], details["setting"], details["choices"], details["code"])


class DamagedFile(BadInput, ValueError):
    """A file that Trainway has stored is no longer as it was written."""

    code = "home.damaged_file"


class TooLarge(BadInput):
    """A request to a server is over one of its limits."""

    code = "serve.too_large"


class TransientError(TrainwayError):
    """A server or a network did not answer, so the same request may succeed later."""

    code = "no_answer"


class RunFailed(TrainwayError):
    """A run that was waited for has failed. `trainway.Client().runs.get(error.run_id)` has it."""

    code = "run.failed"

    def __init__(self, cause: str, advice: str = "", run_id: str = "", *, code: str = "") -> None:
        super().__init__(cause, advice, code=code)
        self.args, self.run_id = (cause, advice, run_id), run_id


class RunCancelled(TrainwayError):
    """Someone asked for the run to stop."""

    code = "run.cancelled"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Find the choice that is closest to a misspelt word, in any letter case."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    return by_lower[close[0]] if close else None


def suggest(word: str, choices: Iterable[str], most: int = 12) -> str:
    """Word advice that names the nearest of `choices`, and lists them all if there are at most `most`."""
    known = sorted(choices)
    match = nearest(word, known)
    guess = f"Did you mean {match}?" if match else ""
    listed = f"Choices: {', '.join(known)}." if 0 < len(known) <= most else ""
    return f"{guess} {listed}".strip()
