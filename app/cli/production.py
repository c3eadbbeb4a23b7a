"""The commands `export` and `drift`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from app.cli.output import Output
from app.cli.parameters import Model, Out, Set, Text, arg
from trainway.client.api import Client
from trainway.client.progress_bars import Bar
from trainway.core.formatting import size_text

if TYPE_CHECKING:
    from trainway.production.drift import Drift
    from trainway.production.export import Export

BELOW_THE_GATE = 3
MAX_STEADY_SHOWN = 10


def export(
    model: Model,
    /,
    *,
    out: Out,
    format: Annotated[str, arg("onnx (the default), onnx-int8 or docker.", "FORMAT")] = "onnx",
    output: Annotated[Text, arg("A new folder. Default: NAME-VERSION-FORMAT.", "DIR")] = None,
    tolerance: Annotated[float, arg("The accuracy that it may lose. Default: 0.01.", "X")] = 0.01,
) -> int:
    with Bar(out.err) as bar:
        result = Client().export(model, format, output, tolerance, bar)
    out.result(result.to_dict(), lambda: _show_export(result, out))
    if result.passed:
        return 0
    lost = result.original["metrics"][str(result.metric)] - result.metrics[str(result.metric)]
    out.news(
        f"The export loses {lost:.4f} of {result.metric}, and --tolerance is {result.tolerance}. "
        "Its files are there to look at, but it was not stored with the model."
    )
    return BELOW_THE_GATE


def _show_export(result: "Export", out: Output) -> None:
    if original := result.original:
        rows = [
            *(
                (name, f"{original['metrics'][name]:.4f}", f"{value:.4f}")
                for name, value in result.metrics.items()
            ),
            ("size", size_text(original["bytes"]), size_text(result.bytes)),
            (
                "samples a second",
                f"{original['samples_per_second']:,.0f}",
                f"{result.samples_per_second:,.0f}",
            ),
        ]
        out.table(["", result.model, result.format], rows)
        out.line(
            f"On {result.samples:,} held-out samples, {result.agreement:.2%} of their predictions agree."
        )
    out.line(f"Wrote {result.path}.")
    if original and result.passed:
        out.line(f"`trainway serve {result.model} --format {result.format}` serves it.")
        out.line(f"So does the Dockerfile in {Path(result.path).parent / 'docker'}.")


def drift(
    model: Model,
    inputs: Annotated[list[str], arg("As for predict, or a folder from serve --log-inputs.")],
    /,
    *,
    out: Out,
    reference: Annotated[Text, arg("Compare with these, not the stored ones.", "INPUT")] = None,
    ignore: Annotated[tuple[str, ...], arg("Leave it out; repeat it for more.", "COLUMN")] = (),
    min_shift: Annotated[float, arg("The least that counts. Default: 0.1.", "X")] = 0.1,
    figure: Annotated[Text, arg("Where to draw it. Default: in the home.", "FILE")] = None,
    overrides: Set = (),
) -> None:
    with Bar(out.err) as bar:
        found = Client().drift(
            model,
            inputs,
            reference=reference,
            ignore=ignore,
            min_shift=min_shift,
            figure=figure,
            overrides=overrides,
            progress=bar,
        )
    for warning in found.warnings:
        out.news(f"Warning: {warning}")
    out.result(found.to_dict(), lambda: _show_drift(found, out))


def _show_drift(found: "Drift", out: Output) -> None:
    moved = sum(shift.drifted for shift in found.details)
    shown = found.details[: moved + MAX_STEADY_SHOWN]
    rows = ((s.name, "yes" if s.drifted else "no", f"{s.shift:.2f}", s.change) for s in shown)
    out.table(["Compared", "Drifted", "Shift", "Change"], rows)
    if hidden := len(found.details) - len(shown):
        out.line(f"{hidden:,} more have not drifted. --json lists them.")
    verdict = f"{moved} of {len(found.details)} have drifted" if moved else "Nothing has drifted"
    out.line(f"{verdict}, in {found.inputs:,} inputs beside a reference of {found.reference:,}.")
    out.line(f"The figure is {found.figure}.")
