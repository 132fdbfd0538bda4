import os
import select
import signal
import subprocess
import sys
import threading
import time
import unittest
from pathlib import Path
from unittest import mock

from support import PATIENCE, FolderCase, GateCase, deadbolt, denial, until

import deadbolt_client as client
from deadbolt_supervisor import HeartbeatLost, SupervisorHeartbeat, lease_stop_reason, run_owned

# Every process holds the FIFO "alive" open. They ignore TERM and leave the session.
HOSTILE = "exec 3>alive; trap '' TERM; (env -i setsid sleep 60 &); setsid sleep 60 & echo $PPID >keeper; "

linux_only = unittest.skipUnless(sys.platform == "linux", "only Linux can contain a daemon")


def snapshot(**changes):
    run = {"agent_id": "worker", "state": "active", "expires_at": 2**40, "hard_deadline_at": None, "clips": []}
    return {"agents": [{**run, **changes}]}


def result(executed, reason, returncode=None):
    return {"executed": executed, "reason": reason, "returncode": returncode}


class Trees(FolderCase):
    def setUp(self):
        super().setUp()
        os.mkfifo(self.folder / "alive")
        self.alive = os.open(self.folder / "alive", os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, self.alive)

    def own(self, script, **options):
        defaults = {"admit": lambda *_: {"decision": "allow"}, "status": lambda _: snapshot(), "cwd": self.folder}
        return run_owned("worker", "build", ["/bin/sh", "-c", script], **{**defaults, "poll_secs": 0.01, **options})

    def keeper(self):
        file = self.folder / "keeper"
        return int(file.read_text() or 0) if file.exists() else 0

    def once_running(self, act):
        """Return a status callback that acts once the tree is up."""
        acted = []

        def status(_):
            if self.keeper() and not acted:
                acted.append(act())
            return acted[0] if acted and acted[0] else snapshot()

        return status

    def assert_gone(self, within=0):
        self.assertTrue(self.keeper(), "the tree never started")
        self.assertTrue(select.select([self.alive], [], [], within)[0], "a process is left")


@linux_only
class Stopping(Trees):
    def test_completion_stops_leftovers(self):
        self.assertEqual(self.own(HOSTILE + "exit 3"), result(True, "completed", 3))
        self.assert_gone()

    def test_one_failed_poll_stops(self):
        outcome = self.own(HOSTILE + "wait", status=self.once_running(lambda: {"code": "store_unavailable"}))
        self.assertEqual(outcome, result(True, "status_unavailable"))
        self.assert_gone()

    def test_an_ancestor_stops_it_too(self):
        def family(agent_id):
            if agent_id == "top":
                return snapshot(agent_id="top", **(change if self.keeper() else {}))
            return snapshot(agent_id=agent_id, parent_id={"worker": "middle", "middle": "top"}[agent_id])

        for reason, change in (
            ("paused", {"state": "paused"}),
            ("clipped", {"clips": ["build"]}),
            ("status_unavailable", {"parent_id": "top"}),
        ):
            with self.subTest(change=change):
                (self.folder / "keeper").unlink(missing_ok=True)
                self.assertEqual(self.own(HOSTILE + "wait", status=family, max_secs=20), result(True, reason))
                self.assert_gone()

    def test_time_limit_holds_while_status_is_stuck(self):
        def stuck():
            self.assert_gone(within=PATIENCE)

        script = HOSTILE + "wait"
        outcome = self.own(script, max_secs=2, status=self.once_running(stuck))
        self.assertEqual(outcome, result(True, "executor_timeout"))

    def test_interrupt_stops(self):
        with self.assertRaises(KeyboardInterrupt):
            self.own(HOSTILE + "wait", status=self.once_running(mock.Mock(side_effect=KeyboardInterrupt)))
        self.assert_gone()

    def holder(self):
        return int(Path(f"/proc/{self.keeper()}/stat").read_text().rpartition(")")[2].split()[1])

    def test_lost_keeper(self):
        outcome = self.own(HOSTILE + "wait", status=self.once_running(lambda: os.kill(self.keeper(), signal.SIGKILL)))
        self.assertEqual(outcome, result(True, "killed"))
        self.assert_gone()

    def test_lost_holder(self):
        with self.assertRaisesRegex(RuntimeError, "was lost"):
            self.own(HOSTILE + "wait", status=self.once_running(lambda: os.kill(self.holder(), signal.SIGKILL)))
        self.assert_gone(within=PATIENCE)

    def test_frozen_helpers(self):
        def freeze():
            for pid in (self.holder(), self.keeper()):
                os.kill(pid, signal.SIGSTOP)
            return snapshot(state="killed")

        self.assertEqual(self.own(HOSTILE + "wait", status=self.once_running(freeze)), result(True, "killed"))
        self.assert_gone()

    def test_python_dies_while_its_fork_lives(self):
        program = f"""
import os, sys, deadbolt_supervisor
def status(_):
    if os.path.exists("keeper") and os.path.getsize("keeper"):
        if os.fork():
            os.kill(os.getpid(), 9)
        sys.stdin.read()
        os._exit(0)
    return {snapshot()!r}
deadbolt_supervisor.run_owned("worker", "build", ["/bin/sh", "-c", {HOSTILE + "wait"!r}],
    admit=lambda *_: {{"decision": "allow"}}, status=status)
"""
        with subprocess.Popen([sys.executable, "-c", program], cwd=self.folder, stdin=subprocess.PIPE) as python:
            self.assertEqual(python.wait(PATIENCE), -signal.SIGKILL)
            self.assert_gone(within=PATIENCE)


