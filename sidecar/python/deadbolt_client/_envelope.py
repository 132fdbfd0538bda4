"""Private copies of exact-action envelopes.

The gate judges the JSON that it is sent, and the body acts on Python values.
Only values that JSON carries unchanged are copied, so the two cannot differ.
"""

from __future__ import annotations

import math
from typing import Any

from ._transport import encode

MAX_BYTES = 32768
MAX_DEPTH = 32
MAX_VALUES = 4096
MAX_NUMBER = 2**53 - 1

_FIELDS = ("version", "agent_id", "tool", "dest", "arguments", "nonce", "expires_at")
_TOKEN_CHARACTERS = frozenset("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.:/-")


def require_token(name: str, value: object) -> str:
    """Return value if it can name a run, tool, destination or nonce."""
    if type(value) is not str or not 1 <= len(value) <= 128 or not _TOKEN_CHARACTERS.issuperset(value):
        raise ValueError(f"{name} must be 1 to 128 characters from A-Z a-z 0-9 _ . : / -")
    return value


def snapshot(action: object) -> dict[str, Any]:
    """Return a deep copy of a valid envelope, or raise TypeError or ValueError."""
    if type(action) is not dict:
        raise TypeError(f"an action must be a dict, not {type(action).__name__}")
    copy = dict(action)
    copy.setdefault("dest", None)
    if copy.keys() != set(_FIELDS):
        raise ValueError("an action must have exactly the keys " + ", ".join(_FIELDS))
    if type(copy["version"]) is not int or copy["version"] != 1:
        raise ValueError("version must be 1")
    for name in ("agent_id", "tool", "nonce"):
        require_token(name, copy[name])
    if copy["dest"] is not None:
        require_token("dest", copy["dest"])
    if type(copy["expires_at"]) is not int or not 1 <= copy["expires_at"] <= MAX_NUMBER:
        raise ValueError("expires_at must be a positive int of Unix seconds")
    if type(copy["arguments"]) is not dict:
        raise TypeError(f"arguments must be a dict, not {type(copy['arguments']).__name__}")
    copy["arguments"] = _copy_arguments(copy["arguments"])
    if len(encode(copy)) > MAX_BYTES:  # encode refuses lone surrogates
        raise ValueError(f"an action must fit in {MAX_BYTES} bytes of JSON")
    return copy


def _copy_arguments(arguments: dict[str, Any]) -> Any:
    values = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal values
        values += 1
        if depth > MAX_DEPTH or values > MAX_VALUES:
            raise ValueError(f"arguments may be {MAX_DEPTH} deep and hold {MAX_VALUES} values")
        kind = type(value)
        if kind is dict:
            members = {key: copy(member, depth + 1) for key, member in value.copy().items()}
            if any(type(key) is not str for key in members):
                raise TypeError("every key in arguments must be a str")
            return members
        if kind is list:
            return [copy(item, depth + 1) for item in value]
        if kind is int or kind is float:
            if not abs(value) <= MAX_NUMBER or (value == 0 and math.copysign(1, value) < 0):
                raise ValueError("a number in arguments must be at most 2**53-1 in size, and not -0.0 or nan")
        elif kind is not str and kind is not bool and value is not None:
            raise TypeError(f"arguments may hold only plain JSON values, not {kind.__name__}")
        return value

    return copy(arguments, 0)
