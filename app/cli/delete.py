"""The command `delete`, which lists what would go and asks first."""

from typing import Annotated, Literal

from rich.prompt import Confirm

from app.cli.clients import client_with_home_prefect
from app.cli.parameters import Out, Owner, arg
from trainway.core.errors import BadInput, TrainwayError
from trainway.core.formatting import size_text


def delete(
    kind: Annotated[Literal["run", "model", "dataset"], arg("What to delete.")],
    name: Annotated[str, arg("A run's id; NAME/3 or NAME:3 for a version; or NAME for all.")],
    /,
    *,
    out: Out,
    yes: Annotated[bool, arg("Do not ask first.", None, "-y", "--yes")] = False,
    dry_run: Annotated[bool, arg("Only list what would go.")] = False,
    leave_target: Annotated[bool, arg("Do not ask the target, as when that has gone.")] = False,
    owner: Owner = (),
) -> None:
    deletion = client_with_home_prefect().delete(
        kind, name, dry_run=True, leave_target=leave_target, owner=owner
    )
    out.news(f"Deleting {deletion.subject} removes:")
    for item in deletion.items:
        size = f" ({size_text(item.bytes)})" if item.bytes else ""
        out.news(f"  {item.where + ':':9}{item.what}{size}")
    for note in deletion.notes:
        out.news(note)
    if dry_run:
        out.result(deletion.to_dict(), lambda: out.line("Nothing was deleted."))
        return
    if not (yes or out.can_ask):
        raise BadInput(
            "Nothing was deleted, since there is no terminal to ask in.",
            "Add --yes.",
            code="delete.confirmation_needed",
        )
    if not (yes or Confirm.ask("Delete it for good?", console=out.err, default=False)):
        raise TrainwayError("Nothing was deleted.", code="delete.declined")
    deletion.carry_out()
    out.result(deletion.to_dict(), lambda: out.line(f"Deleted {deletion.subject}."))
