"""Running the command line and its servers, and waiting for them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from app.cli.main import main
from tests.support.paths import BIN


def start_cli(*words, home=None, env=None, program=BIN / "trainway", **options):
    variables = os.environ | ({"TRAINWAY_HOME": str(home)} if home else {}) | (env or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = [str(word) for word in (program, *words)]
    return subprocess.Popen(command, env=variables, text=True, start_new_session=True, **pipes)


def finish(process, status=0, timeout=400):
    """The process's JSON value."""
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, f"{out}\n{err}"
    assert "Traceback" not in (err or "") or status == 1
    return json.loads(out)


def cli(*words, status=0, **options):
    return finish(start_cli(*words, *["--json"] * ("--json" not in words), **options), status)


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def processes_of(home, words=""):
    """Live processes that were started for this home or one of its jobs, with these words in their command.

    Any of them may end at once, so asking one for more can raise `psutil.Error`.
    """
    found = []
    for process in _started_by_tests(home):
        with suppress(psutil.Error):
            values = process.environ()
            own = values.get("TRAINWAY_HOME", "") + values.get("TRAINWAY_ATTEMPT_DIR", "")
            # A fork shows its preloader's variables.
            own += process.cwd() if process.name().startswith("trainway-") else ""
            if str(home) in own and words in " ".join(process.cmdline()):
                found.append(process)
    return found


def _started_by_tests(home):
    """This process's descendants, and orphans that use its folders. No other's environment is read."""
    folders = [str(home)]
    if Path(tempfile.gettempdir()) in Path.cwd().parents:
        folders.append(str(Path.cwd()))
    itself = psutil.Process()
    found = set(itself.children(recursive=True))
    for process in set(psutil.process_iter()) - found - {itself, *itself.parents()}:
        with suppress(psutil.Error):
            used = [process.cwd(), *process.cmdline(), *(one.path for one in process.open_files())]
            if any(folder in text for folder in folders for text in used):
                found |= {process, *process.children(recursive=True)}
    return sorted(found, key=lambda process: process.pid)


@contextmanager
def servers_up(home, *words, own_servers=True, **options):
    """`trainway up` on free ports. It must stop cleanly and leave nothing behind."""
    ports = *["--prefect-port", 0, "--mlflow-port", 0] * own_servers, "--web-port", 0, *words
    process = start_cli("up", *ports, "--json", home=home, **options)
    try:
        text = ""
        while not text.endswith("}\n"):
            line = process.stdout.readline()
            assert line, process.stderr.read()
            text += line
        yield json.loads(text)
    finally:
        process.terminate()
        _, err = process.communicate(timeout=90)
    assert process.returncode == 0, err


def venv_beside(folder):
    """A venv that sees this one's libraries, but not the checkout, which is found through a .pth
    file that is not read from there."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "libraries.pth").write_text(str(Path(np.__file__).parents[1]))
    return folder / "bin" / "python"


def command(capsys, *words, status=0, as_json=True):
    """The command line, within this process."""
    assert main([*map(str, words), *["--json"] * as_json]) == status
    out = capsys.readouterr().out
    return json.loads(out) if as_json else out
