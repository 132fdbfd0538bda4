"""A Hermes plugin that creates a text file only after an operator has approved exactly that.

Preparing saves the request as an exact-action envelope for the operator to
review. Committing sends that envelope to the gate, and on an allow writes what
it sent. No other Hermes tool is gated.

Hermes copies this folder alone, so it uses only the standard library.
"""

from __future__ import annotations

import contextlib
import functools
import http.client
import json
import logging
import os
import re
import secrets
import stat
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

NAME = "deadbolt"
GATED_TOOL = "hermes_artifact_write_v1"
SECRET_NAME = "DEADBOLT_HERMES_ADMISSION_TOKEN"
MAX_BYTES = 32768  # of an envelope, and of a reply
REVIEW_SECS = 300
TIMEOUT_SECS = 5

# The model gets fixed codes. Causes go to Hermes's log, for the operator.
log = logging.getLogger(__name__)


class Context(Protocol):
    """What this plugin uses of Hermes's plugin context."""

    def get_config(self, key: str, default: Any) -> Any: ...

    def register_tool(
        self, *, name: str, toolset: str, schema: dict[str, Any], handler: Callable[..., str], description: str
    ) -> object: ...


class Settings(NamedTuple):
    workspace: str  # with symlinks resolved
    run_id: str
    port: int


def register(ctx: Context) -> None:
    """Hermes calls this once."""
    if os.name != "posix":
        raise RuntimeError("the deadbolt plugin needs Linux or macOS")
    _register_tool(
        ctx,
        "deadbolt_prepare_write",
        "Ask the operator to approve a new text file. Nothing is written until deadbolt_commit_write.",
        {
            "path": "Where to create the file, relative to the workspace. Its folder must exist.",
            "content": "The file's whole text, up to about 32 kB.",
        },
        functools.partial(prepare, ctx),
        failure={"prepared": False, "error": "invalid_request_or_configuration", "output_created": False},
    )
    _register_tool(
        ctx,
        "deadbolt_commit_write",
        "Create a prepared file, once, after the operator has approved it. It never overwrites.",
        {"request_id": "The request_id that deadbolt_prepare_write returned."},
        functools.partial(commit, ctx),
        failure={"admitted": False, "completed": False, "error": "request_or_sidecar_unavailable"},
    )


def _register_tool(
    ctx: Context,
    name: str,
    description: str,
    parameters: dict[str, str],
    work: Callable[..., dict[str, Any]],
    failure: dict[str, Any],
) -> None:
    def handler(args: object, **_: object) -> str:
        try:
            return json.dumps(work(**_strings(args, *parameters)))
        except Exception as error:
            log.warning("%s failed: %r", name, str(error))
            return json.dumps(failure)

    schema = {
        "name": name,
        "description": description,
        "parameters": {
            "type": "object",
            "properties": {key: {"type": "string", "description": text} for key, text in parameters.items()},
            "required": list(parameters),
            "additionalProperties": False,
        },
    }
    ctx.register_tool(name=name, toolset=NAME, schema=schema, handler=handler, description=description)


def prepare(ctx: Context, path: str, content: str) -> dict[str, Any]:
    """Save a request for review. Neither the sidecar nor the target is looked at."""
    request_id, expires_at = secrets.token_hex(16), int(time.time()) + REVIEW_SECS
    envelope = _encode(_envelope(_settings(ctx), request_id, expires_at, path, content))
    folder = _requests_folder()
    with _open_private(folder) as requests:
        _create(requests, f"{request_id}.json", envelope)
    return {
        "prepared": True,
        "request_id": request_id,
        "review_file": os.path.join(folder, f"{request_id}.json"),
        "expires_at": expires_at,
        "output_created": False,
        "next_action": "Ask the operator to inspect and approve the review file, then call deadbolt_commit_write.",
    }


def commit(ctx: Context, request_id: str) -> dict[str, Any]:
    """Use the operator's approval of a request, and create its file."""
    settings = _settings(ctx)
    envelope = _reread(settings, request_id)
    path, content = envelope["arguments"]["path"], envelope["arguments"]["content"].encode()
    # Opened first, so that the folder cannot be swapped while the gate is asked.
    with _open_folder(settings.workspace) as workspace:
        if (code := _denial(settings.port, _encode(envelope))) is not None:
            return {
                "admitted": False,
                "completed": False,
                "decision": {"decision": "deny", "code": code},
                "next_action": "Stop and tell the operator. Do not create this file with any other tool.",
            }
        try:
            _create_beneath(workspace, path, content)
        except (OSError, ValueError) as error:
            log.warning("request %s was admitted, but its file was not completed: %r", request_id, str(error))
            return {
                "admitted": True,
                "completed": False,
                "outcome": "unknown",
                "next_action": "The approval is used up. Ask the operator to inspect the path. Do not retry.",
            }
    return {"admitted": True, "completed": True, "result": {"path": path, "bytes": len(content)}}


