"""Keeping W&B offline for a user who has no account, where it would ask for a key or fail."""

from __future__ import annotations

import configparser
import functools
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

DEFAULT_URL = "https://api.wandb.ai"
CHOICES = ("api_key", "identity_token_file", "mode")  # each a setting, and a variable WANDB_NAME
OFFLINE_MODES = ("offline", "dryrun", "disabled")
_has_given_key = False


def is_set_up(given: Mapping[str, Any]) -> bool:
    """Tell whether the user has a key, a login or a mode of their own. `given` is the script's settings.

    A script's own `mode="online"` does not count, since it is often a default that nobody has chosen.
    """
    if _has_given_key or given.get("api_key") or given.get("identity_token_file"):
        return True
    stored = _read_stored_settings()
    if any(os.environ.get(f"WANDB_{name.upper()}") or stored.get(name) for name in CHOICES):
        return True
    url = given.get("base_url")
    if url in (None, DEFAULT_URL):
        url = os.environ.get("WANDB_BASE_URL") or stored.get("base_url") or DEFAULT_URL
    return _is_in_netrc(urlsplit(url).hostname or "")


def _read_stored_settings() -> dict[str, str]:
    """Read what commands like `wandb login --host` and `wandb disabled` have stored."""
    folder = os.path.expanduser(os.environ.get("WANDB_CONFIG_DIR", "~/.config/wandb"))
    root, parser = os.environ.get("WANDB_DIR", "."), configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        parser.read([f"{folder}/settings", f"{root}/wandb/settings", f"{root}/.wandb/settings"])
    return dict(parser.items("default")) if parser.has_section("default") else {}


def _is_in_netrc(host: str) -> bool:
    for name in [os.environ["NETRC"]] if os.environ.get("NETRC") else ["~/.netrc", "~/_netrc"]:
        with suppress(OSError):
            text = Path(os.path.expanduser(name)).read_text(errors="replace")
            if re.search(rf"machine\s+{re.escape(host)}(:\d+)?\s", text):
                return True
    return False


def _turn_error_reports_off() -> None:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # They are sent even when offline.


def keep_offline_without_account(wandb: Any) -> None:
    """Patch `wandb.init` and `wandb.login`. Each decides when it is called, since a script may set a key late."""
    init, login = wandb.init, wandb.login

    @functools.wraps(init)
    def init_without_prompt(*args: Any, **kwargs: Any) -> Any:
        settings = kwargs.get("settings") or {}
        if not isinstance(settings, Mapping):
            settings = {name: getattr(settings, name, None) for name in (*CHOICES, "base_url")}
        if not is_set_up(settings):
            _turn_error_reports_off()
            if (kwargs.get("mode") or settings.get("mode")) not in OFFLINE_MODES:
                kwargs["mode"] = "offline"
        return init(*args, **kwargs)

    @functools.wraps(login)
    def login_without_prompt(*args: Any, **kwargs: Any) -> Any:
        global _has_given_key
        # The key is the first argument, and was the second.
        keys = [one for one in args[:2] if one not in ("allow", "must", "never")]
        _has_given_key |= any(isinstance(key, str) and key for key in (*keys, kwargs.get("key")))
        return login(*args, **kwargs) if is_set_up({"base_url": kwargs.get("host")}) else False

    wandb.init, wandb.login = init_without_prompt, login_without_prompt
    if not is_set_up({}):
        _turn_error_reports_off()
