"""Ask a deadbolt gate before doing something.

Start with `dispatch`, which calls a function only on a fresh allow::

    outcome = dispatch(os.environ["DEADBOLT_AGENT"], "read", lambda: path.read_text())

DEADBOLT_SOCK, DEADBOLT_ADMISSION_TOKEN and DEADBOLT_TOKEN are read on every
call. Trouble in reaching the gate never raises: it is a denial, and its cause
goes to the "deadbolt" logger at level INFO. Every function may be called from
any thread, and after a fork.
"""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat
from urllib.parse import quote, urlencode

from . import _arguments, _envelope
from ._transport import GateError, in_thread, request, sock_path

__version__ = "0.0.0-dev"  # set by the release

__all__ = [
    "admit",
    "admit_action",
    "cli",
    "dispatch",
    "dispatch_action",
    "dispatch_action_async",
    "dispatch_async",
    "ensure",
    "main",
    "policy",
    "prepare_action",
    "register_child",
    "renew_supervised",
    "sock_path",
    "spend",
    "status",
]

_MAX_WAIT_SECS = 86400  # for an operator


def admit(
    agent_id: str,
    tool: str,
    dest: str | None = None,
    *,
    cost_usd: SupportsFloat | None = None,
    arguments: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Ask whether the run may call the tool now. An allow charges the cost.

    arguments are what rules are matched against, and what an operator is shown.
    In a run that has an approval wait, this waits for the operator.
    """
    body: dict[str, Any] = {"agent_id": agent_id, "tool": tool}
    if dest is not None:
        body["dest"] = dest
    if arguments is not None:
        body.update(_arguments.members(arguments))
    try:
        if cost_usd is not None:
            body["cost_usd"] = _dollars(cost_usd)
        return _decide("/admit", body)
    except GateError as error:
        return _denial(error)


def dispatch(
    agent_id: str,
    tool: str,
    body: Callable[[], object],
    dest: str | None = None,
    *,
    cost_usd: SupportsFloat | None = None,
    arguments: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Call body once, and only on a fresh allow.

    Returns "executed", "decision" and, if body ran, its "result". What body
    raises is passed on.
    """
    _require_plain(body)
    return _run(admit(agent_id, tool, dest, cost_usd=cost_usd, arguments=arguments), body)


async def dispatch_async(
    agent_id: str,
    tool: str,
    body: Callable[[], object],
    dest: str | None = None,
    *,
    cost_usd: SupportsFloat | None = None,
    arguments: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Like `dispatch`, without blocking the event loop. An awaitable result is awaited."""
    _require_callable(body)
    return await _run_async(lambda: admit(agent_id, tool, dest, cost_usd=cost_usd, arguments=arguments), body)


def prepare_action(
    agent_id: str, tool: str, arguments: dict[str, Any], dest: str | None = None, ttl_secs: int = 300
) -> dict[str, Any]:
    """Describe one exact call for an operator to approve. Nothing is sent.

    Raises ValueError or TypeError for what an envelope cannot hold.
    """
    if type(ttl_secs) is not int or not 1 <= ttl_secs <= 86400:
        raise ValueError("ttl_secs must be an int from 1 to 86400")
    return _envelope.snapshot(
        {
            "version": 1,
            "agent_id": agent_id,
            "tool": tool,
            "dest": dest,
            "arguments": arguments,
            "nonce": os.urandom(32).hex(),
            "expires_at": int(time.time()) + ttl_secs,
        }
    )


def admit_action(action: dict[str, Any], *, cost_usd: SupportsFloat | None = None) -> dict[str, Any]:
    """Ask to use the operator's approval of exactly this action."""
    admission, _ = _capture(action, cost_usd)
    return admission()


def dispatch_action(
    action: dict[str, Any], body: Callable[[dict[str, Any]], object], *, cost_usd: SupportsFloat | None = None
) -> dict[str, Any]:
    """Like `dispatch`. body gets a private copy of the arguments that were admitted."""
    _require_plain(body)
    admission, arguments = _capture(action, cost_usd)
    return _run(admission(), lambda: body(arguments))


async def dispatch_action_async(
    action: dict[str, Any], body: Callable[[dict[str, Any]], object], *, cost_usd: SupportsFloat | None = None
) -> dict[str, Any]:
    """Like `dispatch_action`, without blocking the event loop."""
    _require_callable(body)
    admission, arguments = _capture(action, cost_usd)
    return await _run_async(admission, lambda: body(arguments))


def ensure(agent_id: str, *, activity_renewal: bool = False) -> dict[str, Any]:
    """Create the run unless it exists. Test the reply with ``.get("ok") is True``.

    With activity_renewal, the run's own calls renew its lease.
    """
    body: dict[str, Any] = {"agent_id": agent_id}
    if activity_renewal is not False:
        body["activity_renewal"] = activity_renewal
    return _control("/ensure", body)


_POLICY_FIELDS = "tools dest offline_tools irreversible deny ask command_check spend_cap max_calls prices record"


def policy(agent_id: str, **fields: Any) -> dict[str, Any]:
    """Replace the given parts of the run's policy. A field that is None is left alone."""
    if unknown := fields.keys() - _POLICY_FIELDS.split():
        raise TypeError(f"policy has no option {min(unknown)}; it takes {_POLICY_FIELDS}")
    given = {name: value for name, value in fields.items() if value is not None}
    return _control("/policy", {"agent_id": agent_id, **given})


def spend(agent_id: str, usd: float) -> dict[str, Any]:
    """Report money that the run has already spent."""
    return _control("/spend", {"agent_id": agent_id, "usd": usd})


def register_child(parent: str, child: str, swarm_task_id: str | None = None) -> dict[str, Any]:
    """Create a run under parent. Test the reply with ``.get("live") is True``."""
    body = {"parent": parent, "child": child}
    if swarm_task_id is not None:
        body["swarm_task_id"] = swarm_task_id
    return _control("/register_child", body)


def status(agent_id: str | None = None) -> dict[str, Any]:
    """Return ``{"agents": [...]}`` for one run or all, or ``{"code": ...}`` on failure."""
    query = "" if agent_id is None else "?agent=" + quote(agent_id, safe="", errors="replace")
    try:
        return request("/status" + query)
    except GateError as error:
        return {"code": error.report()}


def renew_supervised(agent_id: str, secret: str) -> dict[str, Any]:
    """Renew a supervised run's lease with its supervisor credential."""
    try:
        reply = request("/renew", {"agent_id": agent_id}, credential=("X-Deadbolt-Supervisor", secret))
        if not isinstance(reply.get("ok"), bool):
            raise GateError("the reply does not say whether the lease was renewed")
    except GateError as error:
        return {"ok": False, "code": error.report()}
    return reply


def main(argv: Sequence[str] | None = None) -> int:
    """Run the deadbolt-client command with these arguments, and return its exit status."""
    from ._cli import run

    return run(argv)


def cli() -> None:
    """The deadbolt-client command."""
    raise SystemExit(main())


def _control(path: str, body: dict[str, Any]) -> dict[str, Any]:
    try:
        return request(path, body)
    except GateError as error:
        return _denial(error)


def _decide(path: str, body: dict[str, Any]) -> dict[str, Any]:
    reply = request(path, body)
    # Inside a run, a request that awaits an operator can be waited for. The run
    # sets the wait, and answers at once if it has none.
    if (pending := reply.get("request_id")) and not reply.get("note") and "DEADBOLT_AGENT" in os.environ:
        query = urlencode({"await": pending, "wait_ms": _MAX_WAIT_SECS * 1000}, errors="replace")
        held = request(path + ("&" if "?" in path else "?") + query, body, held_secs=_MAX_WAIT_SECS)
        # A gate that does not wait repeats only the request, without its rule.
        reply = {**reply, **held} if held.get("request_id") == pending else held
    code = reply.get("code")
    if not (code is None or isinstance(code, str)) or reply.get("decision") != ("deny" if code else "allow"):
        raise GateError("the reply is neither a plain allow nor a denial with a code")
    return reply


def _denial(error: GateError) -> dict[str, Any]:
    return {"decision": "deny", "code": error.report()}


def _dollars(cost: SupportsFloat) -> float:
    try:
        if not isinstance(cost, (bool, str, bytes)) and 0 <= float(cost) < float("inf"):
            return abs(float(cost))  # never -0.0
    except (TypeError, ValueError, OverflowError):
        pass
    raise GateError("cost_usd must be a finite number, 0 or more", "bad_request")


def _capture(action: object, cost_usd: SupportsFloat | None) -> tuple[Callable[[], dict[str, Any]], dict[str, Any]]:
    """Copy an action now. Return a function that admits the copy, and the copy's arguments."""
    try:
        copy = _envelope.snapshot(action)
    except (TypeError, ValueError) as error:
        refusal = _denial(GateError(str(error), "bad_request"))
        return lambda: refusal, {}

    def admission() -> dict[str, Any]:
        try:
            query = "" if cost_usd is None else f"?cost_usd={_dollars(cost_usd)}".replace("+", "%2B")
            return _decide("/admit-action" + query, copy)
        except GateError as error:
            return _denial(error)

    return admission, copy["arguments"]


def _require_callable(body: object) -> None:
    if not callable(body):
        raise TypeError(f"body must be a function to call after the allow, not {type(body).__name__}")


def _require_plain(body: Any) -> None:
    _require_callable(body)
    for function in (body, getattr(body, "func", None), type(body).__call__):  # func is a partial's
        code = getattr(function, "__code__", None)
        if code is not None and code.co_flags & inspect.CO_COROUTINE:
            raise TypeError("body is a coroutine function; use dispatch_async or dispatch_action_async")


def _run(decision: dict[str, Any], body: Callable[[], Any]) -> dict[str, Any]:
    if decision.get("decision") != "allow":
        return {"executed": False, "decision": decision}
    result = body()
    if hasattr(type(result), "__await__"):
        if hasattr(result, "cr_frame"):
            result.close()  # or it could be started later, outside the gate
        raise TypeError("body returned an awaitable; use dispatch_async or dispatch_action_async")
    return {"executed": True, "decision": decision, "result": result}


async def _run_async(admission: Callable[[], dict[str, Any]], body: Callable[[], Any]) -> dict[str, Any]:
    decision = await in_thread(admission)
    if decision.get("decision") != "allow":
        return {"executed": False, "decision": decision}
    result = body()
    if inspect.isawaitable(result):
        result = await result
    return {"executed": True, "decision": decision, "result": result}
