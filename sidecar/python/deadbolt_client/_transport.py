"""One JSON request to the sidecar, over a kept connection.

A request is written once. A kept connection is checked before the write, and a
failure after it is never retried: the gate may have charged for the first.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import logging
import math
import os
import socket
import sys
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from http.client import HTTPConnection, HTTPException, HTTPResponse
from threading import Event
from time import monotonic, sleep
from typing import Any, TypeVar

T = TypeVar("T")

TIMEOUT_SECS = 5.0  # for a whole request
BUSY_SECS = 0.5  # for a socket that refuses
MAX_BODY = 1 << 20
MAX_IDLE = 32
MAX_IDLE_SECS = 60.0  # well short of the sidecar's own limit, so that the two never race

_REFUSALS = {401: "unauthorized", 403: "forbidden"}

# Kept connections, newest last, with their process, address and time of last
# use. A deque's operations are atomic, so there is no lock for a fork to inherit.
_idle: deque[tuple[_Socket, int, str, float]] = deque()

_cancelled: ContextVar[Event] = ContextVar("deadbolt_cancelled")


class GateError(Exception):
    """The gate gave no usable answer."""

    def __init__(self, cause: str, code: str = "store_unavailable") -> None:
        super().__init__(cause)
        self.code = code

    def report(self) -> str:
        """Log the cause, for which results have no place, and return the code."""
        logging.getLogger("deadbolt").info("%s: %s", self.code, self)
        return self.code


class _Socket(socket.socket):
    """A socket whose reads share one deadline. A plain timeout would begin again with each byte."""

    deadline = 0.0
    held = False  # the sidecar is waiting for an operator

    def recv_into(self, *args: Any, **kwargs: Any) -> int:
        self.settimeout(0.05)
        while monotonic() < self.deadline:
            if self.held and abandoned():
                raise ConnectionAbortedError("the call was cancelled")  # hanging up leaves a later approval unused
            with contextlib.suppress(socket.timeout):
                return super().recv_into(*args, **kwargs)
        raise TimeoutError("timed out")


def sock_path() -> str:
    """Return the sidecar's address: DEADBOLT_SOCK, or the default socket."""
    address = os.environ.get("DEADBOLT_SOCK") or "~/.deadbolt/deadbolt.sock"
    return os.path.expanduser(address) if address.startswith("~/") else address


def encode(value: object) -> bytes:
    """Return compact JSON in UTF-8."""
    return _encoder.encode(value).encode()


async def in_thread(function: Callable[[], T]) -> T:
    """Like asyncio.to_thread, but the thread can tell that its task was cancelled."""
    import asyncio

    cancelled = Event()

    def work() -> T:
        _cancelled.set(cancelled)
        return function()

    try:
        return await asyncio.to_thread(work)
    except asyncio.CancelledError:
        cancelled.set()
        raise


def abandoned() -> bool:
    """Report whether the task that waited for this thread has been cancelled."""
    cancelled = _cancelled.get(None)
    return cancelled is not None and cancelled.is_set()


def request(
    path: str, body: object = None, *, credential: tuple[str, str] | None = None, held_secs: float = 0
) -> dict[str, Any]:
    """POST body, or GET if there is none, and return a 2xx reply's object. Raises only GateError.

    held_secs is how long the sidecar was asked to wait for an operator.
    """
    try:
        content = None if body is None else encode(body)
    except (TypeError, ValueError, RecursionError) as error:
        raise GateError(f"the request cannot be written as JSON: {error}", "bad_request") from error
    headers = {"Content-Type": b"application/json", **_credential_header(credential)}
    address = sock_path()
    try:
        response, answer = _exchange(address, path, content, headers, held_secs)
        if not 200 <= response.status < 300:
            cause = response.getheader("X-Deadbolt-Cause", "no cause given")
            code = _REFUSALS.get(response.status, "store_unavailable")
            raise GateError(f"{address} answered {response.status}: {ascii(cause)[1:-1]}", code)
        reply = _decoder.decode(answer.decode())
    except (OSError, HTTPException, ValueError, RecursionError) as error:
        raise GateError(f"no usable answer from {address}: {error}") from error
    if not isinstance(reply, dict):
        raise GateError(f"the answer from {address} is not a JSON object")
    return reply


