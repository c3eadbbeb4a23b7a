"""Digesting what a fitted estimator has learned.

Its pickle will not do. That holds memory addresses, thread counts and the padding of records, and
depends on which equal objects are the same one.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

# Attributes that describe the process that fitted the estimator.
NOT_LEARNED = frozenset(
    {"_stop_words_id", "_sklearn_version", "verbose"}
    | {"n_jobs", "n_threads", "_n_threads", "nthread", "num_threads", "thread_count"}
)


def learned_digest(fitted: object) -> str:
    """Return a SHA-256 of the object's state, which is equal for equal models."""
    digest = hashlib.sha256()
    for part in _parts(fitted, ()):
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()


def _parts(value: Any, parents: tuple[int, ...]) -> Iterator[bytes]:
    if id(value) in parents:
        yield b"cycle %d" % parents.index(id(value))
    elif value is None or isinstance(value, str | int | float | complex | np.dtype):
        yield ascii(value).encode()
    elif isinstance(value, bytes | bytearray):
        yield bytes(value)
    elif isinstance(value, type | FunctionType | BuiltinFunctionType):
        yield f"{value.__module__}.{value.__qualname__}".encode()
    elif isinstance(value, np.ndarray) and not (value.dtype.hasobject or value.dtype.names):
        yield from (f"{value.dtype.str} {value.shape}".encode(), value.tobytes())
    else:
        children = _children(value)
        yield f"{type(value).__name__} of {len(children)}".encode()
        for child in children:
            yield from _parts(child, (*parents, id(value)))


def _children(value: Any) -> list[Any]:
    """List what a container or an object holds, in an order that does not vary."""
    if isinstance(value, np.ndarray):
        return [value[name] for name in value.dtype.names or ()] or [value.tolist()]
    if isinstance(value, dict):
        return [(key, value[key]) for key in sorted(value, key=ascii) if key not in NOT_LEARNED]
    if isinstance(value, set | frozenset):
        return sorted(map(learned_digest, value))
    if isinstance(value, list | tuple | Iterator):
        return list(value)
    library = type(value).__module__.partition(".")[0]
    if library == "xgboost" and hasattr(value, "save_raw"):
        return [value.save_raw()]
    if library == "lightgbm" and hasattr(value, "model_to_string"):
        return [value.model_to_string().partition("\nparameters:")[0]]
    if isinstance(value, np.ufunc):
        return [value.__name__]
    reduced = value.__reduce_ex__(4)
    return [reduced] if isinstance(reduced, str) else list(reduced)
