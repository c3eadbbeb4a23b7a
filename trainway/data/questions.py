"""Asking the user how to read an input that can be read in several ways."""

from collections.abc import Mapping

from trainway.core.errors import Question as Question
from trainway.spec.model import Data


def ask(data: Data, topic: str, cause: str, choices: Mapping[str, str], *, code: str) -> str:
    """Return the user's answer in `data.read_as.TOPIC`, which is one of the `choices`.

    Raises:
        Question: If the spec gives none of them.
    """
    answer = data.read_as.get(topic, "").casefold()
    if answer not in choices:
        raise Question(cause, f"data.read_as.{topic}", choices, code=code)
    return answer