def _credential_header(credential: tuple[str, str] | None) -> dict[str, bytes]:
    if credential is not None:
        header, secret = credential
    elif (scoped := os.environ.get("DEADBOLT_ADMISSION_TOKEN")) is not None:
        header, secret = "X-Deadbolt-Admission", scoped  # even if empty: never fall back to the operator's
    elif operator := os.environ.get("DEADBOLT_TOKEN"):
        header, secret = "X-Deadbolt-Token", operator
    else:
        return {}
    if not isinstance(secret, str) or not secret.strip().isprintable():
        raise GateError(f"the secret for {header} is not one line of text")
    return {header: secret.strip().encode()}


def _exchange(
    address: str, path: str, content: bytes | None, headers: dict[str, bytes], held_secs: float
) -> tuple[HTTPResponse, bytes]:
    deadline = monotonic() + held_secs + TIMEOUT_SECS
    sock = _take_idle(address) or _connect(address)
    sock.deadline = deadline
    sock.held = held_secs > 0
    connection = HTTPConnection("localhost")
    connection.auto_open = 0  # it must never dial that name
    connection.sock = sock
    keep = False
    try:
        sock.settimeout(TIMEOUT_SECS)
        connection.request("GET" if content is None else "POST", path, content, headers)
        with connection.getresponse() as response:
            answer = _read_body(response)
        keep = not response.will_close
    finally:
        # A relative path may name another socket after a chdir.
        if keep and len(_idle) < MAX_IDLE and (address[0] == "/" or sock.family != socket.AF_UNIX):
            _idle.append((sock, os.getpid(), address, monotonic()))
        else:
            sock.close()
    return response, answer


def _read_body(response: HTTPResponse) -> bytes:
    """Read the whole body, refusing the doubtful lengths that http.client lets pass."""
    lengths = response.headers.get_all("Content-Length", [])
    if len(lengths) > 1 or not all(length.strip().isdigit() for length in lengths):
        raise ValueError("the reply's length is not stated plainly, once")
    if response.length and len(response.peek()) > response.length:
        raise ValueError("the reply is longer than it says")
    body = response.read(MAX_BODY + 1)
    if len(body) > MAX_BODY or response.length:
        raise ValueError(f"the reply is cut short, or over {MAX_BODY} bytes")
    return body


def _take_idle(address: str) -> _Socket | None:
    while True:
        try:
            connection, pid, kept_for, last_used = _idle.pop()
        except IndexError:
            return None
        # The pid catches a fork made from C, which runs no hooks.
        if pid == os.getpid() and kept_for == address and monotonic() - last_used < MAX_IDLE_SECS:
            try:
                connection.setblocking(False)
                connection.recv(1)  # the end of the stream, or bytes that nobody asked for
            except BlockingIOError:
                return connection
            except OSError:
                pass
        connection.close()


def _close_idle() -> None:
    _take_idle("")  # no connection is kept for this address


def _connect(address: str) -> _Socket:
    family, target = _resolve(address)
    # A Unix socket with a full backlog refuses at once, and on macOS just as a dead one does.
    busy = ConnectionRefusedError if sys.platform == "darwin" else BlockingIOError
    give_up = monotonic() + BUSY_SECS
    while family == socket.AF_UNIX and monotonic() < give_up:
        with contextlib.suppress(busy):
            return _connect_once(family, target)
        sleep(0.002)
    return _connect_once(family, target)


def _connect_once(family: int, target: str | tuple[str, int]) -> _Socket:
    connection = _Socket(family)
    try:
        connection.settimeout(TIMEOUT_SECS)
        if family != socket.AF_UNIX:  # head and body are sent apart
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.connect(target)
    except BaseException:
        connection.close()
        raise
    return connection


def _resolve(address: str) -> tuple[int, str | tuple[str, int]]:
    is_url = address.startswith("http://")
    host, colon, port = (address[len("http://") :].removesuffix("/") if is_url else address).rpartition(":")
    has_port = bool(colon) and port.isascii() and port.isdigit()
    if has_port and int(port) <= 65535:
        if host == "127.0.0.1":
            return socket.AF_INET, (host, int(port))
        if host in ("::1", "[::1]"):
            return socket.AF_INET6, ("::1", int(port))
    if "://" in address or (has_port and "/" not in address):
        raise ValueError("DEADBOLT_SOCK must be a socket path, 127.0.0.1:PORT or [::1]:PORT")
    return socket.AF_UNIX, address


def _distinct(members: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(members)
    if len(result) != len(members):
        raise ValueError("the reply repeats a key")
    return result


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError("the reply holds a number that is not finite")
    return number


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_decoder = json.JSONDecoder(object_pairs_hook=_distinct, parse_float=_finite, parse_constant=_finite)

atexit.register(_close_idle)
os.register_at_fork(after_in_child=_close_idle)
