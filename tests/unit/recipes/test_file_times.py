"""After a restart, what the interrupted attempt left in a folder of its own is no part of the model."""

import pytest

from trainway.recipes.script.file_times import FileTimes, without_superseded


@pytest.mark.parametrize(
    ("earlier", "finished", "is_kept"),
    [
        ("outputs/2026-01-01/23-59-58/last.ckpt", "outputs/2026-01-02/00-00-07/model.pkl", False),
        ("outputs/2026-01-01/10-00-00/model.pkl", "outputs/2026-01-01/10-00-07/model.pkl", False),
        ("logs/version_0/a.ckpt", "logs/version_1/b.ckpt", False),
        ("runs/exp/best.pt", "runs/exp2/best.pt", False),
        ("model-20260101.pkl", "model-20260102.pkl", False),
        ("fold0/model.pt", "fold1/model.pt", True),
        ("tokenizer/vocab.json", "2026-01-01/model.pt", True),
        ("config.json", "model.pt", True),
    ],
)
def test_superseded_files(earlier, finished, is_kept):
    times = FileTimes({f"/job/{finished}": 2}, {f"/job/{earlier}": 1})
    kept = without_superseded("/job", [earlier, finished], times)
    assert kept == ([earlier, finished] if is_kept else [finished])
