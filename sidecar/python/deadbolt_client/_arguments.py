"""Fit a plain call's arguments into a request."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from ._transport import encode

_MAX_BYTES = 60_000  # leaves room in a request for its other members
_MAX_DIR_BYTES = 2048

# Ever stricter limits of a value's size, each with the depth from which lists and objects count too.
_STEPS = ((45_000, 32), (4096, 32), (256, 32), (4096, 1), (256, 1))


def members(arguments: object) -> dict[str, Any]:
    """Return the members of a request that tell of arguments.

    Only rules and approvals depend on arguments, so what cannot be sent is marked as left out and fails nothing.
    """
    sent: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError):
        if len(encode(folder := os.getcwd())) <= _MAX_DIR_BYTES:
            sent["dir"] = folder
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        if len(encode(arguments)) <= _MAX_BYTES:
            return {**sent, "arguments": arguments}
        for size, depth in _STEPS:
            if len(encode(short := _abridged(arguments, size, depth))) <= _MAX_BYTES:
                return {**sent, "arguments": short, "arguments_omitted": True}
    return {**sent, "arguments_omitted": True}


def _abridged(value: object, size: int, depth: int) -> object:
    if depth > 0 and isinstance(value, dict):
        return {key: _abridged(member, size, depth - 1) for key, member in value.items()}
    if depth > 0 and isinstance(value, (list, tuple)):
        return [_abridged(item, size, depth - 1) for item in value]
    return value if len(encode(value)) <= size else None
