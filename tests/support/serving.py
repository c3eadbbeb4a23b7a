"""Running `trainway serve`, and comparing its answers."""

import json
import tempfile
from contextlib import contextmanager

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import start_cli


@contextmanager
def serving(home, *words, **options):
    """A client of a server on a free port, with its `process`. That must stop cleanly."""
    with tempfile.TemporaryFile("w+") as errors:
        words = "serve", *words, "--port", 0, "--json"
        process = start_cli(*words, home=home.root, stderr=errors, **options)
        try:
            text = ""
            while not text.endswith("}\n") and (line := process.stdout.readline()):
                text += line
            errors.seek(0)
            assert '"url"' in text, errors.read()
            limits = httpx.Limits(max_connections=None)
            with httpx.Client(
                base_url=json.loads(text)["url"], timeout=120, limits=limits
            ) as client:
                client.process = process
                yield client
        finally:
            process.terminate()
            process.communicate(timeout=90)
        errors.seek(0)
        assert process.returncode == 0, errors.read()


def assert_same_answers(rows, expected):
    """But for the inputs' names, and for the rounding that differs with the size of a batch."""
    assert len(rows) == len(expected)
    for row, other in zip(rows, expected, strict=True):
        assert set(row) - {"id"} == set(other) - {"id"}
        for key in set(row) - {"input", "id"}:
            if key == "boxes":
                found, wanted = (
                    [[b["label"], b["score"], *b["box"]] for b in one[key]] for one in (row, other)
                )
                assert found == [pytest.approx(box, abs=0.02) for box in wanted]
                continue
            is_text = isinstance(other[key], str | list)
            assert row[key] == (other[key] if is_text else pytest.approx(other[key], abs=1e-4)), key


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())
