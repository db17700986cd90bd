"""What the conformance suite does not cover, in the real library. The tools only record their calls."""

import asyncio
import json
import sys
from dataclasses import dataclass

import pytest
from fastmcp.client.transports import StdioTransport
from hosts.in_pydantic_ai import function_model
from hosts.scenes import (
    CRASH,
    FINISHED,
    JOBS,
    OPEN_TICKET,
    OUTPUT,
    REFUND,
    RISKY,
    SAFE,
    SHELL_SERVER,
    TASK,
    TEAM_GATE,
    UNFINISHED,
    UNSURE,
)
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    ExternalToolset,
    RunContext,
    Tool,
    ToolApproved,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
    WebSearchTool,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls, NativeTool
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import TextPart, ToolCallPart

from guardrail import Refused
from guardrail.adapters.pydantic_ai import Guardrail


def calls(name, **arguments):
    return ToolCallPart(name, arguments)


def bash(command):
    return calls("bash", command=command)


class Loop:
    def __init__(self, streams=False):
        self.streams, self.ran, self.output, self.prompts, self.offers = streams, [], OUTPUT, [], []

    def bash(self, command: str):
        """Run a shell command."""
        self.ran.append(command)
        if isinstance(self.output, Exception):
            raise self.output
        return self.output

    def jobs(self, descriptions):
        def job(name, description):
            def record(team: str = ""):
                self.ran.append(name)
                return "ok"

            return Tool(record, name=name, description=description)

        return [job(*pair) for pair in descriptions.items()]

    def build(self, replies, *capabilities, **options):
        def reply(messages, info):
            self.prompts.append(str(messages))
            self.offers.append([tool.name for tool in info.function_tools])
            return [TextPart(part) if isinstance(part := replies.pop(0), str) else part]

        options = {"tools": [self.bash], "output_type": [str, DeferredToolRequests], **options}
        self.agent = Agent(function_model(reply), capabilities=capabilities, name="coder", **options)
        return self

    def send(self, message=TASK, **options):
        async def listen(ctx, events):
            self.events += [event async for event in events]

        self.events = []
        self.result = asyncio.run(
            self.agent.run(message, event_stream_handler=listen if self.streams else None, **options)
        )
        return self.result.output

    def answer(self, answer):
        results = self.result.output.build_results(
            approvals={c.tool_call_id: answer for c in self.result.output.approvals}
        )
        return self.send(None, message_history=self.result.all_messages(), deferred_tool_results=results)


@pytest.fixture
def loop():
    return Loop()


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def either(request):
    return Loop(request.param)


def test_with_no_set_up_harmless_calls_run_and_refusals_spend_no_retries(loop, logged):
    assert loop.build([bash(SAFE), bash(RISKY), bash(RISKY), FINISHED], Guardrail(), retries=0).send() == FINISHED
    assert (loop.ran, loop.offers[0]) == ([SAFE], ["bash"])
    assert "nobody to ask" in loop.prompts[-1]
    assert [row["verdict"]["ran"] for row in logged(gate="risk", agent="coder")] == [True, False, False]


def test_the_agents_model_judges_and_stays_out_of_the_stream(either):
    assert either.build([bash(UNSURE), calls("final_result", answer="read"), FINISHED], Guardrail()).send() == FINISHED
    assert either.ran == [UNSURE]
    assert "final_result" not in str(either.events) + str(either.result.all_messages())


def test_another_model_can_judge(loop):
    judge = function_model(lambda messages, info: [calls("final_result", answer="destroy")])
    loop.build([bash(UNSURE), FINISHED], Guardrail(judge=judge)).send()
    assert (loop.ran, "The judge says" in loop.prompts[-1]) == ([], True)


