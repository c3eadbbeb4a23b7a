import pytest

from app.web.errors import reword

FIELDS = {"data.label": "Label", "name": "Name", "--reference": "Compare with"}


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("Set data.label.", "Set “Label”."),
        ("Add --set data.label=churn.", "Add churn in “Label”."),
        ("Add --set 'data.id=a b', or not.", "Add data.id=a b under “More settings”, or not."),
        ("name = '?': a name is short.", "“Name” is '?': a name is short."),
        ("Give --reference some.", "Give “Compare with” some."),
        ("data.label.csv and my/data.label lack data.labels.", None),
        ("Run `trainway resume 1 --set a.b=2`.", None),
    ],
)
def test_an_error_names_the_forms_fields(message, reworded):
    assert reword(message, FIELDS) == (reworded or message)
