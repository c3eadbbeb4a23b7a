"""The buttons that change a model's champion. Each says what it will do, and asks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from app.web import address, dialogs
from trainway.client.api import Client
from trainway.core.errors import BadInput

if TYPE_CHECKING:
    from trainway.models.descriptions import ModelInfo, VersionInfo

FOLLOWERS = "Whatever serves or uses {}@champion follows."


def show(client: Client, model: ModelInfo, version: VersionInfo) -> None:
    """Draw the buttons that apply to one version."""
    name, number, champion = model["name"], version["version"], model["champion"]
    owner = client.models.colleague_of(f"{name}/{champion}") if champion else None

    def require_same_champion() -> None:
        if client.models.get(name)["champion"] != champion:
            cause = f"The champion of {name} has changed since this page was drawn."
            raise BadInput(cause, "Close this, and look again.", code="registry.champion_changed")

    def promote(named: list[str]) -> None:
        require_same_champion()
        client.models.promote(name, number, owner=named)

    def roll_back(named: list[str]) -> None:
        address.update(model=name, version=client.models.rollback(name, champion, owner=named))

    def retire(named: list[str]) -> None:
        require_same_champion()
        client.models.retire(name, owner=named)

    key = f"{name}/{number} under {champion}"
    if version["awaits_approval"]:
        approve_button(client, name, version)
    elif not version["champion"]:
        question, action = f"Promote {name}/{number}?", "Make it the champion"
        consequence = f"{_becomes_champion(name, champion)} {version['verdict'] or ''}"
        dialogs.confirm(
            "Promote",
            question,
            consequence,
            action,
            promote,
            key=f"promote {key}",
            look="primary",
            owner=owner,
        )
    else:
        if previous := model["previous"]:
            consequence = f"Version {previous} becomes the champion again. {FOLLOWERS.format(name)}"
            dialogs.confirm(
                "Roll back",
                f"Roll back {name}/{number}?",
                consequence,
                f"Restore version {previous}",
                roll_back,
                key=f"roll back {key}",
                owner=owner,
            )
        dialogs.confirm(
            "Retire",
            f"Retire {name}/{number}?",
            "The model then has no champion, and this version can be deleted.",
            "Retire the champion",
            retire,
            key=f"retire {key}",
            owner=owner,
        )


def approve_button(client: Client, name: str, version: VersionInfo) -> None:
    """Draw the button that approves a held version."""
    number, judged_against = version["version"], (version["evidence"] or {}).get("champion") or {}
    dialogs.confirm(
        "Approve",
        f"Approve {name}/{number}?",
        _becomes_champion(name, judged_against.get("version")),
        "Make it the champion",
        lambda _: client.models.approve(name, number),
        key=f"approve {name}/{number}",
        look="primary",
    )


def _becomes_champion(name: str, champion: int | None) -> str:
    what = f"replaces version {champion} as the champion" if champion else "becomes the champion"
    return f"It {what}. {FOLLOWERS.format(name)}"
