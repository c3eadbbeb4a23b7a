"""The commands under `models`, which list, promote and roll back versions."""

from typing import Annotated

from app.cli.clients import client_with_home_prefect
from app.cli.output import Output
from app.cli.parameters import Model, Out, Owner, Set, arg
from trainway.client.api import Client
from trainway.tracking.users import current_user

Name = Annotated[str, arg("A model.")]
Number = Annotated[int, arg("A version's number.")]


def list_all(*, out: Out) -> None:
    models = Client().models.list()
    users = {v["user"] for model in models for v in model["versions"]}
    is_team = bool(users - {None, current_user()})
    has_parents = any(v["parents"] for model in models for v in model["versions"])
    rows = (
        (
            f"{model['name']}/{v['version']}",
            "champion" if v["champion"] else "",
            *([v["user"]] if is_team else []),
            v["dataset"],
            *([", ".join(v["parents"])] if has_parents else []),
            v["run_id"],
            v["verdict"],
        )
        for model in models
        for v in model["versions"]
    )
    columns = ["Model", "Alias", *(["User"] if is_team else []), "Dataset"]
    columns += [*(["Parents"] if has_parents else []), "Run", "Verdict"]
    out.result(models, lambda: out.table(columns, rows, "No models yet.", ends_in_sentences=True))


def card(model: Model, /, *, out: Out) -> None:
    found = Client().models.card(model)
    out.result(found.to_dict(), lambda: out.line(found.markdown().rstrip()))


def attach(
    model: Model,
    function: Annotated[str, arg("As for script.load, like predict:load.")],
    /,
    *,
    out: Out,
    code: Annotated[str, arg("The folder that holds its module.", "FOLDER")] = ".",
    overrides: Set = (),
    owner: Owner = (),
) -> None:
    version = Client().models.attach(model, function, code, overrides, owner=owner)
    value = {"model": version, "function": function}
    out.result(value, lambda: out.line(f"{version} now predicts through {function}."))


def retire(name: Name, /, *, out: Out, owner: Owner = ()) -> None:
    version = Client().models.retire(name, owner=owner)
    value = {"name": name, "version": version, "champion": None}
    out.result(value, lambda: out.line(f"{name}/{version} is retired, and {name} has no champion."))


def promote(name: Name, version: Number, /, *, out: Out, owner: Owner = ()) -> None:
    client_with_home_prefect().models.promote(name, version, owner=owner)
    _show_champion(name, version, out)


def approve(name: Name, version: Number, /, *, out: Out) -> None:
    client_with_home_prefect().models.approve(name, version)
    _show_champion(name, version, out)


def rollback(name: Name, /, *, out: Out, owner: Owner = ()) -> None:
    _show_champion(name, client_with_home_prefect().models.rollback(name, owner=owner), out)


def _show_champion(name: str, version: int, out: Output) -> None:
    value = {"name": name, "version": version, "champion": version}
    out.result(value, lambda: out.line(f"{name}/{version} is the champion."))