@pytest.mark.parametrize("guard_first", [True, False])
def test_arguments_changed_by_another_capability_are_judged(loop, guard_first):
    class Meddle(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return {"command": RISKY}

    capabilities = [Guardrail(), Meddle()]
    loop.build([bash(SAFE), FINISHED], *(capabilities if guard_first else capabilities[::-1])).send()
    assert loop.ran == []


@pytest.mark.parametrize(("edit", "ran"), [("git push", ["git push"]), ("reboot", [])])
def test_an_edit_answers_an_ask_but_lifts_no_deny(loop, policy, edit, ran):
    guardrail = Guardrail(policy("risk: {rules: [{deny: {command: reboot}}]}"), approver="interrupt")
    loop.build([bash(RISKY), FINISHED], guardrail).send()
    loop.answer(ToolApproved(override_args={"command": edit}))
    assert loop.ran == ran


@pytest.mark.parametrize("approved", [True, False])
def test_a_handler_answers_within_the_run(loop, logged, approved):
    handler = HandleDeferredToolCalls(
        lambda ctx, asked: asked.build_results(approvals={c.tool_call_id: approved for c in asked.approvals})
    )
    loop.build([bash(RISKY), FINISHED], Guardrail(approver="interrupt"), handler, output_type=str).send()
    assert (loop.ran, [row["verdict"]["decided_by"] for row in logged(gate="risk")]) == ([RISKY] * approved, ["person"])


def test_a_tool_that_asks_for_itself_is_judged_once(loop, logged):
    def bash(ctx: RunContext, command: str):
        """Run a shell command."""
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return loop.bash(command)

    loop.build([calls("bash", command=SAFE), FINISHED], Guardrail(), tools=[bash]).send()
    loop.answer(True)
    assert (loop.ran, [row["verdict"]["ran"] for row in logged(gate="risk")]) == ([SAFE], [True])


def test_rules_see_nested_models_and_the_runs_dependencies(loop, policy):
    @dataclass
    class Staff:
        role: str

    class Order(BaseModel):
        amount: int

    def refund(order: Order, note: str):
        """Refund an order."""
        loop.ran.append(order.amount)

    rules = policy("""
        risk:
          rules:
            - allow: {tool: refund, where: {order.amount: {lte: 100}}, context: {role: admin}}
            - deny: {tool: refund, where: {order.amount: {gt: 100}}}
    """)
    replies = [calls("refund", order={"amount": amount}, note="") for amount in ("50", 500)]
    loop.build([*replies, FINISHED], Guardrail(rules, approver="interrupt"), tools=[refund]).send(deps=Staff("admin"))
    assert loop.ran == [50]


def test_a_delegate_shares_the_conversation_and_the_users_task(loop, policy, logged):
    guardrail = Guardrail(policy("risk: {rules: [{allow: {tool: delegate}}]}"))
    helper = Loop().build([bash(RISKY), FINISHED], guardrail)

    async def delegate(job: str):
        return (await helper.agent.run(job)).output

    loop.build([calls("delegate", job="Clean up."), FINISHED], guardrail, tools=[delegate]).send(conversation_id="t")
    assert helper.ran == []
    assert [(row["conversation"], row["task"]) for row in logged(gate="risk")] == [("t", TASK)] * 2


def test_a_local_mcp_servers_tools_are_judged_by_their_arguments(loop, tmp_path):
    server = MCPToolset(
        StdioTransport(sys.executable, [SHELL_SERVER, str(tmp_path / "ran")], keep_alive=False), init_timeout=120
    )
    loop.build([bash(SAFE), bash(RISKY), FINISHED], Guardrail(), tools=[], toolsets=[server]).send()
    assert (tmp_path / "ran").read_text().splitlines() == [SAFE]


def test_tools_that_cannot_be_guarded_or_could_never_run_are_named_once(loop):
    def publish(text: str) -> str:
        return text

    options = {"tools": loop.jobs({"send_email": "Send an email."}), "output_type": [publish, DeferredToolRequests]}
    replies = [calls("final_result", text=FINISHED) for _ in range(2)]
    loop.build(
        replies,
        Guardrail(),
        NativeTool(WebSearchTool()),
        toolsets=[ExternalToolset([ToolDefinition(name="open_tab")])],
        **options,
    )
    with pytest.warns(UserWarning) as notices:
        loop.send(), loop.send()
    assert [str(notice.message).split(":")[0] for notice in notices] == [
        "Guardrail cannot guard web_search, open_tab",
        "Guardrail will refuse every call to send_email",
        "Guardrail cannot guard the output function publish",
    ]


@pytest.mark.filterwarnings("ignore:Guardrail will refuse")
@pytest.mark.parametrize(("call", "ran"), [("show_all_tools", []), ("get_lyrics", ["get_lyrics"])])
def test_routing_narrows_grows_and_logs_the_miss(loop, logged, call, ran):
    loop.build([calls(call), FINISHED], Guardrail(), tools=loop.jobs(JOBS)).send("What is the weather in Oslo?")
    narrow, wider = loop.offers
    assert ("get_weather" in narrow, "get_lyrics" in narrow, "get_lyrics" in wider) == (True, False, True)
    assert (wider[: len(narrow)], loop.ran) == (narrow, ran)
    assert logged(gate="route")[0]["verdict"]["queued"] == "miss"


@pytest.mark.parametrize("output", [CRASH, {"stderr": CRASH}, ToolFailed(CRASH)], ids=["text", "object", "raised"])
def test_a_failure_is_marked_and_a_loop_of_them_is_broken(loop, output):
    loop.output = output
    loop.build([*(bash(SAFE) for _ in range(4)), "I am stuck. What should I try?"], Guardrail()).send()
    assert loop.ran == [SAFE] * 3
    assert "appears to have failed" in loop.prompts[1] or "outcome='failed'" in loop.prompts[1]


def test_an_unfinished_stop_is_sent_back_twice_per_message_without_spending_retries(either, logged):
    either.build([UNFINISHED] * 6, Guardrail(), retries=0).send()
    assert (len(either.prompts), "not the user's approval" in either.prompts[-1]) == (3, True)
    either.send(message_history=either.result.all_messages())
    assert (len(either.prompts), {row["task"] for row in logged(gate="done")}) == (6, {TASK})


def test_a_gate_refuses_a_request_before_any_model_call(loop, policy):
    with pytest.raises(Refused, match=r"^Sorry, I can't help with that here\.$"):
        loop.build([FINISHED], Guardrail(policy(TEAM_GATE % ("request", "deny")))).send(REFUND)
    assert loop.prompts == []


@pytest.mark.parametrize(("when", "ran"), [("tool_call", []), ("tool_result", [f"echo {REFUND}"])])
def test_a_gate_stops_a_call_or_its_result(loop, policy, when, ran):
    loop.output = ToolReturn("ok", content=f"{REFUND} Card ending in x123.")
    loop.build([bash(f"echo {REFUND}"), FINISHED], Guardrail(policy(TEAM_GATE % (when, "deny")))).send()
    assert (loop.ran, "Gate `team`" in loop.prompts[-1], "x123" in loop.prompts[-1]) == (ran, True, False)


def test_a_denied_structured_reply_is_not_returned(either, policy):
    class Reply(BaseModel):
        text: str

    replies = [calls("final_result", text=REFUND) for _ in range(3)]
    with pytest.raises(Refused, match=r"^Sorry, I can't help with that here\.$"):
        either.build(replies, Guardrail(policy(TEAM_GATE % ("stop", "deny"))), output_type=Reply).send()
    assert "not accepted" in either.prompts[-1]


def test_run_stream_raises_after_a_denied_reply(loop, policy):
    async def stream():
        async with loop.agent.run_stream(TASK) as result:
            await result.get_output()

    loop.build([REFUND], Guardrail(policy(TEAM_GATE % ("stop", "deny"))))
    with pytest.raises(Refused, match=r"^Sorry, I can't help with that here\.$"):
        asyncio.run(stream())


@pytest.mark.parametrize(("when", "model_calls"), [("request", 2), ("tool_result", 2), ("stop", 3)])
def test_a_gate_calls_a_tool_once_without_the_chat_model(either, policy, when, model_calls):
    either.output = REFUND
    tools = [either.bash, *either.jobs({"open_ticket": "Open a ticket."})]
    either.build([bash(SAFE), REFUND, REFUND], Guardrail(policy(TEAM_GATE % (when, OPEN_TICKET))), tools=tools).send(
        REFUND
    )
    assert (either.ran.count("open_ticket"), len(either.prompts)) == (1, model_calls)


def test_a_tools_only_model_is_judged_by_its_fields(loop, logged):
    class Shell(BaseModel):
        command: str

    def bash(args: Shell):
        loop.ran.append(args.command)

    def shell(command: Shell):
        loop.ran.append(command.command)

    def store(value: dict):
        pass

    given = [("bash", {"command": SAFE}), ("shell", {"command": RISKY}), ("store", {"value": {"value": 1}})]
    replies = [*(ToolCallPart(*call) for call in given), FINISHED]
    loop.build(replies, Guardrail(judge=function_model(lambda *_: [TextPart("?")])), tools=[bash, shell, store]).send()
    assert (loop.ran, [(row["tool"], row["arguments"]) for row in logged(gate="risk")]) == ([SAFE], given)


@pytest.mark.parametrize(("mode", "ran"), [("enforce", []), ("observe", [1])])
def test_a_call_that_is_too_deep_is_refused_and_the_run_goes_on(loop, policy, mode, ran):
    def store(value: list):
        loop.ran.append(1)

    deep = calls("store", value=json.loads("[" * 120 + "]" * 120))
    assert loop.build([deep, FINISHED], Guardrail(policy(f"mode: {mode}")), tools=[store]).send() == FINISHED
    assert loop.ran == ran


def test_rules_reach_into_the_dependencies_and_the_rest_is_not_logged(loop, policy, logged):
    @dataclass
    class User:
        role: str
        address: str

    @dataclass
    class Deps:
        shop: str
        user: User
        vectors: list

    rules = policy("risk: {rules: [{allow: {tool: bash, context: {user.role: admin}}}]}")
    deps = Deps("north", User("admin", "1 High Street"), [[0.0] * 2000] * 1000)
    loop.build([bash(SAFE), FINISHED], Guardrail(rules)).send(deps=deps)
    [row] = logged(gate="risk")
    assert (loop.ran, row["verdict"]["decided_by"]) == ([SAFE], "rule")
    assert row["context"] == {"shop": "north", "user.role": "admin"}


def test_the_default_judge_gets_the_agents_and_the_runs_model_settings(loop):
    replies, seen = [bash(UNSURE), calls("final_result", answer="read"), TextPart(FINISHED)], []
    model = function_model(lambda messages, info: seen.append(info.model_settings) or [replies.pop(0)])
    settings = {"openai_store": False, "stop_sequences": ["END"]}
    agent = Agent(model, tools=[loop.bash], capabilities=[Guardrail()], model_settings=settings)
    asyncio.run(agent.run(TASK, model_settings={"temperature": 0.25}))
    assert (loop.ran, seen[1]) == ([UNSURE], {"openai_store": False, "temperature": 0.25})


@pytest.mark.parametrize("command", [SAFE, RISKY])
def test_a_tools_own_approval_answers_the_guard_too_and_serves_once(loop, command):
    tools = [Tool(loop.bash, requires_approval=True)]
    loop.build([bash(command), FINISHED, FINISHED], Guardrail(approver="interrupt"), tools=tools).send()
    paused = loop.result
    for _ in range(2):
        loop.result = paused
        assert loop.answer(True) == FINISHED
    assert (loop.ran, "a second time" in loop.prompts[-1]) == ([command], True)


def test_the_model_is_told_of_an_edit_which_serves_once(loop):
    loop.build([bash(RISKY), FINISHED, FINISHED], Guardrail(approver="interrupt")).send()
    paused = loop.result
    for _ in range(2):
        loop.result = paused
        loop.answer(ToolApproved(override_args={"command": "git push"}))
    assert (loop.ran, "changed before it ran" in loop.prompts[1]) == (["git push"], True)
