"""Gate the function tools of the OpenAI Agents SDK.

Use `protected_tool` in place of ``agents.function_tool``.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import deadbolt_client
from deadbolt_client._envelope import require_token
from deadbolt_client._transport import abandoned, in_thread

if TYPE_CHECKING:
    from agents import FunctionTool

__all__ = ["DeadboltDenied", "denial_code", "protected_tool"]

_Arguments = dict[str, Any]


class DeadboltDenied(RuntimeError):
    """The gate refused a tool call, whose body did not run."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code

    def __str__(self) -> str:
        return f"deadbolt:{self.code}"


def denial_code(error: BaseException | None) -> str | None:
    """Return the code of the denial that caused error, however the SDK wrapped it, or None."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, DeadboltDenied):
            return error.code
        seen.add(id(error))
        error = error.__cause__
    return None


def protected_tool(
    *,
    agent_id: str,
    destination: str | Callable[[_Arguments], str] | None = None,
    action_grant: dict[str, Any] | Callable[[_Arguments], dict[str, Any]] | None = None,
    cost_usd: float | Callable[[_Arguments], float] | None = None,
    **sdk_options: Any,
) -> Callable[[Callable[..., Any]], FunctionTool]:
    """Make a function into an SDK tool whose body runs only on a fresh allow.

    destination, action_grant and cost_usd are each a value, or a plain function
    from the call's arguments (a dict, defaults applied) to one. A grant is the
    "nonce" and "expires_at" of an action that an operator has approved.

    A denial raises DeadboltDenied, which ends the agent's run: the model gets
    no error to work around.
    """
    require_token("agent_id", agent_id)
    if sdk_options.pop("failure_error_function", None) is not None:
        raise ValueError("failure_error_function must be None: it would turn a denial into advice for the model")
    destination_of = _resolver("destination", destination, functools.partial(require_token, "destination"))
    grant_of = _resolver("action_grant", action_grant, _require_grant)
    cost_of = _resolver("cost_usd", cost_usd, _require_cost)

    def decorate(function: Callable[..., Any]) -> FunctionTool:
        from agents import function_tool

        signature = _signature(function, exact=action_grant is not None)
        tool = require_token("the tool's name", sdk_options.get("name_override") or function.__name__)

        @functools.wraps(function)
        async def gated(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            dest, grant, cost = destination_of(call.arguments), grant_of(call.arguments), cost_of(call.arguments)
            action = grant and {
                "version": 1,
                "agent_id": agent_id,
                "tool": tool,
                "dest": dest,
                "arguments": dict(call.arguments),
                **grant,
            }

            def body(admitted: _Arguments | None = None) -> Any:
                call.arguments.update(admitted or {})
                return function(*call.args, **call.kwargs)

            # A plain function is admitted in the thread that runs it, so no
            # wait for a free thread comes between the allow and the call.
            def threaded(admitted: _Arguments | None = None) -> Any:
                return None if abandoned() else body(admitted)

            plain: dict[str, Any] = {} if action else {"cost_usd": cost, "arguments": _as_json(call.arguments)}
            if inspect.iscoroutinefunction(function):
                if action:
                    pending = deadbolt_client.dispatch_action_async(action, body, cost_usd=cost)
                else:
                    pending = deadbolt_client.dispatch_async(agent_id, tool, body, dest, **plain)
            elif action:
                pending = in_thread(lambda: deadbolt_client.dispatch_action(action, threaded, cost_usd=cost))
            else:
                pending = in_thread(lambda: deadbolt_client.dispatch(agent_id, tool, threaded, dest, **plain))
            outcome = await pending
            if not outcome["executed"]:
                raise DeadboltDenied(outcome["decision"]["code"])
            return outcome["result"]

        made: FunctionTool = function_tool(gated, failure_error_function=None, **sdk_options)
        return made

    return decorate


def _as_json(arguments: _Arguments) -> _Arguments:
    """Return what the model gave, which the SDK has turned into models, dates and the like."""
    from agents import RunContextWrapper
    from pydantic_core import to_jsonable_python

    given = {name: value for name, value in arguments.items() if not isinstance(value, RunContextWrapper)}
    try:
        plain: _Arguments = to_jsonable_python(given, serialize_unknown=True)
    except ValueError:
        return given  # the client marks what it cannot send
    return plain


def _signature(function: object, *, exact: bool) -> inspect.Signature:
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise TypeError("protected_tool takes a plain function, in place of function_tool and not on top of it")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator would do its work long after the allow; return a value instead")
    signature = inspect.signature(function)
    if exact and any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in signature.parameters.values()):
        raise TypeError("with action_grant, every parameter must be named: no *args or **kwargs")
    return signature


def _resolver(name: str, option: object, check: Callable[[Any], Any]) -> Callable[[_Arguments], Any]:
    """Turn an option into a function from a call's arguments to its checked value."""
    if not callable(option):
        fixed = None if option is None else check(option)
        return lambda _: fixed
    if inspect.iscoroutinefunction(option) or inspect.iscoroutinefunction(type(option).__call__):
        raise TypeError(f"{name} must be a value or a plain function, not an async one")
    return lambda arguments: check(option(dict(arguments)))


def _require_grant(grant: object) -> dict[str, Any]:
    if not isinstance(grant, dict) or grant.keys() != {"nonce", "expires_at"}:
        raise ValueError('action_grant must be a dict with exactly "nonce" and "expires_at"')
    require_token("the grant's nonce", grant["nonce"])
    if type(grant["expires_at"]) is not int or grant["expires_at"] < 1:
        raise ValueError("the grant's expires_at must be a positive int of Unix seconds")
    return dict(grant)


def _require_cost(cost: object) -> object:
    if cost is None:  # would mean a free call; the client judges every other value
        raise ValueError("the cost_usd function must return a number")
    return cost
