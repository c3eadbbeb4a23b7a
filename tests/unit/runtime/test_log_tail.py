"""Whatever quotes the end of a log hides the secrets in it."""

from trainway.core.files import write_json
from trainway.runtime.faults import diagnosis

LOG = "starting\n[rank0]: OSError: no https://me:hunter2@host/a?sig=hunter2\n\n"
SHOWN = "OSError: no https://me:***@host/a?sig=***"


def test_the_tail_has_no_secret_and_no_rank_prefix(tmp_path):
    (tmp_path / "log").write_text(LOG)
    assert diagnosis.tail(tmp_path / "log", 1) == SHOWN
    assert diagnosis.tail(tmp_path / "missing") == ""


def test_a_diagnosis_has_no_secret(tmp_path):
    (tmp_path / "rank-0.log").write_text(LOG)
    write_json(tmp_path / "rank-0.exit.json", {"rank": 0, "host": "a", "code": 1, "time": 0})
    found = diagnosis.diagnose(tmp_path, 1)
    assert (found["cause"], found["log"]) == (SHOWN, ["starting", SHOWN])
