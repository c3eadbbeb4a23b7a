"""Asking the user how to read an input that can be read in several ways."""

from collections.abc import Mapping

from trainway.core.errors import BadInput
from trainway.spec.model import Data


class Question(BadInput):
    """A source can be read in several ways, and one setting says which is meant.

    Attributes:
        setting: Its dotted key, like `data.task`.
        choices: What each of its values means, by that value as `--set` takes it.
    """

    code = "data.ambiguous"

    def __init__(
        self, cause: str, setting: str, choices: Mapping[str, str], code: str = ""
    ) -> None:
        options = (f"{setting}={value} if {meaning}" for value, meaning in choices.items())
        super().__init__(cause, f"Set {', or '.join(options)}.", code=code)
        self.args = (cause, setting, choices)
        self.setting, self.choices = setting, dict(choices)

    def details(self) -> dict[str, object]:
        return super().details() | {"setting": self.setting, "choices": self.choices}


def ask(data: Data, topic: str, cause: str, choices: Mapping[str, str], *, code: str) -> str:
    """Return the user's answer in `data.read_as.TOPIC`, which is one of the `choices`.

    Raises:
        Question: If the spec gives none of them.
    """
    answer = data.read_as.get(topic, "").casefold()
    if answer not in choices:
        raise Question(cause, f"data.read_as.{topic}", choices, code=code)
    return answer