def _settings(ctx: Context) -> Settings:
    workspace, run_id = ctx.get_config("workspace", ""), ctx.get_config("run_id", "")
    port = ctx.get_config("sidecar_port", 9782)
    if not (isinstance(workspace, str) and os.path.isabs(workspace) and os.path.isdir(workspace)):
        raise ValueError("the setting workspace must be the absolute path of an existing folder")
    if not (isinstance(run_id, str) and re.fullmatch(r"[A-Za-z0-9_.:/-]{1,128}", run_id)):
        raise ValueError("the setting run_id must be a string of 1 to 128 characters from A-Z a-z 0-9 _ . : / -")
    if type(port) is not int or not 1 <= port <= 65535:
        raise ValueError("the setting sidecar_port must be a whole number from 1 to 65535")
    return Settings(os.path.realpath(workspace), run_id, port)


def _strings(value: object, *keys: str) -> dict[str, str]:
    if not isinstance(value, dict) or value.keys() != set(keys) or any(type(v) is not str for v in value.values()):
        raise ValueError("expected exactly these strings: " + ", ".join(keys))
    return value


def _envelope(settings: Settings, request_id: str, expires_at: int, path: str, content: str) -> dict[str, Any]:
    if "\\" in path or "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise ValueError("path must be relative, with no empty, '.' or '..' part and no backslash or NUL")
    return {
        "version": 1,
        "agent_id": settings.run_id,
        "tool": GATED_TOOL,
        "dest": None,
        "arguments": {"workspace": settings.workspace, "path": path, "content": content},
        "nonce": request_id,
        "expires_at": expires_at,
    }


def _reread(settings: Settings, request_id: str) -> dict[str, Any]:
    """Return the saved envelope, if it is one that prepare could make under these settings."""
    if not re.fullmatch(r"[0-9a-f]{32}", request_id):
        raise ValueError("request_id must be 32 lower-case hex digits")
    with _open_private(_requests_folder()) as requests:
        opener = _opener(requests, os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(f"{request_id}.json", encoding="utf-8-sig", opener=opener) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ValueError("the review file is not a regular file")
            saved = json.loads(file.read(8 * MAX_BYTES), object_pairs_hook=_distinct)  # an editor may escape it all
    arguments = _strings(saved["arguments"], "workspace", "path", "content")
    envelope = _envelope(settings, request_id, saved["expires_at"], arguments["path"], arguments["content"])
    if saved != envelope or type(saved["version"]) is not int or type(saved["expires_at"]) is not int:
        raise ValueError("the review file has other fields, or is for another run, request or workspace")
    return envelope


def _encode(envelope: dict[str, Any]) -> bytes:
    encoded = json.dumps(envelope, ensure_ascii=False, separators=(",", ":")).encode()
    if len(encoded) > MAX_BYTES:
        raise ValueError(f"the request takes {len(encoded)} bytes, and the limit is {MAX_BYTES}")
    return encoded


def _distinct(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(members)) != len(members):
        raise ValueError("a JSON object repeats a key")
    return dict(members)


def _denial(port: int, envelope: bytes) -> str | None:
    """Ask the gate once. Return None for an allow, and otherwise the code."""
    from agent.secret_scope import get_secret

    secret = (get_secret(SECRET_NAME) or "").strip()
    if not re.fullmatch(r"dbw1-[!-~]*", secret):
        return "missing_admission_credential"
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECS)) as sidecar:
        headers = {"X-Deadbolt-Admission": secret, "Content-Type": "application/json"}
        sidecar.request("POST", "/admit-action", envelope, headers)
        with sidecar.getresponse() as response:
            body = response.read(MAX_BYTES + 1)
    if response.status != 200 or len(body) > MAX_BYTES:
        log.warning("the sidecar answered %d: %r", response.status, response.getheader("X-Deadbolt-Cause"))
        return "sidecar_rejected"
    reply = json.loads(body, object_pairs_hook=_distinct)
    if response.length or reply["decision"] != ("deny" if reply.get("code") else "allow"):
        raise ValueError("the sidecar's reply is cut short, or is neither a plain allow nor a denial with a code")
    return None if reply["decision"] == "allow" else str(reply["code"])[:128]


def _requests_folder() -> str:
    from plugins.plugin_storage import plugin_data_dir

    folder = os.path.join(os.path.abspath(plugin_data_dir(NAME)), "requests")
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    return folder


@contextlib.contextmanager
def _open_folder(name: str, parent: int | None = None) -> Iterator[int]:
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def _open_private(name: str) -> Iterator[int]:
    with _open_folder(name) as folder:
        info = os.fstat(folder)
        if info.st_uid != os.geteuid() or info.st_mode & 0o077:
            raise ValueError(f"{name} must belong to this user alone; try chmod 700")
        yield folder


def _opener(folder: int, extra_flags: int) -> Callable[[str, int], int]:
    return lambda name, flags: os.open(name, flags | extra_flags, 0o600, dir_fd=folder)


def _create_beneath(folder: int, path: str, content: bytes) -> None:
    """Open each step from its parent's descriptor, so that no symlink is followed, however late it appears."""
    *parents, name = path.split("/")
    with contextlib.ExitStack() as opened:
        for parent in parents:
            folder = opened.enter_context(_open_folder(parent, folder))
        _create(folder, name, content)


def _create(folder: int, name: str, content: bytes) -> None:
    with open(name, "xb", opener=_opener(folder, os.O_NOFOLLOW)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.fsync(folder)
