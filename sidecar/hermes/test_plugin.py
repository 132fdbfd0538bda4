"""The plugin against the real binary, inside a stand-in for Hermes's documented plugin API."""

import concurrent.futures
import http.server
import importlib.util
import json
import logging
import os
import shutil
import stat
import sys
import threading
import time
import types
import unittest
from pathlib import Path
from unittest import mock

from support import GateCase, approve, deadbolt, denial, until

SECRET = "DEADBOLT_HERMES_ADMISSION_TOKEN"
NOT_PREPARED = {"prepared": False, "error": "invalid_request_or_configuration", "output_created": False}
UNAVAILABLE = {"admitted": False, "completed": False, "error": "request_or_sidecar_unavailable"}

logging.getLogger().addHandler(logging.NullHandler())


class Hermes:
    """Loads HOME/plugins/deadbolt and is its context."""

    def __init__(self, home, settings, secrets):
        self.home, self.settings, self.tools = home, settings, {}
        sys.modules["plugins.plugin_storage"] = types.SimpleNamespace(plugin_data_dir=self.plugin_data_dir)
        sys.modules["agent.secret_scope"] = types.SimpleNamespace(get_secret=secrets.get)
        spec = importlib.util.spec_from_file_location("hermes_plugins.deadbolt", home / "plugins/deadbolt/__init__.py")
        self.plugin = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.plugin)
        self.plugin.register(self)

    def plugin_data_dir(self, name):
        folder = self.home / "plugin-data" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def get_config(self, key, default=None):
        return self.settings.get(key, default)

    def register_tool(self, *, name, toolset, schema, handler, description):
        self.tools[name] = types.SimpleNamespace(toolset=toolset, schema=schema, handler=handler)

    def call(self, name, arguments):
        return json.loads(self.tools[name].handler(arguments, task_id="task"))


