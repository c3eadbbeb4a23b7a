"""The functions and flows of each release can still be called as they were."""

import pytest

from tests.support import interface, old_homes

pytestmark = pytest.mark.parametrize("release", old_homes.RELEASES)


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
    before, now = old_homes.interface_of(release)["names"], interface.public_names()
    assert set(before) - set(now) == set()
    assert [name for name in before if not takes_the_same_calls(before[name], now[name])] == []


def test_the_flows_keep_their_entry_points_names_and_parameters(release):
    now = interface.flows()
    for entry_point, before in old_homes.interface_of(release)["flows"].items():
        assert now[entry_point]["name"] == before["name"]
        assert takes_the_same_calls(before["parameters"], now[entry_point]["parameters"])