class Starting(Trees):
    def test_command_gets_only_what_it_is_given(self):
        os.environ["DEADBOLT_TOKEN"] = "secret"
        with open(self.folder / "out", "wb") as out:
            script = 'cat; printf %s "$ONLY$HOME$DEADBOLT_TOKEN"; printf ! >&2; kill -TERM $$'
            outcome = self.own(script, child_env={"ONLY": "é\udcff"}, stdout=out, stderr=subprocess.STDOUT)
        self.assertEqual(outcome, result(True, "completed", -signal.SIGTERM))
        self.assertEqual((self.folder / "out").read_bytes(), b"\xc3\xa9\xff!")

    def test_each_check_before_the_start_can_refuse(self):
        for passed in range(3):
            with self.subTest(passed=passed):
                admit = mock.Mock(return_value={"decision": "allow"})
                status = mock.Mock(side_effect=[snapshot()] * passed + [snapshot(state="paused")])
                self.assertEqual(self.own(": >ran", admit=admit, status=status), result(False, "paused"))
                self.assertEqual(admit.call_count, min(passed, 1))
        for admit in (lambda *_: denial("store_unavailable"), lambda *_: True, mock.Mock(side_effect=OSError)):
            want = {**result(False, "admission_denied"), "decision": denial("store_unavailable")}
            self.assertEqual(self.own(": >ran", admit=admit), want)
        self.assertFalse((self.folder / "ran").exists())

    def test_missing_binary(self):
        admit = mock.Mock()
        os.environ["PATH"] = str(self.folder)
        with self.assertRaisesRegex(RuntimeError, "PATH or set DEADBOLT_BIN"):
            self.own(": >ran", admit=admit)
        admit.assert_not_called()

    def test_another_program_in_its_place(self):
        os.environ["DEADBOLT_BIN"] = "false"
        with self.assertRaisesRegex(RuntimeError, "no contain command"):
            self.own(": >ran")

    def test_command_cannot_start(self):
        with self.assertRaisesRegex(RuntimeError, "working directory"):
            self.own(":", cwd=self.folder / "missing")
        with self.assertRaisesRegex(RuntimeError, "not found"):
            run_owned("worker", "t", ["/missing"], admit=lambda *_: {"decision": "allow"}, status=lambda _: snapshot())

    def test_bad_arguments(self):
        for argv in ([], ["sh"], "/bin/sh", ["/bin/sh", "a\0b"]):
            with self.subTest(argv=argv), self.assertRaises(ValueError):
                run_owned("worker", "t", argv, admit=self.fail, status=self.fail)
        for options in (
            {"child_env": {"DEADBOLT_TOKEN": "x"}},
            {"child_env": {"A=B": "x"}},
            {"stdout": subprocess.PIPE},
            {"poll_secs": 0},
            {"grace_secs": -1},
            {"max_secs": float("inf")},
        ):
            with self.subTest(options=options), self.assertRaises(ValueError):
                self.own(":", **options)
        self.addCleanup(signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, signal.SIG_IGN))
        with self.assertRaisesRegex(ValueError, "SIGCHLD"):
            self.own(":")


@linux_only
class UnderTheGate(Trees, GateCase):
    def test_kill_stops_the_tree_and_refuses_the_next(self):
        def status(agent):
            if self.keeper():
                deadbolt("kill", "--agent", agent)
            return client.status(agent)

        self.assertEqual(self.own(HOSTILE + "wait", admit=client.admit, status=status), result(True, "killed"))
        self.assert_gone()
        self.assertEqual(self.own(":", admit=client.admit, status=client.status), result(False, "killed"))


