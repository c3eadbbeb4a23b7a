"""What the evaluation job holds at once."""

import weakref
from types import SimpleNamespace

import torch

from training.engine.scoring import Scoring
from training.programs import evaluate


class Model:
    def __init__(self):
        self.itself = self  # as hooks and bound methods do


def test_a_model_is_freed_before_the_next_is_loaded(tmp_path, monkeypatch):
    alive, held = weakref.WeakSet(), []

    def load(folder, device):
        held.append(len(alive))
        alive.add(model := Model())
        return model

    monkeypatch.setattr(evaluate, "load_package", load)
    monkeypatch.setattr(evaluate, "scoring_for", lambda _: Scoring(lambda *_: [], lambda *_: []))
    (tmp_path / "output").mkdir()
    settings = {"recipe": "any", "data": "data", "models": {"challenger": "a", "champion": "b"}}
    topology = SimpleNamespace(device="cpu", ranks=1, threads=1)
    evaluate.main(SimpleNamespace(settings=settings, topology=topology, folder=tmp_path))
    assert held == [0, 0]


def test_a_model_too_large_for_the_device_is_scored_on_the_host(tmp_path, monkeypatch, capsys):
    def load(folder, device):
        if device == "cuda:0":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return device

    monkeypatch.setattr(evaluate, "load_package", load)
    assert evaluate._load_where_it_fits(tmp_path, "cuda:1") == "cuda:1"
    assert not capsys.readouterr().out
    assert evaluate._load_where_it_fits(tmp_path, "cuda:0") == "cpu"
    assert "does not fit cuda:0" in capsys.readouterr().out
