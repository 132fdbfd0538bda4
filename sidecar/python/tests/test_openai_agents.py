"""The adapter inside the real SDK, driven by a scripted model."""

import asyncio
import json
import pathlib
import threading
import unittest
from unittest import mock

import agents
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from support import PATIENCE, GateCase, approve, deadbolt

import deadbolt_client as client
from deadbolt_openai_agents import DeadboltDenied, denial_code, protected_tool

agents.set_tracing_disabled(True)


class ScriptedModel(agents.Model):
    """Calls the agent's tool once, then answers with the tool's output."""

    def __init__(self, arguments):
        self.arguments = json.dumps(arguments)

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        if input[-1].get("type") == "function_call_output":
            text = ResponseOutputText(type="output_text", text=str(input[-1]["output"]), annotations=[])
            item = ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text])
        else:
            item = ResponseFunctionToolCall(
                type="function_call", call_id="c", name=tools[0].name, arguments=self.arguments
            )
        return agents.ModelResponse(output=[item], usage=agents.Usage(), response_id=None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


def agent_calling(tool, **arguments):
    return agents.Agent(name="scripted", tools=[tool], model=ScriptedModel(arguments))


def call(tool, **arguments):
    return asyncio.run(agents.Runner.run(agent_calling(tool, **arguments), "go", context="ctx")).final_output


class Adapter(GateCase):
    def setUp(self):
        super().setUp()
        self.sent = []

        def send(host: str, cents: int = 100) -> str:
            """Send money.

            Args:
                host: Where to.
            """
            self.sent.append((host, cents))
            return "sent"

        async def send_async(host: str, cents: int = 100) -> str:
            return send(host, cents)

        self.send, self.send_async = send, send_async

    def assert_denied(self, code, tool, **arguments):
        before = len(self.sent)
        with self.assertRaises(agents.UserError) as caught:
            call(tool, **arguments)
        self.assertEqual(denial_code(caught.exception), code)
        self.assertEqual(len(self.sent), before)

    def test_rules_see_the_arguments(self):
        def write(context: agents.RunContextWrapper, path: pathlib.PurePosixPath) -> str:
            return "written"

        tool = protected_tool(agent_id="worker", strict_mode=False)(write)
        deadbolt("policy", "worker", "--deny", "write(path=**/.env)")
        self.assertEqual(call(tool, path="a"), "written")
        with self.assertRaises(agents.UserError) as raised:
            call(tool, path=".env")
        self.assertEqual(denial_code(raised.exception), "purpose_exceeded")

    def test_allow_then_kill(self):
        tools = [protected_tool(agent_id="worker")(function) for function in (self.send, self.send_async)]
        self.assertEqual([call(tool, host="a") for tool in tools], ["sent", "sent"])
        deadbolt("kill", "--agent", "worker")
        for tool in tools:
            self.assert_denied("killed", tool, host="a")

    def test_outage_and_unknown_run(self):
        self.assert_denied("no_lease", protected_tool(agent_id="stranger")(self.send), host="a")
        self.stop_serving()
        self.assert_denied("store_unavailable", protected_tool(agent_id="worker")(self.send), host="a")

    def test_model_sees_the_same_tool(self):
        ours, plain = protected_tool(agent_id="worker")(self.send), agents.function_tool(self.send)
        for field in ("name", "description", "params_json_schema"):
            self.assertEqual(getattr(ours, field), getattr(plain, field))

    def test_context_is_passed(self):
        @protected_tool(agent_id="worker")
        def look(context: agents.RunContextWrapper[str], word: str) -> str:
            return context.context + word

        self.assertEqual(call(look, word="!"), "ctx!")

    def test_name_destination_and_cost(self):
        client.policy("worker", tools=["pay"], dest=["bank.test"], spend_cap=1.5)
        protect = protected_tool(
            agent_id="worker", name_override="pay", destination=lambda a: a["host"], cost_usd=lambda a: a["cents"] / 100
        )
        tool = protect(self.send)
        self.assert_denied("purpose_exceeded", tool, host="other.test")
        self.assertEqual(call(tool, host="bank.test"), "sent")
        self.assert_denied("spend_cap", tool, host="bank.test")
        with self.assertRaisesRegex(agents.UserError, "destination must be"):
            call(protected_tool(agent_id="worker", destination=lambda _: None)(self.send), host="a")
        self.assertEqual(self.sent, [("bank.test", 100)])

    def test_admission_comes_after_validation_and_approval(self):
        deadbolt("policy", "--agent", "worker", "--max-calls", 1)
        with self.assertRaises(agents.ModelBehaviorError):
            call(protected_tool(agent_id="worker")(self.send), host=[])
        agent = agent_calling(protected_tool(agent_id="worker", needs_approval=True)(self.send), host="a")
        waiting = asyncio.run(agents.Runner.run(agent, "go"))
        state = waiting.to_state()
        state.approve(waiting.interruptions[0])
        self.assertEqual(asyncio.run(agents.Runner.run(agent, state)).final_output, "sent")

    def test_exact_grant(self):
        for function in (self.send, self.send_async):
            action = client.prepare_action("worker", function.__name__, {"host": "a", "cents": 100})
            file = self.folder / "action.json"
            file.write_text(json.dumps(action))
            approve(file)
            grant = {"nonce": action["nonce"], "expires_at": action["expires_at"]}
            tool = protected_tool(agent_id="worker", action_grant=grant)(function)
            self.assert_denied("needs_human", tool, host="a", cents=101)
            self.assertEqual(call(tool, host="a"), "sent")
            self.assert_denied("needs_human", tool, host="a")

    def test_cancelled_call_does_not_run_on_a_late_allow(self):
        asked, cancelled = threading.Event(), threading.Event()

        def slow_admit(*_, **__):
            asked.set()
            cancelled.wait(PATIENCE)
            return {"decision": "allow"}

        async def cancel_while_admitting():
            tool = protected_tool(agent_id="worker")(self.send)
            context = agents.tool_context.ToolContext(None, tool_name="send", tool_call_id="c", tool_arguments="")
            task = asyncio.ensure_future(tool.on_invoke_tool(context, '{"host":"a"}'))
            self.assertTrue(await asyncio.to_thread(asked.wait, PATIENCE))
            task.cancel()
            await asyncio.wait([task])
            cancelled.set()

        with mock.patch.object(client, "admit", slow_admit):
            asyncio.run(cancel_while_admitting())  # also waits for the thread
        self.assertEqual(self.sent, [])

    def test_misuse_is_refused_at_once(self):
        def generator():
            yield

        for options in (
            {"agent_id": "a b"},
            {"destination": ""},
            {"action_grant": {"nonce": "n"}},
            {"failure_error_function": print},
        ):
            with self.subTest(options=options), self.assertRaises(ValueError):
                protected_tool(**{"agent_id": "worker", **options})
        for options, function in (
            ({}, generator),
            ({}, agents.function_tool(self.send)),
            ({"destination": self.send_async}, self.send),
            ({"action_grant": {"nonce": "n", "expires_at": 1}}, lambda *args: None),
        ):
            with self.subTest(options=options), self.assertRaises(TypeError):
                protected_tool(agent_id="worker", **options)(function)

    def test_error_text(self):
        self.assertEqual(str(DeadboltDenied("paused")), "deadbolt:paused")
        self.assertIsNone(denial_code(RuntimeError("deadbolt:paused")))


if __name__ == "__main__":
    unittest.main()
