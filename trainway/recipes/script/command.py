"""A user's command line. No shell reads it, so whatever fills a placeholder stays one argument."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping

from trainway.core.errors import suggest
from trainway.core.privacy import REFERENCE

PLACEHOLDER = re.compile(r"\{\{|\}\}|\$\{[A-Z_][A-Z0-9_]*\}|\{([A-Za-z_][\w.-]*)\}")
SHELL_WORDS = re.compile(r"&&|\|\|?|;|&|<|\d?>>?(&\d)?")

Command = str | list[str]


def words_of(command: Command) -> list[str]:
    """Split a command into words, as a shell would."""
    return shlex.split(command.replace("\\\n", " ")) if isinstance(command, str) else command


def problems(command: Command, known: Collection[str], is_whole: bool = True) -> Iterator[str]:
    """Yield what is wrong with a command, whose placeholders may be those in `known`.

    One that is not `is_whole` is only further arguments.
    """
    try:
        words = words_of(command)
    except ValueError as error:
        yield f"{str(error).lower()}."
        return
    if not words:
        yield "there is no command."
        return
    if is_whole and re.match(r"[A-Za-z_]\w*=", words[0]):
        yield "no shell reads this command. Put variables under `env`."
    if isinstance(command, str) and (
        shell := [w for w in command.split() if w in words and SHELL_WORDS.fullmatch(w)]
    ):
        yield f"no shell reads this command, so {shell[0]} means nothing. Put it in a script."
    for name in sorted(
        {match[1] for word in words for match in PLACEHOLDER.finditer(word) if match[1]}
        - set(known)
    ):
        yield f"nothing fills {{{name}}}. {suggest(name, known)} Write a literal brace twice."


def unused_params(names: Iterable[str], *commands: Command | None) -> list[str]:
    """List those of the names that no placeholder stands for."""
    words = (word for command in commands for word in words_of(command or []))
    used = {match[1] for word in words for match in PLACEHOLDER.finditer(word)}
    return [name for name in names if name not in used]


def fill_words(words: Iterable[str], values: Mapping[str, str]) -> list[str]:
    """Fill the placeholders in a command's words."""

    def value(match: re.Match[str]) -> str:
        return values[match[1]] if match[1] else match[0].replace("{{", "{").replace("}}", "}")

    # A word without placeholders is left alone, so that nested JSON keeps its double braces.
    return [
        PLACEHOLDER.sub(value, word) if re.search(r"\{[A-Za-z_][\w.-]*\}", word) else word
        for word in words
    ]


def fill_known(word: str, values: Mapping[str, str]) -> str:
    """Fill those of a word's placeholders that have a value, and leave any other braces as they are."""
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), word)


def references_in(words: Iterable[str], params: Iterable[str]) -> list[str]:
    """List the environment variables that a command or its parameters refer to, as `${NAME}`."""
    placeholders = (match[0] for word in words for match in PLACEHOLDER.finditer(word))
    return sorted({name for text in (*placeholders, *params) for name in REFERENCE.findall(text)})


def fill_command(command: Command, values: Mapping[str, str], python: str) -> list[str]:
    """Fill a command's placeholders, and return its words, with the job's interpreter for `python`."""
    words = fill_words(words_of(command), values)
    if words[0].endswith(".py"):
        return [python, *words]
    return [python, *words[1:]] if words[0] in ("python", "python3") else words
