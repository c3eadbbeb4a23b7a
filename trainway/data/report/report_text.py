"""A version's report in words, for the terminal and for Markdown."""

from __future__ import annotations

from collections.abc import Sequence

from trainway.core.formatting import size_text
from trainway.core.tables import to_markdown
from trainway.data.report.schema import PairsKey
from trainway.data.store.versions import Version

FINDINGS: dict[PairsKey, str] = {
    "duplicates": "Duplicates",
    "two_labels": "Two labels",
    "leaks": "In train and held out",
    "split_groups": "Groups in train and held out",
}

Grid = tuple[Sequence[str], list[Sequence[object]]]


def splits_of(version: Version) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in version.splits.items())


def facts(version: Version, examples: int = 3) -> dict[str, object]:
    """Summarise a version as values by title, with up to `examples` of each finding."""
    report = version.report
    found: dict[str, object] = {
        "Dataset": f"{version.name}:{version.version}",
        "Digest": version.digest,
        "Source": version.source,
        "Files": f"{version.files:,}, {size_text(version.bytes)}",
        "Encoding": ", ".join(dict.fromkeys(report.get("encodings", {}).values())),
        "Samples": splits_of(version),
        "Task": report.get("task"),
        "Labels": (number := report.get("corrected_from")) and f"corrected from version {number}",
        "Corrections": report.get("corrections"),
        "Rows identified by": report.get("id"),
        "Grouped by": report.get("group"),
    }
    for unit, counts in report.get("inputs", {}).items():
        parts = [f"{count:,} {reason}" for reason, count in counts["left_out"].items()]
        sum_text = " + ".join([f"{counts['used']:,} used", *parts])
        found[f"Source's {unit}"] = f"{counts['total']:,} = {sum_text}"
    for name, fact in report.get("facts", {}).items():
        if isinstance(fact, dict):
            fact = "\n".join(f"{count:,} {what}" for what, count in fact.items())
        found[_title_of(name)] = f"{fact:,}" if isinstance(fact, int) else fact
    if "levels" in report:
        found["Levels"] = "{:g} is black and {:g} is white in deep images".format(*report["levels"])
    for side, sizes in report.get("sizes", {}).items():
        found[side.title()] = "{min:,} to {max:,} pixels, median {median:,}".format(**sizes)
    if "imbalance" in report and report["imbalance"]["ratio"] != 1:
        found["Imbalance"] = "{ratio:g} times as many of {largest} as of {smallest}".format(
            **report["imbalance"]
        )
    for key, title in FINDINGS.items():
        if key in report and (report[key]["count"] or key != "split_groups"):
            pairs = (" and ".join(pair) for pair in report[key]["examples"][:examples])
            found[title] = "\n".join([f"{report[key]['count']:,}", *pairs])
    skipped = ("{path}: {reason}".format(**file) for file in version.skipped)
    return found | {"Warnings": "\n".join(version.warnings), "Skipped": "\n".join(skipped)}


def grids(version: Version) -> list[Grid]:
    """Tabulate a version's classes and columns, each as a header and rows."""
    figures = version.report.get("by_class", {})
    counts: list[Sequence[object]] = [
        (label, *by_split.values(), *figures.get(label, {}).values())
        for label, by_split in version.counts.items()
    ]
    titles = map(_title_of, next(iter(figures.values()), {}))
    columns: list[Sequence[object]] = [list(c.values()) for c in version.report.get("columns", [])]
    both = [
        (["Class", *version.splits, *titles], counts),
        (["Column", "Kind", "Missing", "Values"], columns),
    ]
    return [grid for grid in both if grid[1]]


def _title_of(key: str) -> str:
    return key.replace("_", " ").capitalize()


def markdown(version: Version) -> str:
    """Render a version's report as Markdown."""
    rows: list[Sequence[object]] = [
        (title if number == 0 else "", line)
        for title, text in facts(version, examples=20).items()
        for number, line in enumerate(str(text or "").splitlines()[:200])
    ]
    return "\n\n".join(to_markdown(*grid) for grid in [(rows[0], rows[1:]), *grids(version)])
