"""The names by which colleagues know each other."""

from __future__ import annotations

import configparser
import getpass
import os
import re
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from trainway.core.formatting import one_line

MAX_NAME = 100
LIKE_A_TOKEN = re.compile(r"[\w-]{32,}")  # Some servers take one in place of a name.


def current_user() -> str:
    """Return this person's name: their MLflow login if they have one, and else their account's."""
    login = _login()
    return user_name(login) if login and not LIKE_A_TOKEN.fullmatch(login) else account_name()


def account_name() -> str:
    """Return the name of this process's account, or its number where it has none, as in a container."""
    with suppress(KeyError, OSError):
        return user_name(getpass.getuser())
    return str(os.getuid())


def user_name(text: str | None) -> str:
    """Make a name from the server fit to show and to type."""
    return one_line(text or "")[:MAX_NAME].strip() or "unknown"


def _login() -> str | None:
    """Find the login where MLflow's client does, without the seconds that importing it takes."""
    if login := os.environ.get("MLFLOW_TRACKING_USERNAME"):
        return login
    if not (uri := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("http"):
        return None
    with suppress(configparser.Error, ValueError):
        if (address := urlsplit(uri)).password:
            return unquote(address.username or "")
        credentials = configparser.ConfigParser()
        credentials.read(os.path.expanduser("~/.mlflow/credentials"))
        return credentials.get("mlflow", "mlflow_tracking_username", fallback=None)
    return None
