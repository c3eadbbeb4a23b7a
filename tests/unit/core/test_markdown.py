import pytest

from trainway.core.tables import markdown_text


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("_a_ b", "&#95;a&#95; b"),
        ("a__b", "a&#95;&#95;b"),
        ("<b>\n*x*", "&#60;b&#62; &#42;x&#42;"),
    ],
)
def test_only_what_markdown_would_act_on_is_escaped(text, written):
    assert markdown_text(text) == written
