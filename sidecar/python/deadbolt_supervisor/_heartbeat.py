"""Renew a supervised run's lease while a check holds."""

from __future__ import annotations

import argparse
import contextlib
import os
import stat
import sys
import threading
from collections.abc import Callable, Sequence

import deadbolt_client

from ._owned import require_seconds

_MAX_INTERVAL_SECS = 20  # a third of the default lease
_CLOSE_SECS = 6  # just over the client's timeout


class HeartbeatLost(RuntimeError):
    """The lease is no longer being renewed."""


class SupervisorHeartbeat:
    """A single-use context manager that renews on entry, then from a thread.

    A beat needs should_continue() to be True and the gate to agree. The first
    failed beat is the last: the lease runs out, and `check` raises, as does
    leaving the with block.
    """

    def __init__(
        self,
        agent_id: str,
        secret: str,
        *,
        should_continue: Callable[[], bool],
        interval_secs: float = 10,
        renew: Callable[[str, str], object] | None = None,
    ) -> None:
        require_seconds("interval_secs", interval_secs)
        if interval_secs > _MAX_INTERVAL_SECS:
            raise ValueError(f"interval_secs must be at most {_MAX_INTERVAL_SECS}")
        if not callable(should_continue) or not (renew is None or callable(renew)):
            raise ValueError("should_continue and renew must be functions")
        if not all(isinstance(text, str) and text for text in (agent_id, secret)):
            raise ValueError("agent_id and secret must be text, and not empty")
        self._agent_id = agent_id
        self._secret = secret
        self._should_continue = should_continue
        self._interval_secs = interval_secs
        self._renew = renew or deadbolt_client.renew_supervised
        self._thread = threading.Thread(target=self._keep_beating, name="deadbolt-heartbeat", daemon=True)
        self._entered = False
        self._over = threading.Event()  # closed or lost
        self._loss: str | None = None

    def __enter__(self) -> SupervisorHeartbeat:
        if self._entered or self._over.is_set():
            raise HeartbeatLost("a SupervisorHeartbeat can be used only once")
        self._entered = True
        self._beat()
        self.check()
        self._thread.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.close()
        if error_type is None and self._loss is not None:
            self.check()

    def check(self) -> None:
        """Raise HeartbeatLost if a beat has failed, or outside the with block."""
        if not self._entered or self._over.is_set():
            cause = self._loss or "the heartbeat is not running"
            raise HeartbeatLost(f"the lease of {self._agent_id} is not being renewed: {cause}")

    def close(self) -> None:
        """Stop renewing. Raises HeartbeatLost if a beat is stuck."""
        self._over.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_CLOSE_SECS)
            if self._thread.is_alive():
                raise HeartbeatLost(f"a beat for {self._agent_id} has not ended after {_CLOSE_SECS} s")

    def _keep_beating(self) -> None:
        while not self._over.wait(self._interval_secs):
            self._beat()

    def _beat(self) -> None:
        try:
            if self._should_continue() is not True:
                self._lose("should_continue did not return True")
            elif not self._over.is_set():  # close may have come during a slow check
                reply = self._renew(self._agent_id, self._secret)
                if not (isinstance(reply, dict) and len(reply) == 1 and reply.get("ok") is True):
                    self._lose(f"renewal failed ({reply.get('code') if isinstance(reply, dict) else 'no reply'})")
        except BaseException as error:
            self._lose(f"a callback raised {type(error).__name__}")  # its text might hold the secret
            if not isinstance(error, Exception):
                raise

    def _lose(self, cause: str) -> None:
        self._loss = cause
        self._over.set()


def heartbeat_cli(argv: Sequence[str] | None = None) -> None:
    """The deadbolt-supervisor-heartbeat command."""
    parser = argparse.ArgumentParser(
        prog="deadbolt-supervisor-heartbeat",
        description="Renew a run's lease at DEADBOLT_SOCK for a limited time. Exits 1 if a renewal fails.",
        epilog="example: deadbolt-supervisor-heartbeat --agent nightly --credential-file secret --max-secs 3600",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {deadbolt_client.__version__}")
    parser.add_argument("--agent", required=True)
    parser.add_argument("--credential-file", required=True, help="from 'deadbolt supervisor issue'")
    parser.add_argument("--max-secs", required=True, type=float)
    parser.add_argument("--interval-secs", type=float, default=10)
    options = parser.parse_args(argv)
    try:
        require_seconds("--max-secs", options.max_secs)
        secret = _read_secret(options.credential_file)
        heartbeat = SupervisorHeartbeat(
            options.agent, secret, should_continue=lambda: True, interval_secs=options.interval_secs
        )
    except OSError as error:
        sys.exit(f"{parser.prog}: {error}")
    except ValueError as error:
        parser.error(str(error))
    try:
        with contextlib.suppress(KeyboardInterrupt), heartbeat:
            print(f"supervisor heartbeat active for {options.agent}", flush=True)
            heartbeat._over.wait(min(options.max_secs, threading.TIMEOUT_MAX))
    except HeartbeatLost as error:
        sys.exit(f"{parser.prog}: {error}")


def _read_secret(path: str) -> str:
    with open(path, encoding="utf-8-sig", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        mode = os.fstat(file.fileno()).st_mode
        if not stat.S_ISREG(mode) or mode & 0o077:
            raise PermissionError(f"{path} must be a regular file that only its owner can use; try chmod 600")
        return file.read(1024).strip()
