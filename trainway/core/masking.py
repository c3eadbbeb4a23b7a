"""Finding and hiding secrets in what a user has not written for others to read."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from trainway.core.credentials import find_credential, is_secret
from trainway.core.privacy import redact

MASK = "***"
MIN_WHOLE, MIN_WITHIN = 4, 6  # characters of a variable's value, to be known alone and in a text
_PLAIN = re.compile(r"true|false|none|null|0\.\d+|[\d.]+e-\d+", re.I)
_NAME = r"(?<![\w.-])-{0,2}(?P<name>[A-Za-z_][\w.-]{0,80})"
_VALUE = r"""(?=(?P<value>[^\s"';&,]{1,200}))"""
# As in `key="…"`, `key: str = "…"`, `getenv("KEY", "…")` and `add_argument("--key", default="…")`.
_QUOTED = re.compile(
    rf"""{_NAME}(?:["']?\]?(?:: *str)? *[:=]|["'],(?:.{{0,80}}?default=)?) *[rb]?\\?["']{_VALUE}"""
)
_BARE = re.compile(rf"""{_NAME}["']? *[:=] *{_VALUE}""")
_FLAG = re.compile(rf"""(?<![\w-])--(?P<name>[A-Za-z][\w.-]{{0,80}})[ =]+["']?(?!-){_VALUE}""")


def secret_variables(env: Mapping[str, str], referenced: Collection[str] = ()) -> dict[str, str]:
    """Find the values of `env` that must not be stored, and return each with its variable's name.

    Those are the values of variables that are called like secrets, and of the `referenced` ones.
    """
    return {
        value: name
        for name, value in sorted(env.items(), key=lambda item: -len(item[1]))
        if len(value) >= MIN_WHOLE
        and not _PLAIN.fullmatch(value)
        and (name in referenced or is_secret(name, value, is_variable=True))
    }


def hide_variables(text: str, variables: Mapping[str, str]) -> str:
    """Write `${NAME}` in place of each value of `secret_variables`."""
    for value, name in variables.items():
        if text == value or len(value) >= MIN_WITHIN:
            text = text.replace(value, f"${{{name}}}")
    return text


def holds_secret(text: str, is_code: bool = False) -> bool:
    """Tell whether a text has a well-known credential, or gives a value to a secret's name.

    In code, only a quoted text is a value.
    """
    if find_credential(text) or redact(text) != text:
        return True
    patterns = (_QUOTED, _FLAG) if is_code else (_QUOTED, _FLAG, _BARE)
    for found in (one for pattern in patterns for one in pattern.finditer(text)):
        name = found["name"].rpartition(".")[2]
        is_variable = name.isupper() or name.lower() == "pwd"
        if is_secret(name, found["value"], is_variable) or is_secret(found["name"], found["value"]):
            return True
    return False


def mask_setting(key: str, text: str, variables: Mapping[str, str]) -> str:
    """Hide what is secret in the value of a setting, whose `key` has dots between its sections."""
    if text in variables:
        return hide_variables(text, variables)
    *sections, name = key.split(".")
    is_named_so = is_secret(name, text, name.isupper()) or is_secret(key, text)
    if is_named_so or any(is_secret(section, text) for section in sections):
        return MASK
    text = hide_variables(text, variables)
    return MASK if holds_secret(text) else text
