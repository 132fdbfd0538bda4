"""What is particular to Python. The cases that all clients share are in acceptance/."""

import asyncio
import collections
import concurrent.futures
import decimal
import enum
import functools
import json
import os
import subprocess
import sys
import threading
import unittest
from unittest import mock

from support import PATIENCE, FolderCase, GateCase, approve, deadbolt, denial, until

import deadbolt_client as client

ALLOW = {"decision": "allow"}


class Control(GateCase):
    def test_operator_calls(self):
        self.assertEqual(client.policy("worker", tools=["read"], spend_cap=2, dest=None), {"ok": True})
        self.assertEqual(client.register_child("worker", "team/a:1", "task"), {"live": True})
        [child] = client.status("team/a:1")["agents"]
        self.assertEqual((child["parent_id"], child["swarm_task_id"]), ("worker", "task"))
        self.assertEqual(len(client.status()["agents"]), 2)
        self.assertEqual(client.admit("team/a:1", "write"), denial("purpose_exceeded"))
        self.assertEqual(client.spend("worker", 2), {"ok": True, "spend_usd": 2, "code": "spend_cap"})

    def test_ensure_with_activity_renewal(self):
        self.assertEqual(client.ensure("active", activity_renewal=True), {"ok": True})
        self.assertIsNone(client.status("active")["agents"][0]["supervision_root"])
        self.assertEqual(client.status("worker")["agents"][0]["supervision_root"], "worker")

    def test_unknown_options_are_errors(self):
        self.assertRaises(TypeError, client.ensure, "worker", activity=True)
        self.assertRaisesRegex(TypeError, "no option tool;", client.policy, "worker", tool=["read"])

    def test_a_denial_inside_a_run_names_its_rule(self):
        client.policy("worker", ask=["send"])
        with mock.patch.dict(os.environ, DEADBOLT_AGENT="worker"):
            self.assertEqual(client.admit("worker", "send", arguments={})["rule"], "send")

    def test_rules_see_the_arguments(self):
        self.assertEqual(client.policy("worker", deny=[f"write(path={os.getcwd()}/.env)"]), {"ok": True})
        for text in ("", "é" * 100_000, ["x"] * 100_000):
            self.assertEqual(client.admit("worker", "write", arguments={"text": text, "path": "a"}), ALLOW)
            outcome = client.dispatch("worker", "write", self.fail, arguments={"text": text, "path": ".env"})
            self.assertIn(" forbids ", outcome["decision"]["note"])
        self.assertIn("may forbid", client.admit("worker", "write", arguments={"path": object()})["note"])
        self.assertEqual(client.admit("worker", "read", arguments={"path": object()}), ALLOW)

    def test_admission_credential_hides_the_operator_token(self):
        os.environ["DEADBOLT_ADMISSION_TOKEN"] = self.issue("credential").read_text()
        self.assertEqual(client.admit("worker", "read"), ALLOW)
        self.assertEqual(client.ensure("other"), denial("forbidden"))
        self.assertEqual(client.status(), {"code": "forbidden"})

    def test_renewal(self):
        self.assertEqual(client.renew_supervised("worker", self.issue("supervisor").read_text()), {"ok": True})
        self.assertEqual(client.renew_supervised("worker", "wrong"), {"ok": False, "code": "unauthorized"})
        self.assertEqual(client.renew_supervised("worker", None), {"ok": False, "code": "store_unavailable"})

    def test_cost_must_be_an_amount(self):
        self.assertEqual(client.admit("worker", "read", cost_usd=decimal.Decimal("0.25")), ALLOW)
        for cost in (-1, float("nan"), float("inf"), 10**400, True, "1", []):
            with self.subTest(cost=cost):
                self.assertEqual(client.admit("worker", "read", cost_usd=cost), denial("bad_request"))

    def test_cause_is_logged_without_the_secret(self):
        os.environ["DEADBOLT_SOCK"] = "localhost:1"
        with self.assertLogs("deadbolt", "INFO") as logs:
            self.assertEqual(client.admit("worker", "read"), denial("store_unavailable"))
        self.assertIn("127.0.0.1:PORT", logs.output[0])
        self.assertNotIn("operator-secret", logs.output[0])

    def test_a_full_backlog_is_outlasted_as_macos_reports_it(self):
        transport = client._transport
        refusals, connect = [ConnectionRefusedError()] * 2, transport._connect_once

        def busy(*args):
            if refusals:
                raise refusals.pop()
            return connect(*args)

        transport._close_idle()
        refusing = mock.patch.multiple(transport, _connect_once=busy, BUSY_SECS=PATIENCE)
        with mock.patch("sys.platform", "darwin"), refusing:
            self.assertEqual(client.admit("worker", "read"), ALLOW)
        self.assertEqual(refusals, [])

    def test_default_address(self):
        del os.environ["DEADBOLT_SOCK"]
        self.assertEqual(client.sock_path(), str(self.folder / ".deadbolt/deadbolt.sock"))

    def test_command(self):
        def run(*args):
            command = [sys.executable, "-m", "deadbolt_client", *args]
            return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE).stdout)

        self.assertEqual(run("ensure", "--agent", "a"), {"ok": True})
        self.assertEqual(run("register-child", "--parent", "a", "--child", "b", "--swarm-task", "t"), {"live": True})
        self.assertEqual(run("status", "--agent", "b")["agents"][0]["swarm_task_id"], "t")
        client.policy("a", spend_cap=1)
        self.assertEqual(run("admit", "--agent", "b", "--tool", "read", "--cost", "2"), denial("spend_cap"))


