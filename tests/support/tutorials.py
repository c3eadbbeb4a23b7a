"""Following a tutorial as a reader does.

A block with a `title` is saved as that file, an `sh` block is run, and a `text` block shows what the
one before it printed. `REWRITE_TUTORIALS=1` has the tests put the real output into those.
"""

import os
import re
import subprocess
from pathlib import Path

from tests.support.markdown import blocks_in
from tests.support.paths import BIN, ROOT
from trainway.servers.addresses import free_port

BETWEEN = "~~~ end of a block ~~~"
PORT = "8000"
# These lines depend on the machine's speed, so the pages leave them out.
PROGRESS = r"\w[\w ]*: [\d,]+ of [\d,]+|Waiting|The job .* is pending"
TIMES = r"Stages  |Step time  |Time  |Trained \d+ steps in"
UNSTEADY = re.compile(rf"^({PROGRESS}|{TIMES}).*\n", re.M)


def follow(name, home, files=None, hidden=None):
    """Follow it in the working folder, and return what each block printed.

    `files` replace the page's own, by title. `hidden` gives the page's words for this machine's.
    """
    page, port = ROOT / "docs/tutorials" / f"{name}.md", str(free_port())
    script = []
    for language, title, body in blocks_in(page):
        if title:
            file = Path(title.replace("~/.trainway", str(home)))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text((files or {}).get(title, body))
        elif language == "sh":
            script += [body.replace(PORT, port), f"wait; echo; echo '{BETWEEN}'"]
    # TUTORIAL_BIN names another installation's folder of programs.
    programs = Path(os.environ.get("TUTORIAL_BIN", BIN))
    path = f"{programs}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n" + "\n".join(script)],
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    printed = UNSTEADY.sub("", done.stdout)
    places = {
        home.as_uri(): "file:///home/me/.trainway",
        home: "~/.trainway",
        Path.cwd(): "~/project",
    }
    places[programs.parent] = "~/venv"
    for own, shown in ((hidden or {}) | places | {f":{port}": f":{PORT}"}).items():
        printed = printed.replace(str(own), shown)
    outputs = [one.strip("\n") for one in printed.split(BETWEEN)[:-1]]
    if os.environ.get("REWRITE_TUTORIALS"):
        _rewrite(page, outputs)
    return outputs


def _rewrite(page, outputs):
    rest = iter(outputs)

    def with_output(match):
        lines = "\n".join(line.rstrip() for line in next(rest).splitlines())
        return f"{match[1]}\n```text\n{lines}\n```\n"

    commands = r"(^```sh\n.*?^```\n)(\n```text\n.*?^```\n)?"
    page.write_text(re.sub(commands, with_output, page.read_text(), flags=re.S | re.M))


def score_in(output, metric):
    """From the summary at the end of a run."""
    return float(re.search(rf"^(?:Score|Also) .*?\b{metric} ([\d.]*\d)", output, re.M)[1])
