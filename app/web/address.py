"""The page's URL as its state, so that Back, Forward, a reload and a pasted link all show the same.

A widget made here takes its value from the address on every run, and writes it there when it changes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

import streamlit as st

Value = TypeVar("Value")
PAGE = "page"  # The names of all pagers end with it.
NOTHING = "-"  # An empty list, where the default is not.


def get(name: str, default: str = "") -> str:
    return st.query_params.get(name, default)


def get_all(name: str) -> list[str]:
    return st.query_params.get_all(name)


def number(name: str, default: float, least: float, most: float) -> float:
    """Read a number from the query, or return `default` if it is absent or out of range."""
    with suppress(ValueError):
        if least <= (value := float(get(name))) <= most:
            return value
    return default


def changed(**changes: Any) -> dict[str, Any]:
    """Return the present query with these changes. None removes a name."""
    query = {name: get_all(name) for name in st.query_params} | changes
    return {name: value for name, value in query.items() if value not in (None, "", [])}


def here(**changes: Any) -> str:
    """Build a link to this view with some changes."""
    return f"?{urlencode(changed(**changes), doseq=True)}"


def of(page: str, **query: Any) -> str:
    """Build a link to another page."""
    path = "./" if page == "runs" else f"./{page}"
    return f"{path}?{urlencode(query, doseq=True)}" if query else path


def go(page: str, **query: Any) -> None:
    """Switch to another page."""
    st.switch_page(st.session_state["pages"][page], query_params=query)


def update(**changes: Any) -> None:
    """Change the query, as one step in the browser's history. Every pager goes back to its start."""
    pagers = dict.fromkeys(name for name in st.query_params if name.endswith(PAGE))
    st.query_params.from_dict(changed(**pagers | changes))


def _bind_widget(
    name: str, value: Value, default: Value, also: Mapping[str, Any], key: str = ""
) -> dict[str, Any]:
    """Return the `key` and `on_change` that tie a widget to a name in the query."""
    key = key or f"address: {name}"
    # Setting it when it is right already would overwrite a change that is on its way from the browser.
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value

    def write() -> None:
        new = st.session_state[key]
        update(**also, **{name: None if new == default else NOTHING if new == [] else new})

    return {"key": key, "on_change": write}


def text_input(label: str, name: str, **options: Any) -> str:
    return st.text_input(label, **_bind_widget(name, get(name), "", {}), **options) or ""


def toggle(label: str, name: str, default: bool = False, **options: Any) -> bool:
    value = get(name, str(default)) == "True"
    return st.toggle(label, **_bind_widget(name, value, default, {}), **options)


def slider(label: str, name: str, default: float, most: float = 1.0, **options: Any) -> float:
    value = number(name, default, 0, most)
    return st.slider(
        label, 0.0, most, step=0.01, **_bind_widget(name, value, default, {}), **options
    )


def whole_number(label: str, name: str, **options: Any) -> int | None:
    """Draw a field for a whole number, which may be left empty."""
    found = number(name, -1, 0, 10**15)
    bound = _bind_widget(name, None if found < 0 else int(found), None, {})
    return st.number_input(label, 0, value=None, **bound, **options)


def choice(
    label: str,
    name: str,
    choices: Sequence[str],
    default: str | None = None,
    widget: Callable[..., Any] | None = None,
    resets: Sequence[str] = (),
    **options: Any,
) -> str:
    """Draw a select box, or another `widget`. A change removes the names that it `resets`."""
    value = get(name) if get(name) in choices else default or choices[0]
    # A default that may change, like the champion, is written too.
    bound = _bind_widget(name, value, "" if default else choices[0], dict.fromkeys(resets))
    return (widget or st.selectbox)(label, choices, **bound, **options)


def existing(
    label: str, name: str, choices: Sequence[str], default: str | None = None, **options: Any
) -> str | None:
    """Draw a select box of things that can be deleted, such as runs.

    If the address names one that is not there, none is chosen, so that no other passes for it.
    """
    if get(name) in ("", *choices):
        return choice(label, name, choices, default, **options)
    bound = _bind_widget(name, None, None, dict.fromkeys(options.pop("resets", ())))
    return st.selectbox(label, choices, **bound, **options)


def buttons(label: str, name: str, choices: Sequence[str], **options: Any) -> str:
    return choice(label, name, choices, widget=st.segmented_control, required=True, **options)


def multiselect(
    label: str, name: str, choices: Sequence[str], default: Sequence[str] = (), **options: Any
) -> list[str]:
    known = set(choices)
    value = [one for one in dict.fromkeys(get_all(name) or default) if one in known]
    value = value[: options.get("max_selections")]
    bound = _bind_widget(name, value, list(default), {})
    return st.multiselect(label, choices, **bound, select_all=False, **options)


def tabs(parts: Mapping[str, Callable[[], object]]) -> None:
    """Draw the tabs, and the part of the one that is open."""
    first = next(iter(parts))
    wanted = get("tab") if get("tab") in parts else first
    # The browser ignores being sent the same tab twice, as when Back interrupts the drawing of
    # another. So the tabs become a new widget whenever the address overrules a click.
    count = st.session_state.setdefault("tab widgets", 0)
    if st.session_state.get(f"tabs {count}", wanted) != wanted:
        count = st.session_state["tab widgets"] = count + 1
    bound = _bind_widget("tab", wanted, first, {}, f"tabs {count}")
    for tab, part in zip(st.tabs(list(parts), **bound), parts.values(), strict=True):
        if tab.open:
            with tab:
                part()
