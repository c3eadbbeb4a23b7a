"""The parts that record a script's W&B calls and images, and that keep its secrets."""

import os
from types import SimpleNamespace

import pytest

from trainway.core.masking import mask_setting, secret_variables
from trainway.runs.git.repository import without_credentials
from trainway.runtime.capture import images
from trainway.runtime.capture.wandb_log import WandbLog
from trainway.runtime.events import EventLog
from trainway.runtime.hooks import wandb_login


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    """Stands in for W&B's two functions, which return their arguments, for a user without an account."""
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr(wandb_login, "_has_given_key", False)
    module = SimpleNamespace(init=lambda **given: given, login=lambda *_, **__: True)
    wandb_login.keep_offline_without_account(module)
    return module


def test_without_an_account_wandb_is_offline(wandb, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    (tmp_path / "netrc").write_text("machine example.org login a password b\n")
    assert wandb.login() is False and wandb.login(key=None) is False
    assert wandb.init() == wandb.init(mode="online") == {"mode": "offline"}
    assert wandb.init(mode="disabled") == {"mode": "disabled"}
    assert os.environ["WANDB_ERROR_REPORTING"] == "false"


@pytest.mark.parametrize("how", ["WANDB_API_KEY", "WANDB_MODE", "netrc", "host", "mode", "login"])
def test_a_user_of_wandb_is_left_alone(wandb, tmp_path, monkeypatch, how):
    if how.isupper():
        monkeypatch.setenv(how, "online")
    elif how == "netrc":
        (tmp_path / "netrc").write_text("machine api.wandb.ai\n  login user\n  password a\n")
    elif how == "host":
        (tmp_path / "settings").write_text("[default]\nbase_url = http://localhost:8080\n")
        (tmp_path / "netrc").write_text("machine localhost:8080\n  login user\n  password a\n")
    elif how == "mode":
        (tmp_path / "settings").write_text("[default]\nmode = disabled\n")
    else:
        wandb.login(key="a")
    assert wandb.init(project="p") == {"project": "p"} and wandb.login()


@pytest.mark.parametrize(("resumes", "steps"), [(True, [5, 40]), (False, [0, 40])])
def test_wandbs_count_goes_on_after_resuming(tmp_path, resumes, steps):
    for number, calls in {1: [("counted", 4)], 2: [("counted", 0), ("metrics", 40)]}.items():
        (attempt := tmp_path / f"{number:04}").mkdir()
        events = EventLog(attempt, "wandb")
        for kind, step in calls:
            events.write(kind, step=step, values={"loss": 1})
    assert [p.step for p in WandbLog(attempt, resumes, images.Images(print)).read()] == steps


def test_a_long_series_of_images_makes_room_for_others(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_IMAGES", 3)
    warnings = []
    kept = images.Images(warnings.append)
    for step, tag in enumerate("aaabc"):
        kept.add_logged(tag, step, b"x", ".png")
    assert not warnings
    kept.add_logged("d", 5, b"x", ".png")
    kept.write(tmp_path)
    found = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png"))
    assert found == [f"images/{tag}/step-00000{step}.png" for step, tag in enumerate("abc", 2)]
    assert warnings == [images.TOO_MANY]


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("logger.wandb.key", "abc", "***"),
        ("secrets.warehouse", "abc", "***"),
        ("url", "postgresql://me:pw@localhost/db", "***"),
        ("options", "host=a password=sesame", "***"),
        ("header", "x sesame-key y", "x ${API_KEY} y"),
        ("tokenizer.eos_token", "end", "end"),
        ("monitor_key", "val/loss", "val/loss"),
        ("epochs", "3", "3"),
        ("lr", "0.001", "0.001"),
    ],
)
def test_only_secrets_are_masked(key, value, shown):
    env = {"API_KEY": "sesame-key", "EPOCHS": "3", "LR": "0.001", "OTHER": "val/loss"}
    assert mask_setting(key, value, secret_variables(env, ["EPOCHS", "LR"])) == shown


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://sesame@example.org/a.git", "https://example.org/a.git"),
        ("https://me:p@s/s@example.org/a.git?token=sesame", "https://example.org/a.git"),
        ("ssh://git@example.org/a.git", "ssh://git@example.org/a.git"),
        ("git@example.org:a/b.git", "git@example.org:a/b.git"),
        ("me:sesame@example.org:a/b.git", "example.org:a/b.git"),
    ],
)
def test_a_remote_loses_its_credentials(url, shown):
    assert without_credentials(url) == shown
