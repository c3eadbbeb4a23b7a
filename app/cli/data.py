"""The commands `data` and `clean`."""

from typing import Annotated

from rich.markup import escape
from rich.prompt import Confirm

from app.cli.output import Output
from app.cli.parameters import Out, Set, Text, arg
from trainway.client.api import Client
from trainway.client.progress_bars import Bar
from trainway.core.formatting import size_text, when
from trainway.data.report import report_text
from trainway.data.store import difference
from trainway.data.store.versions import Version

CHANGES_SHOWN = 10
SKIPPED_SHOWN = 20  # by `register`; `show` lists all


def register(
    source: Annotated[str, arg("A folder, an archive, a table or a URL.")],
    /,
    *,
    out: Out,
    name: Annotated[str, arg("The dataset's name.", "NAME")],
    label: Annotated[Text, arg("For a table, the column to predict.", "COLUMN")] = None,
    text: Annotated[Text, arg("For a table, the column of texts.", "COLUMN")] = None,
    kind: Annotated[
        Text, arg("Such as images, text, table or files. Default: by its files.", "KIND")
    ] = None,
    val_fraction: Annotated[Text, arg("Held out if the source has no split.", "SHARE")] = None,
    group: Annotated[Text, arg("Keep samples with the same key in one split.", "KEY")] = None,
    no_copy: Annotated[bool, arg("Leave the files where they are.")] = False,
    dask: Annotated[
        Text, arg("One of process, local, tcp://HOST:PORT or a profile.", "WHERE")
    ] = None,
    workers: Annotated[Text, arg("How many Dask workers.", "N")] = None,
    overrides: Set = (),
) -> None:
    with Bar(out.err) as bar:
        version = Client().data.register(
            source,
            name,
            kind=kind,
            overrides=overrides,
            progress=bar,
            label=label,
            text=text,
            val_fraction=val_fraction,
            group=group,
            copy=not no_copy,
            dask=dask,
            workers=workers,
        )
    _show(version, out, SKIPPED_SHOWN)


def list_all(*, out: Out) -> None:
    versions = Client().data.list(out.news)
    columns = "Dataset", "Digest", "Classes", "Samples", "Size", "Registered"
    rows = (
        (
            f"{v.name}:{v.version}",
            v.digest[:12],
            len(v.classes),
            report_text.splits_of(v),
            size_text(v.bytes),
            when(v.created.timestamp()),
        )
        for v in versions
    )
    listed = [v.model_dump(mode="json", exclude={"counts", "skipped", "report"}) for v in versions]
    out.result(listed, lambda: out.table(columns, rows, "No datasets yet."))


def show(
    name: Annotated[str, arg("A dataset's newest version, or NAME:VERSION.")], /, *, out: Out
) -> None:
    _show(Client().data.get(name), out, None)


def _show(version: Version, out: Output, max_skipped: int | None) -> None:
    sheet = Client().data.contact_sheet(version)
    shown = str(sheet) if sheet else None

    def for_people() -> None:
        short = version.model_copy(update={"skipped": version.skipped[:max_skipped]})
        facts = report_text.facts(short)
        if more := len(version.skipped) - len(short.skipped):
            facts["Skipped"] = f"{facts['Skipped']}\nand {more:,} more, which `data show` lists"
        out.fields(facts | {"Contact sheet": shown})
        for grid in report_text.grids(version):
            out.line("")
            out.table(*grid)

    out.result(version.model_dump(mode="json") | {"contact_sheet": shown}, for_people)


def diff(
    name: Annotated[str, arg("A dataset.")],
    first: Annotated[str, arg("A version's number.")],
    second: Annotated[str, arg("Another's.")],
    /,
    *,
    out: Out,
) -> None:
    found = Client().data.diff(name, first, second)

    def words(change: str | dict[str, str]) -> str:
        if isinstance(change, str):
            return change
        arrow = f"{change['from']} → {change['to']}"
        return f"{change['id']}: {arrow}" if "id" in change else arrow

    changes: dict[str, object] = {}
    for key in (*difference.KINDS, "classes_added", "classes_removed"):
        if listed := found[key]:
            lines = [f"{len(listed):,}", *map(words, listed[:CHANGES_SHOWN])]
            if len(listed) > CHANGES_SHOWN:
                lines.append("…")
            changes[key.replace("_", " ").capitalize()] = "\n".join(lines)
    title = "{name}, version {from} → {to}".format(**found)
    out.result(found, lambda: out.fields({"Dataset": title, **(changes or {"Changes": "none"})}))


def _ask_about_versions(out: Output, keep: str) -> list[str]:
    """Ask whether the unused dataset versions may go, and return those that may."""
    freed = Client().clean(keep, dry_run=True)["freed"]
    unused = [item["name"] for item in freed if item["kind"] == "dataset" and ":" in item["name"]]
    question = escape(f"Nothing uses {', '.join(unused)}. Remove for good?")
    is_agreed = bool(unused) and Confirm.ask(question, console=out.err, default=False)
    return unused if is_agreed else []


def clean(
    *,
    out: Out,
    keep: Annotated[
        str,
        arg(
            "How long an ended run stays resumable, and a dataset version stays. Default: 30d.",
            "TIME",
        ),
    ] = "30d",
    dry_run: Annotated[bool, arg("Only list what would go.")] = False,
    yes: Annotated[
        bool, arg("Remove unused dataset versions without asking.", None, "-y", "--yes")
    ] = False,
) -> None:
    agreed = yes or (out.can_ask and not dry_run and _ask_about_versions(out, keep))
    done = Client().clean(keep, dry_run, agreed)

    def for_people() -> None:
        rows = ((item["kind"], item["name"], size_text(item["bytes"])) for item in done["freed"])
        out.table(["Kind", "What", "Size"], rows, "There is nothing to free.")
        if done["freed"]:
            out.line(f"{'Would free' if dry_run else 'Freed'} {size_text(done['bytes'])}.")

    for note in done["notes"]:
        out.news(note)
    out.result(done, for_people)
