#!/usr/bin/env python3
"""Check a deadbolt binary from the outside, in disposable state.

Eleven file writes are dispatched through the Python client. Each must get the
expected decision, and its file must exist only if it was allowed.
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import deadbolt_client

PATIENCE_SECS = 30


class Failure(Exception):
    """The binary did not behave as promised."""


class Evaluation:
    def __init__(self, binary: str, folder: Path) -> None:
        self.binary = binary
        self.folder = folder
        self.checks: list[dict[str, Any]] = []

    def run(self) -> None:
        with self.sidecar():
            self.operate("policy", "--agent", "worker", "--tools", "write_file")
            self.check("allowed.txt", "allow")
            self.check("off-policy.txt", "purpose_exceeded", tool="delete_file")

            self.operate("policy", "--agent", "worker", "--irreversible", "write_file")
            self.check("unapproved.txt", "needs_human")
            self.operate("approve", "--agent", "worker", "--tool", "write_file")
            self.check("approved-once.txt", "allow")
            self.check("approval-consumed.txt", "needs_human")

            if deadbolt_client.register_child("worker", "child").get("live") is not True:
                raise Failure("the child run was not registered")
            if deadbolt_client.ensure("unrelated").get("ok") is not True:
                raise Failure("the unrelated run was not created")
            for agent in ("child", "unrelated"):
                self.operate("policy", "--agent", agent, "--tools", "write_file")
            self.operate("kill", "--agent", "worker")
            self.check("killed-parent.txt", "killed")
            self.check("killed-child.txt", "killed", agent="child")
            self.check("unrelated.txt", "allow", agent="unrelated")

        self.check("outage.txt", "store_unavailable", agent="unrelated")

        with self.sidecar():
            self.check("restart-revoked.txt", "killed")
            self.check("restart-unrelated.txt", "allow", agent="unrelated")

    def check(self, case: str, expected: str, agent: str = "worker", tool: str = "write_file") -> None:
        target = self.folder / case
        outcome = deadbolt_client.dispatch(agent, tool, lambda: target.write_text(case))
        decision = outcome["decision"]
        got = "allow" if decision["decision"] == "allow" else decision.get("code")
        body_ran = target.exists()
        if got != expected or not (body_ran == outcome["executed"] == (expected == "allow")):
            raise Failure(f"{case}: expected {expected}, got {got}; the file was {'' if body_ran else 'not '}written")
        self.checks.append({"case": case, "decision": got, "body_ran": body_ran})

    def operate(self, *args: str) -> str:
        done = subprocess.run([self.binary, *args], capture_output=True, text=True, timeout=PATIENCE_SECS)
        if done.returncode != 0:
            raise Failure(f"deadbolt {args[0]} exited {done.returncode}: {done.stderr.strip()}")
        return done.stdout.strip()

    @contextlib.contextmanager
    def sidecar(self) -> Iterator[None]:
        command = [self.binary, "serve", "--bind", os.environ["DEADBOLT_SOCK"]]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
            try:
                give_up = time.monotonic() + PATIENCE_SECS
                while deadbolt_client.ensure("worker").get("ok") is not True:
                    if server.poll() is not None or time.monotonic() > give_up:
                        raise Failure("the sidecar did not become ready")
                    time.sleep(0.05)
                yield
                server.terminate()
                server.wait(PATIENCE_SECS)
            finally:
                server.kill()


def isolate(folder: Path) -> None:
    """Point the client and the binary at new state, whatever the caller had set."""
    for name in [name for name in os.environ if name.startswith("DEADBOLT_")]:
        del os.environ[name]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    os.environ.update(
        DEADBOLT_DB=str(folder / "deadbolt.db"),
        DEADBOLT_EVENTS=str(folder / "events.jsonl"),
        DEADBOLT_SOCK=f"127.0.0.1:{port}",
        DEADBOLT_TOKEN=secrets.token_hex(32),
    )


def evaluate(binary: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="deadbolt-evaluate-") as folder:
        isolate(Path(folder))
        evaluation = Evaluation(binary, Path(folder))
        version = evaluation.operate("--version")
        evaluation.run()
    return {
        "passed": True,
        "binary_version": version,
        "binary_sha256": hashlib.sha256(Path(binary).read_bytes()).hexdigest(),
        "integration": "Python dispatch through the sidecar on loopback TCP",
        "scope": "File writes routed through the gate, in temporary state. Says nothing of code that skips the gate.",
        "checks": evaluation.checks,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="deadbolt", metavar="PATH", help="default: deadbolt on PATH")
    name = parser.parse_args().binary
    binary = shutil.which(os.path.expanduser(name))
    if binary is None:
        parser.error(f"{name!r} is not an executable file; build deadbolt and name it with --binary")
    for ending in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that the sidecar and its state go too
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        report = evaluate(os.path.abspath(binary))
    except (Failure, OSError, ValueError, subprocess.SubprocessError) as error:
        report = {"passed": False, "error": str(error)}
    print(json.dumps(report, indent=2))
    return 0 if report["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