class Dispatch(GateCase):
    def test_result_and_exception(self):
        self.assertEqual(client.dispatch("worker", "t", lambda: 7), {"executed": True, "decision": ALLOW, "result": 7})
        body = mock.Mock(side_effect=OSError("the body's own"))
        with self.assertRaisesRegex(OSError, "the body's own"):
            client.dispatch("worker", "t", body)
        body.assert_called_once_with()

    def test_unusable_body_uses_up_nothing(self):
        async def coroutine(*_):
            pass

        class Later:
            __call__ = coroutine

        deadbolt("policy", "--agent", "worker", "--max-calls", 1)
        for body in (None, coroutine, functools.partial(coroutine), Later()):
            with self.subTest(body=body), self.assertRaises(TypeError):
                client.dispatch("worker", "t", body)
        with self.assertRaisesRegex(TypeError, "awaitable"):
            client.dispatch("worker", "t", lambda: coroutine())

    def test_async(self):
        async def body():
            return 7

        self.assertEqual(asyncio.run(client.dispatch_async("worker", "t", body))["result"], 7)
        self.assertEqual(asyncio.run(client.dispatch_async("worker", "t", lambda: 8))["result"], 8)
        outcome = asyncio.run(client.dispatch_async("nobody", "t", self.fail))
        self.assertEqual(outcome, {"executed": False, "decision": denial("no_lease")})

    def test_threads_get_their_own_answers(self):
        client.policy("worker", tools=["read"])
        tools = ["read", "write"] * 200
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            allowed = list(pool.map(lambda tool: client.admit("worker", tool).get("code"), tools))
        self.assertEqual(allowed, [None, "purpose_exceeded"] * 200)

    def test_forks_get_their_own_answers(self):
        client.policy("worker", tools=["read"])  # leaves a connection to inherit

        def only(tool, want):
            return all(client.admit("worker", tool) == want for _ in range(100))

        children = []
        for _ in range(3):
            if (pid := os.fork()) == 0:
                try:
                    os._exit(0 if only("write", denial("purpose_exceeded")) else 1)
                finally:
                    os._exit(2)
            children.append(pid)
        self.assertTrue(only("read", ALLOW))
        self.assertEqual([os.waitpid(pid, 0)[1] for pid in children], [0, 0, 0])


class Waiting(FolderCase):
    def test_cancelled_wait_leaves_the_approval_unused(self):
        program = """
import asyncio, sys, deadbolt_client
async def main():
    waiting = asyncio.ensure_future(deadbolt_client.dispatch_async("worker", "send", lambda: print("late")))
    await asyncio.to_thread(sys.stdin.readline)
    waiting.cancel()
asyncio.run(main())  # also waits for the thread
print("cancelled", flush=True)
sys.stdin.readline()
deadbolt_client.dispatch("worker", "send", lambda: print("sent"))
"""
        command = ["deadbolt", "run", "--agent=worker", "--irreversible=send", "--approval-wait=80s", "--deadline=80s"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen([*command, "--", sys.executable, "-c", program], bufsize=1, **pipes) as run:
            until(lambda: "needs_human" in deadbolt("export", "--agent", "worker"))
            run.stdin.write("cancel\n")
            self.assertEqual(run.stdout.readline(), "cancelled\n")
            deadbolt("approve", "--agent", "worker", "--tool", "send")
            self.assertEqual(run.communicate("again\n")[0], "sent\n")


class Actions(GateCase):
    def approved(self, arguments):
        action = client.prepare_action("worker", "send", arguments, "mail.example.com")
        file = self.folder / "action.json"
        file.write_text(json.dumps(action))
        approve(file)
        return action

    def test_one_approval_serves_one_unchanged_call(self):
        action = self.approved({"to": ["é"]})
        self.assertRegex(action["nonce"], "^[0-9a-f]{64}$")
        self.assertEqual(client.admit_action({**action, "arguments": {"to": ["x"]}})["code"], "needs_human")
        self.assertEqual(client.dispatch_action(action, lambda arguments: arguments)["result"], {"to": ["é"]})
        self.assertEqual(client.admit_action(action)["code"], "needs_human")

    def test_body_gets_what_was_admitted(self):
        action = self.approved({"to": ["a"]})
        changed, request = threading.Event(), client.request

        async def race():
            pending = asyncio.ensure_future(client.dispatch_action_async(action, lambda arguments: arguments))
            await asyncio.sleep(0)
            action["arguments"]["to"].append("b")
            changed.set()
            return await pending

        with mock.patch.object(client, "request", lambda *args: changed.wait(PATIENCE) and request(*args)):
            self.assertEqual(asyncio.run(race())["result"], {"to": ["a"]})

    def test_values_that_json_would_change_are_refused(self):
        cycle = []
        cycle.append(cycle)
        level = enum.IntEnum("Level", "LOW").LOW
        for value in ((1,), {1}, b"x", {1: 2}, level, collections.OrderedDict(), float("nan"), 10**400, cycle):
            with self.subTest(value=type(value)):
                with self.assertRaises((TypeError, ValueError)):
                    client.prepare_action("worker", "send", {"value": value})
                action = {**client.prepare_action("worker", "send", {}), "arguments": {"value": value}}
                self.assertEqual(client.dispatch_action(action, self.fail)["decision"], denial("bad_request"))
        for ttl in (0, 86401, True, 1.0):
            with self.subTest(ttl=ttl), self.assertRaises(ValueError):
                client.prepare_action("worker", "send", {}, ttl_secs=ttl)


if __name__ == "__main__":
    unittest.main()
