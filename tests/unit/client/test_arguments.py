"""What the Python API makes of its arguments."""

from pathlib import Path

import numpy
import pandas
import pytest

from tests.support.errors import raises
from trainway.client.arguments import command_words, input_names, override_lines
from trainway.core.errors import BadInput
from trainway.recipes.image.inputs import ImageReader


def test_one_input_is_not_taken_for_its_letters():
    assert input_names("/photos") == input_names(Path("/photos")) == ["/photos"]
    assert input_names(pandas.Series(["a", "b"])) == ["a", "b"]


@pytest.mark.parametrize("inputs", [[], None, b"PNG", {"a": "b"}, numpy.zeros((2, 8, 8))])
def test_what_is_no_input_is_refused(inputs):
    with pytest.raises(BadInput):
        input_names(inputs)


@pytest.mark.parametrize("overrides", [3, [("train.epochs", 3)]])
def test_what_is_no_override_is_refused(overrides):
    with raises("client.bad_overrides", repr(overrides), "KEY=VALUE"):
        override_lines(overrides)


def test_a_command_may_be_one_string():
    assert command_words("echo 'a b'") == command_words(["echo", "a b"]) == ["echo", "a b"]


def test_a_frames_images_are_found_from_the_working_folder():
    frame = pandas.DataFrame({"file": ["a.png", Path("b/c.jpg"), "/d.png"], "label": "cat"})
    found = ImageReader.with_full_paths(frame, Path("/project"))
    assert list(found.file) == ["/project/a.png", "/project/b/c.jpg", "/d.png"]
    assert list(found.label) == ["cat"] * 3
