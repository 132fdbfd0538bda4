"""Run one command for as long as its run may."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from ._tree import Tree, find_binary

_STATES = ("active", "paused", "killed", "expired", "deadline_exceeded")


def supported() -> bool:
    """Report whether `run_owned` works on this system."""
    return sys.platform in ("linux", "darwin")


def lease_stop_reason(snapshot: object, agent_id: str, tool: str, now: float | None = None) -> str | None:
    """Say why the tool must stop, given a reply of `deadbolt_client.status`, or None if it may go on.

    A snapshot that is unclear in any way gives "status_unavailable". The run's
    ancestors are not consulted.
    """
    run = _find_run(snapshot, agent_id)
    if run is None:
        return "status_unavailable"
    if now is None:
        now = time.time()
    if run["state"] == "killed":
        return "killed"
    if run["hard_deadline_at"] is not None and now >= run["hard_deadline_at"]:
        return "deadline_exceeded"
    if now >= run["expires_at"]:
        return "lease_expired"
    if run["state"] in ("expired", "deadline_exceeded"):
        return "status_unavailable"  # the gate's clock and ours disagree
    if run["state"] == "paused":
        return "paused"
    if any(tool == clip or (clip.endswith("*") and tool.startswith(clip[:-1])) for clip in run["clips"]):
        return "clipped"
    return None


def _lineage_stop_reason(status: Callable[[str], object], agent_id: str, tool: str) -> str | None:
    """Ask about each ancestor too: its pause or clip binds the run, whose own status does not show it."""
    seen: list[str] = []
    while agent_id not in seen:
        seen.append(agent_id)
        snapshot = _ask(status, agent_id)
        if reason := lease_stop_reason(snapshot, agent_id, tool):
            return reason
        parent = (_find_run(snapshot, agent_id) or {}).get("parent_id")
        if parent is None:
            return None
        agent_id = parent
    return "status_unavailable"


def _find_run(snapshot: object, agent_id: str) -> dict[str, Any] | None:
    rows = snapshot.get("agents") if isinstance(snapshot, dict) else None
    if not isinstance(rows, list):
        return None
    matches = [row for row in rows if isinstance(row, dict) and row.get("agent_id") == agent_id]
    if len(matches) != 1:
        return None
    run = matches[0]
    deadline, clips = run.get("hard_deadline_at", "missing"), run.get("clips")
    well_formed = (
        run.get("state") in _STATES
        and type(run.get("expires_at")) is int
        and (deadline is None or type(deadline) is int)
        and isinstance(clips, list)
        and all(isinstance(clip, str) for clip in clips)
    )
    return run if well_formed else None


def run_owned(
    agent_id: str,
    tool: str,
    argv: Sequence[str | os.PathLike[str]],
    *,
    admit: Callable[[str, str, str | None], object],
    status: Callable[[str], object],
    dest: str | None = None,
    child_env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    poll_secs: float = 0.1,
    grace_secs: float = 0.2,
    max_secs: float = 300,
    stdout: int | IO[Any] | None = subprocess.DEVNULL,
    stderr: int | IO[Any] | None = subprocess.DEVNULL,
) -> dict[str, Any]:
    """Run argv after one admission, and stop it and all its descendants when the run must stop.

    Returns "executed", "reason" and "returncode" once the last process is gone.
    The reason is "completed" (the only one with a return code),
    "executor_timeout", "admission_denied" (with the "decision") or one of
    `lease_stop_reason`. The command gets only child_env, and no input.

    Raises ValueError for bad arguments. Raises RuntimeError if the deadbolt
    binary is not found, the command cannot start, or the stop is not confirmed.
    """
    if not supported():
        raise NotImplementedError("run_owned needs Linux or macOS")
    args, env = _command_line(argv), _environment(child_env or {})
    require_seconds("poll_secs", poll_secs)
    require_seconds("max_secs", max_secs)
    if grace_secs != 0:
        require_seconds("grace_secs", grace_secs)
    if subprocess.PIPE in (stdout, stderr):
        raise ValueError("nothing would read a PIPE; give a file for stdout and stderr")
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        raise ValueError("SIGCHLD is ignored, so a child's pid could pass to a stranger; restore its default")
    binary = find_binary()

    def stop_reason() -> str | None:
        return _lineage_stop_reason(status, agent_id, tool)

    if reason := stop_reason():
        return _result(False, reason)
    decision = _ask(admit, agent_id, tool, dest)
    if not isinstance(decision, dict):
        decision = {"decision": "deny", "code": "store_unavailable"}
    if decision.get("decision") != "allow":
        return {**_result(False, "admission_denied"), "decision": decision}
    if reason := stop_reason():
        return _result(False, reason)

    with Tree(binary, stdout, stderr) as tree:
        if reason := stop_reason():
            return _result(False, reason)
        tree.start(args, env, cwd, grace_secs, max_secs)
        while not reason and not tree.ended(within=poll_secs):
            reason = stop_reason()
        report = tree.stop()
    if reason:
        return _result(True, reason)
    if report["ending"] == "completed":
        return _result(True, "completed", report["returncode"])
    return _result(True, report["ending"])


def require_seconds(name: str, value: object) -> None:
    """Raise ValueError unless value is a positive, finite number."""
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive, finite number of seconds")


def _ask(callback: Callable[..., object], *args: object) -> object:
    try:
        return callback(*args)
    except Exception:
        return None  # no answer, which denies or stops


def _result(executed: bool, reason: str, returncode: int | None = None) -> dict[str, Any]:
    return {"executed": executed, "reason": reason, "returncode": returncode}


def _command_line(argv: Sequence[str | os.PathLike[str]]) -> list[bytes]:
    args = [] if isinstance(argv, (str, bytes)) else [os.fsencode(arg) for arg in argv]
    if not args or not os.path.isabs(args[0]) or any(b"\0" in arg for arg in args):
        raise ValueError("argv must be a list of strings without NUL that starts with an absolute path")
    return args


def _environment(child_env: Mapping[str, str]) -> list[bytes]:
    env = []
    for name, value in child_env.items():
        key, content = os.fsencode(name), os.fsencode(value)
        if key.upper().startswith(b"DEADBOLT_"):
            raise ValueError(f"child_env must not hold {name}: the command is not to have the caller's authority")
        if not key or b"=" in key or b"\0" in key + content:
            raise ValueError(f"child_env holds {name!r}, which an environment cannot")
        env.append(key + b"=" + content)
    return env