class Plugin(GateCase):
    tcp = True

    def setUp(self):
        super().setUp()
        deadbolt("policy", "--agent", "worker", "--tools", "hermes_artifact_write_v1")
        deadbolt("action", "require", "--agent", "worker", "--tool", "hermes_artifact_write_v1")
        self.workspace = self.folder / "workspace"
        (self.workspace / "notes").mkdir(parents=True)
        self.target = self.workspace / "notes/a.txt"
        shutil.copytree(Path(__file__).parent / "deadbolt", self.folder / "hermes/plugins/deadbolt")
        self.settings = {"workspace": str(self.workspace), "run_id": "worker", "sidecar_port": self.port}
        self.secrets = {SECRET: self.issue("credential").read_text()}
        self.hermes = Hermes(self.folder / "hermes", self.settings, self.secrets)

    def prepare(self, path="notes/a.txt", content="héllo\r\n"):
        return self.hermes.call("deadbolt_prepare_write", {"path": path, "content": content})

    def approved(self, **arguments):
        request = self.prepare(**arguments)
        approve(request["review_file"])
        return request

    def commit(self, request):
        return self.hermes.call("deadbolt_commit_write", {"request_id": request["request_id"]})

    def assert_denied(self, request, code):
        outcome = self.commit(request)
        self.assertTrue(outcome.pop("next_action"))
        self.assertEqual(outcome, {"admitted": False, "completed": False, "decision": denial(code)})
        self.assertFalse(self.target.exists())

    def assert_spent_in_vain(self, request):
        outcome = self.commit(request)
        self.assertTrue(outcome.pop("next_action"))
        self.assertEqual(outcome, {"admitted": True, "completed": False, "outcome": "unknown"})

    def test_manifest_names_the_registered_tools(self):
        manifest = (self.folder / "hermes/plugins/deadbolt/plugin.yaml").read_text()
        self.assertIn("provides_tools:\n" + "".join(f"  - {name}\n" for name in self.hermes.tools), manifest)
        for name, tool in self.hermes.tools.items():
            parameters = tool.schema["parameters"]
            self.assertEqual((tool.toolset, tool.schema["name"]), ("deadbolt", name))
            self.assertEqual(parameters["required"], list(parameters["properties"]))
            self.assertIs(parameters["additionalProperties"], False)

    def test_written_once_and_only_after_approval(self):
        request = self.prepare()
        review = self.folder / f"hermes/plugin-data/deadbolt/requests/{request['request_id']}.json"
        self.assertEqual((request["prepared"], request["output_created"]), (True, False))
        self.assertEqual(request["review_file"], str(review))
        self.assert_denied(request, "needs_human")
        approve(review)
        written = {"admitted": True, "completed": True, "result": {"path": "notes/a.txt", "bytes": 8}}
        self.assertEqual(self.commit(request), written)
        self.assertEqual(self.target.read_bytes(), "héllo\r\n".encode())
        self.assertEqual([stat.S_IMODE(file.stat().st_mode) for file in (review, self.target)], [0o600, 0o600])
        self.target.unlink()
        self.assert_denied(request, "needs_human")

    def test_edits_after_approval(self):
        request = self.approved()
        review = Path(request["review_file"])
        original = review.read_text("utf-8")
        for old, new in (("héllo", "other"), ("a.txt", "b.txt")):
            review.write_text(original.replace(old, new), "utf-8")
            self.assert_denied(request, "needs_human")
        for old, new in (
            ('"worker"', '"other"'),
            ("write_v1", "write_v2"),
            (request["request_id"], "0" * 32),
            ("/workspace", ""),
            ("notes/", "../"),
            ('"dest":null', '"dest":null,"dest":null'),
            ('"dest":null', '"dest":null,"extra":1'),
            ('"version":1', '"version":true'),
        ):
            with self.subTest(new=new):
                review.write_text(original.replace(old, new), "utf-8")
                self.assertEqual(self.commit(request), UNAVAILABLE)
        # The same request, as an editor saves it.
        review.write_bytes(json.dumps(json.loads(original), indent=2).replace("\n", "\r\n").encode("utf-8-sig"))
        self.assertTrue(self.commit(request)["completed"])

    def test_expiry(self):
        with mock.patch.object(self.hermes.plugin, "REVIEW_SECS", 8):
            request = self.approved()
        until(lambda: time.time() >= request["expires_at"])
        self.assert_denied(request, "needs_human")

    def test_missing_or_wrong_credential(self):
        request = self.approved()
        deadbolt("ensure", "--agent", "other")
        for secret, code in (
            (None, "missing_admission_credential"),
            ("operator-secret", "missing_admission_credential"),
            ("dbw1-" + "0" * 64, "sidecar_rejected"),
            (self.issue("credential", "other").read_text(), "sidecar_rejected"),
        ):
            self.secrets[SECRET] = secret
            self.assert_denied(request, code)

    def test_kill(self):
        request = self.approved()
        deadbolt("kill", "--agent", "worker")
        self.assert_denied(request, "killed")

    def test_grant_survives_a_restart(self):
        request = self.approved()
        self.stop_serving()
        self.assertEqual(self.commit(request), UNAVAILABLE)
        self.assertTrue(self.prepare()["prepared"])
        self.serve()
        self.assertTrue(self.commit(request)["completed"])

    def test_concurrent_commits_write_once(self):
        request = self.approved()
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            outcomes = list(pool.map(self.commit, [request] * 8))
        self.assertEqual(
            sorted((o["admitted"], o["completed"]) for o in outcomes), [(False, False)] * 7 + [(True, True)]
        )

    def test_existing_files_and_symlinks_are_left_alone(self):
        outside = self.folder / "outside"
        outside.mkdir()
        self.target.write_text("mine")
        (self.workspace / "parent").symlink_to(outside)
        (self.workspace / "dangling").symlink_to(outside / "new")
        for path in ("notes/a.txt", "parent/new", "dangling", "missing/new"):
            with self.subTest(path=path):
                self.assert_spent_in_vain(self.approved(path=path))
        self.assertEqual(self.target.read_text(), "mine")
        self.assertEqual(list(outside.iterdir()), [])

    def test_workspace_is_resolved_and_bound(self):
        link = self.folder / "link"
        link.symlink_to(self.workspace)
        self.settings["workspace"] = str(link)
        request = self.approved()
        self.settings["workspace"] = str(self.folder)
        self.assertEqual(self.commit(request), UNAVAILABLE)
        self.settings["workspace"] = str(self.workspace)
        self.assertTrue(self.commit(request)["completed"])

    def test_bad_requests_and_settings(self):
        for path in ("", "/a", "a//b", "./a", "a/../b", "a/", "a\\b", "a\0", 1):
            self.assertEqual(self.prepare(path=path), NOT_PREPARED, path)
        for content in ("x" * 32768, "\ud800", None):
            self.assertEqual(self.prepare(content=content), NOT_PREPARED)
        for arguments in (None, {}, {"path": "a", "content": "b", "mode": "c"}):
            self.assertEqual(self.hermes.call("deadbolt_prepare_write", arguments), NOT_PREPARED)
        for change in ({"workspace": "."}, {"workspace": "/missing"}, {"run_id": "a b"}, {"sidecar_port": True}):
            with mock.patch.dict(self.settings, change):
                self.assertEqual(self.prepare(), NOT_PREPARED, change)
        for request_id in ("../a", "0" * 32, 1):
            self.assertEqual(self.commit({"request_id": request_id}), UNAVAILABLE)

    def test_review_file_must_be_private_and_regular(self):
        request = self.approved()
        review = Path(request["review_file"])
        review.parent.chmod(0o750)
        self.assertEqual((self.prepare(), self.commit(request)), (NOT_PREPARED, UNAVAILABLE))
        review.parent.chmod(0o700)
        review.symlink_to(review.rename(self.folder / "moved"))
        self.assertEqual(self.commit(request), UNAVAILABLE)
        review.unlink()
        os.mkfifo(review)
        self.assertEqual(self.commit(request), UNAVAILABLE)

    def test_doubtful_replies(self):
        class Sidecar(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.wfile.write(self.server.reply)

        request = self.prepare()
        with http.server.HTTPServer(("127.0.0.1", 0), Sidecar) as server:
            self.settings["sidecar_port"] = server.server_port

            def answer(status, body):
                server.reply = b"HTTP/1.0 %s\r\n\r\n%s" % (status, body)
                threading.Thread(target=server.handle_request).start()

            allow = b'{"decision":"allow"}'
            for status, body in ((b"201", allow), (b"200", allow + b" " * 32768)):
                answer(status, body)
                self.assert_denied(request, "sidecar_rejected")
            for status, body in (
                (b"200", b"allow"),
                (b"200", b'{"decision":"allow","code":"killed"}'),
                (b"200", b'{"decision":"deny","decision":"allow"}'),
                (b"200 OK\r\nContent-Length: 99", allow),
            ):
                answer(status, body)
                self.assertEqual(self.commit(request), UNAVAILABLE)


if __name__ == "__main__":
    unittest.main()
