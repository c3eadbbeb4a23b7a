"""A version on its way to production: export, drift and serving."""

from __future__ import annotations

import json
import shlex
from functools import partial
from pathlib import Path

import streamlit as st

from app.web import address, background, charts, common, markup
from app.web.errors import MORE
from app.web.markup import text
from app.web.models.chosen import ChosenVersion
from trainway.client.api import Client
from trainway.core.formatting import counted, size_text, when

FORMATS = {
    "onnx": "ONNX, which runs without PyTorch. It is scored again on the held-out samples.",
    "onnx-int8": "ONNX with 8-bit weights, which is smaller and faster on CPUs. It is scored again too.",
    "docker": "A folder with a Dockerfile that serves the model as it is.",
}
DRIFT_FIELDS = {"--reference": "Compare with"}


def export(client: Client, version: ChosenVersion) -> None:
    is_exportable = client.models.inputs(version.reference).is_exportable
    format = address.buttons("Format", "format", list(FORMATS) if is_exportable else ["docker"])
    st.caption(
        FORMATS[format] + ("" if is_exportable else " This kind of model has no ONNX export.")
    )
    operation = client.operations.get("export", subject := f"{version.subject} as {format}")
    if st.button("Export", type="primary", disabled=background.is_running(operation)):
        client.operations.start("export", subject, model=version.reference, format=format)
        st.rerun()
    if not (done := background.outcome_of(operation)):
        return
    if not done["passed"]:
        st.error(
            text(
                f"Its {done['metric']} falls by more than {done['tolerance']}, so it is not stored."
            )
        )
    elif done["samples"]:
        st.success(
            f"It agrees with the original on {done['agreement']:.2%} of {done['samples']:,} samples."
        )
    if original := done["original"]:
        rows = [
            (name, f"{original['metrics'][name]:.4f}", f"{v:.4f}")
            for name, v in done["metrics"].items()
        ]
        rows.append(("Size", size_text(original["bytes"]), size_text(done["bytes"])))
        rows.append(
            (
                "Samples a second",
                f"{original['samples_per_second']:,.0f}",
                f"{done['samples_per_second']:,.0f}",
            )
        )
        markup.table(["", "Original", format], rows)
    archive, name = Path(done["archive"]), f"{version.reference.replace('/', '-')}-{format}.zip"
    label = f"Download the export ({size_text(archive.stat().st_size)})"
    st.download_button(label, archive.read_bytes, name, "application/zip", on_click="ignore")
    if format != "docker" and done["passed"]:
        st.caption("Its folder `docker` holds a Dockerfile that serves this export.")


def drift(client: Client, version: ChosenVersion) -> None:
    operation = client.operations.get("drift", version.subject)
    st.caption(
        "This compares recent inputs with those that the model was scored on. Give 100 or more."
    )
    start = partial(client.operations.start, "drift", version.subject)
    earlier = operation.arguments["inputs"] if operation and operation.status == "failed" else []
    files = common.uploads("Inputs, or an archive of them", "drift", accept_multiple_files=True)
    kept, (left, right) = partial(common.kept, "drift", version.subject), st.columns(2)
    hint = f"As before: {Path(earlier[0]).name}" if earlier else None
    path = left.text_input(
        "Or a folder or file on the server", placeholder=hint, **kept("path")
    ).strip()
    usual = right.text_input(
        DRIFT_FIELDS["--reference"], placeholder="The held-out samples, or a path", **kept("usual")
    ).strip()
    more = st.text_input(MORE, placeholder="Like data.encoding=cp1250", **kept("more"))
    if st.button("Check for drift", type="primary", disabled=background.is_running(operation)):
        if inputs := [*map(str, files)] or ([client.specs.from_file(path)] if path else earlier):
            start(
                model=version.reference,
                inputs=inputs,
                reference=client.specs.from_file(usual) if usual else None,
                overrides=client.specs.overrides({}, {}, more),
            )
            common.forget_uploads("drift")
            st.rerun()
        st.error("Upload some inputs, or name a folder.")
    if not (operation and (found := background.outcome_of(operation, start, DRIFT_FIELDS))):
        return
    about = f"{found['inputs']:,} inputs were compared with {found['reference']:,}, on {when(operation.started)}."
    (st.error if found["drifted"] else st.success)(
        f"**{'The inputs have drifted.' if found['drifted'] else 'No drift was found.'}** {about}"
    )
    first, *more = operation.arguments["inputs"]
    others = f" and {counted(len(more), 'other file')}" if more else ""
    st.caption(
        text(f"The inputs were {Path(first).name}{others}. A text is compared by its length.")
    )
    common.warnings(found["warnings"])
    rows = [
        (
            one["name"],
            markup.badge("drifted", "red") if one["drifted"] else None,
            f"{one['shift']:.2f}",
            one["change"],
        )
        for one in found["details"]
    ]
    markup.long_table(["What", "Verdict", "Shift, from 0 to 1", "Largest change"], rows, "drift")
    if shares := found.get("shares"):  # A result of release 0.2 has none.
        st.subheader("The largest shifts", anchor=False)
        with st.grid(2, min_column_width=330):
            for name, pairs in shares.items():
                charts.paired_bars(name, ("Reference", "New inputs"), pairs)


def serve(client: Client, version: ChosenVersion) -> None:
    inputs, reference = client.models.inputs(version.reference), version.reference
    request = f"--data-binary @{inputs.sample_file}"
    if inputs.example and inputs.kind != "images":
        body = shlex.quote(json.dumps({"inputs": [inputs.example]}, ensure_ascii=False))
        request = f"-H 'Content-Type: application/json' -d {body}"
    st.markdown("Serve this version, from a terminal on the server:")
    st.code(f"trainway serve {reference} --port 8000", language=None)
    st.markdown("Then ask it:")
    st.code(f"curl http://127.0.0.1:8000/predict {request}", language=None, wrap_lines=True)
    name = reference.partition("/")[0]
    st.caption(text(f"With {name}@champion in its place, the server follows each promotion."))
    for format in version.exports:
        st.caption(text(f"With --format {format}, it serves the stored export."))
