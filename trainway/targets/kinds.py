"""The table of targets."""

from __future__ import annotations

from collections.abc import Callable

from trainway.home import Home
from trainway.targets.base import Target
from trainway.targets.local import LocalTarget
from trainway.targets.profile import Profile

TARGETS: dict[str, Callable[[Profile, Home], Target]] = {"local": LocalTarget}


def open_target(profile: Profile, home: Home) -> Target:
    return TARGETS[profile.kind](profile, home)