class StopReason(unittest.TestCase):
    def test_table(self):
        for given, want in (
            (snapshot(), None),
            (snapshot(state="killed", expires_at=0), "killed"),
            (snapshot(hard_deadline_at=100, expires_at=100), "deadline_exceeded"),
            (snapshot(state="paused", expires_at=100), "lease_expired"),
            (snapshot(state="expired"), "status_unavailable"),
            (snapshot(state="paused", clips=["build"]), "paused"),
            (snapshot(clips=["build"]), "clipped"),
            (snapshot(clips=["bu*"]), "clipped"),
            (snapshot(clips=["bu", "test*"]), None),
            (snapshot(agent_id="other"), "status_unavailable"),
            (snapshot(state=[]), "status_unavailable"),
            (snapshot(expires_at=True), "status_unavailable"),
            (snapshot(clips=[1]), "status_unavailable"),
            ({"agents": snapshot()["agents"] * 2}, "status_unavailable"),
            (None, "status_unavailable"),
        ):
            with self.subTest(given=given):
                self.assertEqual(lease_stop_reason(given, "worker", "build", now=100), want)


class Heartbeat(unittest.TestCase):
    def beat(self, renew, should_continue=lambda: True):
        return SupervisorHeartbeat("worker", "s", should_continue=should_continue, interval_secs=0.001, renew=renew)

    def test_renews_until_closed_and_is_single_use(self):
        renew = mock.Mock(return_value={"ok": True})
        with self.beat(renew) as heartbeat:
            renew.assert_called_with("worker", "s")
            until(lambda: renew.call_count > 3)
            heartbeat.check()
        self.assertNotIn("deadbolt-heartbeat", [thread.name for thread in threading.enumerate()])
        with self.assertRaisesRegex(HeartbeatLost, "once"):
            heartbeat.__enter__()

    def test_check_fails_outside_the_block(self):
        heartbeat = self.beat(lambda *_: {"ok": True})
        self.assertRaises(HeartbeatLost, heartbeat.check)
        with heartbeat:
            self.assertRaises(HeartbeatLost, heartbeat.__enter__)
            heartbeat.check()
        self.assertRaises(HeartbeatLost, heartbeat.check)

    def test_needs_a_secret_and_a_check(self):
        self.assertRaises(ValueError, SupervisorHeartbeat, "worker", "", should_continue=lambda: True)
        self.assertRaises(ValueError, SupervisorHeartbeat, "worker", "s", should_continue=None)

    def test_entry_needs_an_exact_yes(self):
        for reply in ({"ok": 1}, {"ok": True, "code": "ok"}, None, OSError()):
            with self.subTest(reply=reply), self.assertRaises(HeartbeatLost), self.beat(mock.Mock(side_effect=[reply])):
                self.fail("entered")
        renew = mock.Mock()
        with self.assertRaises(HeartbeatLost), self.beat(renew, should_continue=lambda: 1):
            self.fail("entered")
        renew.assert_not_called()

    def test_first_failure_is_final(self):
        renew = mock.Mock(side_effect=[{"ok": True}, {"ok": False, "code": "killed"}, {"ok": True}])
        with self.assertRaisesRegex(HeartbeatLost, "killed"), self.beat(renew):
            until(lambda: renew.call_count > 1)
            time.sleep(0.02)
        self.assertEqual(renew.call_count, 2)


class HeartbeatCommand(GateCase):
    def command(self, file, max_secs):
        program = "import deadbolt_supervisor; deadbolt_supervisor.heartbeat_cli()"
        flags = f"--agent worker --credential-file {file} --max-secs {max_secs} --interval-secs 0.02".split()
        return subprocess.run([sys.executable, "-c", program, *flags], capture_output=True, text=True, timeout=PATIENCE)

    def test_limit_loss_and_open_file(self):
        file = self.issue("supervisor")
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes() + b"\r\n")
        done = self.command(file, 0.1)
        self.assertEqual((done.returncode, done.stdout), (0, "supervisor heartbeat active for worker\n"))
        self.assertIn("supervisor_renew", deadbolt("export", "--agent", "worker"))
        deadbolt("kill", "--agent", "worker")
        lost = self.command(file, 600)
        self.assertEqual((lost.returncode, lost.stdout), (1, ""))
        self.assertIn("killed", lost.stderr)
        file.chmod(0o640)
        self.assertIn("chmod 600", self.command(file, 1).stderr)
        file.unlink()
        missing = self.command(file, 1)
        self.assertEqual(missing.returncode, 1)
        self.assertIn("No such file", missing.stderr)


if __name__ == "__main__":
    unittest.main()
