"""The functions and flows of each release can still be called as they were."""

import re

import pytest

from tests.support import interface, old_homes
from tests.support.paths import ROOT

pytestmark = pytest.mark.parametrize("release", old_homes.RELEASES)

# The snapshots up to 0.2.0 hold every attribute, and later ones only what their docs/api.md lists.
UNLISTED = re.compile(
    r"""
    \w+\.(add_note|args|with_traceback|exit_status) | (BadInput|RunFailed|RunCancelled)\.details
    | World\.(backend|local_size|tensor_size)
    | Client\.(data|deployments|models|schedules|specs|targets)  # listed as client.data and so on
    | [Cc]lient\.operations(\.\w+)? | RunHandle\.log_reader
    | client\.data\.(contact_sheet|keep_upload|report|thumbnail)
    | client\.deployments\.(launch|resume) | client\.runs\.(columns?|exists|new_id)
    | client\.models\.inputs
    | client\.specs\.(command|from_file|from_run|from_upload|main_settings|overrides|values)
    """,
    re.VERBOSE,
)


def takes_the_same_calls(before, now):
    """The released parameters are all there, in their places, and any new one is optional."""

    def positional(words):
        starred = [number for number, word in enumerate(words) if word.startswith("*")]
        return words[: starred[0]] if starred else words

    added = [word for word in now if word not in before]
    return (
        set(before) <= set(now)
        and positional(now)[: len(positional(before))] == positional(before)
        and all("=" in word or word.startswith("*") for word in added)
    )


def test_the_public_names_keep_their_signatures(release):
    released = old_homes.interface_of(release)["names"]
    before = {name: words for name, words in released.items() if not UNLISTED.fullmatch(name)}
    now = interface.public_names((ROOT / "docs/api.md").read_text())
    assert set(before) - set(now) == set()
    assert [name for name in before if not takes_the_same_calls(before[name], now[name])] == []


def test_the_flows_keep_their_entry_points_names_and_parameters(release):
    now = interface.flows()
    for entry_point, before in old_homes.interface_of(release)["flows"].items():
        assert now[entry_point]["name"] == before["name"]
        assert takes_the_same_calls(before["parameters"], now[entry_point]["parameters"])
