"""What the conformance suite does not cover, in the real SDK. The tools only record their calls."""

import asyncio
import json
import sys
import uuid
from dataclasses import dataclass

import pytest
from agents import (
    Agent,
    AgentHooks,
    ApplyPatchTool,
    CustomTool,
    Handoff,
    LocalShellTool,
    ModelProvider,
    ModelSettings,
    RunConfig,
    Runner,
    RunState,
    ShellTool,
    SQLiteSession,
    ToolExecutionConfig,
    WebSearchTool,
    function_tool,
    handoff,
    set_tracing_disabled,
)
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call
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
from openai.types.responses import ResponseApplyPatchToolCall, ResponseCustomToolCall, ResponseFunctionShellToolCall
from openai.types.responses.response_output_item import LocalShellCall
from pydantic import BaseModel

from guardrail import Guard, GuardrailError, Refused
from guardrail.adapters.openai_agents import guard_agent

set_tracing_disabled(True)


def calls(name, **arguments):
    return [function_call(name, arguments, call_id=uuid.uuid4().hex)]


def bash(command):
    return calls("bash", command=command)


class Loop:
    def __init__(self, streams=False):
        self.streams, self.ran, self.output = streams, [], OUTPUT

    def tool(self, **options):
        def bash(command: str):
            """Run a shell command."""
            self.ran.append(command)
            return self.output

        return function_tool(bash, **options)

    def jobs(self, descriptions):
        def job(name, description):
            return function_tool(lambda: self.ran.append(name), name_override=name, description_override=description)

        return [job(*pair) for pair in descriptions.items()]

    def agent(self, *replies, name="coder", **options):
        steps = [[assistant_message(r, item_id=uuid.uuid4().hex)] if isinstance(r, str) else r for r in replies]
        return Agent(name, **{"model": ScriptedModel(steps), "tools": [self.tool()], **options})

    async def arun(self, agent, given=TASK, **options):
        if not self.streams:
            return await Runner.run(agent, given, **options)
        result = Runner.run_streamed(agent, given, **options)
        self.events = [event async for event in result.stream_events()]
        return result

    async def aresume(self, agent, result, approved, **options):
        state = await RunState.from_string(agent, result.to_state().to_string())
        for item in state.get_interruptions():
            (state.approve if approved else state.reject)(item)
        return await self.arun(agent, state, **options)

    def run(self, *arguments, **options):
        return asyncio.run(self.arun(*arguments, **options))

    def resume(self, *arguments, **options):
        return asyncio.run(self.aresume(*arguments, **options))


@pytest.fixture
def loop():
    return Loop()


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def either(request):
    return Loop(request.param)


def told(agent):
    return str(agent.model.last_call.input)


def test_with_no_set_up_risky_and_malformed_calls_are_refused(loop, logged):
    broken = [function_call("bash", '{"command": "ls', call_id="cut")]
    agent = guard_agent(loop.agent(bash(SAFE), bash(RISKY), broken, FINISHED))
    assert loop.run(agent).final_output == FINISHED
    assert loop.ran == [SAFE]
    assert "nobody to ask" in told(agent)
    assert "Malformed risk step" in told(agent)
    assert [(row["agent"], row["task"], row["verdict"]["ran"]) for row in logged(gate="risk")] == [
        ("coder", TASK, True),
        ("coder", TASK, False),
    ]


def test_the_agents_model_judges_and_stays_out_of_the_stream(either):
    agent = guard_agent(either.agent(bash(UNSURE), '{"answer": "read"}', FINISHED))
    result = either.run(agent)
    assert (either.ran, result.final_output) == ([UNSURE], FINISHED)
    assert '"answer"' not in str(result.to_input_list()) + str(
        [getattr(e, "data", "") for e in vars(either).get("events", ())]
    )


def test_a_named_model_judges_through_the_runs_own_provider(loop):
    scripted = loop.agent(bash(UNSURE), '{"answer": "destroy"}', FINISHED).model

    class Provider(ModelProvider):
        def get_model(self, name):
            return scripted

    loop.run(guard_agent(loop.agent(model="house-model")), run_config=RunConfig(model_provider=Provider()))
    assert loop.ran == []
    assert "The judge says" in str(scripted.last_call.input)


def picked_late(agent):
    async def pick(ctx, arguments):
        return agent

    return Handoff("transfer_to_helper", "Hand over.", {}, pick, "helper")


@pytest.mark.parametrize("link", [lambda agent: agent, handoff, picked_late])
def test_a_handoff_is_guarded_in_the_same_conversation(loop, logged, link):
    helper = loop.agent(bash(RISKY), FINISHED, name="helper")
    first = loop.agent(bash(SAFE), calls("transfer_to_helper"), handoffs=[link(helper)])
    helper.handoffs.append(first)
    loop.run(guard_agent(first))
    assert loop.ran == [SAFE]
    before, after = logged(gate="risk")
    assert (after["agent"], after["conversation"]) == ("helper", before["conversation"])


@pytest.mark.parametrize("approved", [True, False])
def test_an_agent_as_a_tool_pauses_the_outer_run(either, policy, logged, approved):
    helper = either.agent(bash(RISKY), *([] if approved else [bash(RISKY)]), FINISHED, name="helper")
    outer = either.agent(
        calls("delegate", input="Clean up."), FINISHED, tools=[helper.as_tool("delegate", "Delegate.")]
    )
    guard_agent(outer, policy("risk: {rules: [{allow: {tool: delegate}}]}"), approver="interrupt")
    result = either.resume(outer, either.run(outer), approved)
    assert (either.ran, result.final_output) == ([RISKY] * approved, FINISHED)
    rows = logged(gate="risk")
    assert [row["verdict"]["decided_by"] for row in rows] == ["rule", "person"] + ["person"] * (not approved)
    assert {(row["conversation"], row["task"]) for row in rows} == {(rows[0]["conversation"], TASK)}


def test_a_local_mcp_servers_tools_are_judged_by_their_arguments(loop, tmp_path):
    async def main():
        async with MCPServerStdio(
            {"command": sys.executable, "args": [SHELL_SERVER, str(tmp_path / "ran")]},
            client_session_timeout_seconds=120,
        ) as server:
            agent = loop.agent(bash(SAFE), bash(RISKY), bash("git push"), FINISHED, tools=[], mcp_servers=[server])
            result = await loop.arun(guard_agent(agent, approver="interrupt"))
            await loop.aresume(agent, await loop.aresume(agent, result, approved=False), approved=True)

    asyncio.run(main())
    assert (tmp_path / "ran").read_text().splitlines() == [SAFE, "git push"]


def shell_call(command):
    ids = {"id": uuid.uuid4().hex, "call_id": uuid.uuid4().hex}
    return [
        ResponseFunctionShellToolCall(
            type="shell_call", status="completed", action={"commands": ["ls", command]}, **ids
        )
    ]


def patch_call(kind, path):
    operation, ids = {"type": kind, "path": path, "diff": "+x"}, {"id": uuid.uuid4().hex, "call_id": uuid.uuid4().hex}
    return [ResponseApplyPatchToolCall(type="apply_patch_call", status="completed", operation=operation, **ids)]


def custom_call(command):
    return [ResponseCustomToolCall(type="custom_tool_call", name="bash", input=command, call_id=uuid.uuid4().hex)]


def local_call(command):
    action, ids = (
        {"type": "exec", "command": command.split(), "env": {}},
        {"id": uuid.uuid4().hex, "call_id": uuid.uuid4().hex},
    )
    return [LocalShellCall(type="local_shell_call", status="completed", action=action, **ids)]


def native(kind, ran):
    """A tool, a harmless call and a risky one."""

    def record(*_):
        ran.append(kind)
        return "ok"

    class Editor:
        create_file = update_file = delete_file = record

    return {
        "shell": (ShellTool(record), shell_call(SAFE), shell_call(RISKY)),
        "patch": (
            ApplyPatchTool(Editor()),
            patch_call("create_file", "notes.md"),
            patch_call("delete_file", "/etc/hosts"),
        ),
        "custom": (CustomTool("bash", "Run a shell command.", record), custom_call(SAFE), custom_call(RISKY)),
        "local": (LocalShellTool(record), local_call(SAFE), local_call(RISKY)),
    }[kind]


@pytest.mark.parametrize("kind", ["shell", "patch", "custom", "local"])
def test_the_sdks_own_tool_types_are_guarded(loop, kind):
    tool, harmless, risky = native(kind, loop.ran)
    agent = guard_agent(loop.agent(harmless, risky, FINISHED, tools=[tool]))
    loop.run(agent)
    assert loop.ran == [kind]
    assert "Guardrail refused this call" in told(agent)


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("kind", ["shell", "patch", "custom"])
def test_the_sdks_own_tool_types_pause(loop, logged, kind, approved):
    tool, _, risky = native(kind, loop.ran)
    agent = guard_agent(loop.agent(risky, FINISHED, tools=[tool]), approver="interrupt")
    loop.resume(agent, loop.run(agent), approved)
    assert loop.ran == [kind] * approved
    assert [row["verdict"]["decided_by"] for row in logged(gate="risk")] == ["person"]


def test_tools_that_cannot_be_guarded_or_could_never_run_are_named_at_the_start(loop):
    helper = loop.agent(name="helper", tools=[WebSearchTool()])
    with pytest.warns(UserWarning) as notices:
        guard_agent(loop.agent(tools=loop.jobs({"send_email": "Send an email."}), handoffs=[helper]))
    assert [str(notice.message).split(":")[0] for notice in notices] == [
        "Guardrail will refuse every call to send_email",
        "Guardrail cannot guard web_search",
    ]


@pytest.mark.parametrize("checks_first", [True, False])
@pytest.mark.parametrize("command", [SAFE, RISKY])
def test_a_tools_own_approval_still_applies_and_the_call_is_judged_once(loop, logged, command, checks_first):
    agent = guard_agent(
        loop.agent(bash(command), FINISHED, tools=[loop.tool(needs_approval=True)]), approver="interrupt"
    )
    config = RunConfig(tool_execution=ToolExecutionConfig(pre_approval_tool_input_guardrails=checks_first))
    result = loop.run(agent, run_config=config)
    assert loop.ran == []
    loop.resume(agent, result, approved=True, run_config=config)
    assert (loop.ran, len(logged(gate="risk"))) == ([command], 1)


@pytest.mark.parametrize("approved", [True, False])
def test_a_resume_in_the_same_process(loop, logged, approved):
    agent = guard_agent(loop.agent(bash(RISKY), FINISHED), approver="interrupt")
    state = loop.run(agent).to_state()
    state = loop.run(agent, state).to_state()  # nobody has answered yet
    (state.approve if approved else state.reject)(*state.get_interruptions())
    loop.run(agent, state)
    assert (loop.ran, [row["verdict"]["decided_by"] for row in logged(gate="risk")]) == ([RISKY] * approved, ["person"])


def test_no_approval_lifts_a_deny(loop, policy):
    agent = guard_agent(loop.agent(bash(RISKY), bash("reboot"), FINISHED), approver="interrupt")
    state = loop.run(agent).to_state()
    state.approve(*state.get_interruptions(), always_approve=True)
    loop.run(guard_agent(agent, policy("risk: {rules: [{deny: {tool: bash}}]}"), approver="interrupt"), state)
    assert loop.ran == []


def test_the_conversation_and_rules_read_the_runs_context(loop, policy):
    @dataclass
    class Context:
        chat: str
        role: str = "admin"

    rules = policy("risk: {rules: [{allow: {command: git push, context: {role: admin}}, limit: 1, repeats: true}]}")
    agent = loop.agent(*[step for _ in range(3) for step in (bash("git push"), FINISHED)])
    guard_agent(agent, rules, conversation=lambda context: context.chat)
    counts = [loop.run(agent, context=Context(chat)) and len(loop.ran) for chat in "aab"]
    assert counts == [1, 1, 2]


def test_a_clone_stays_guarded_and_keeps_its_own_hooks(loop):
    class Hooks(AgentHooks):
        async def on_tool_end(self, context, agent, tool, result):
            seen.append(result)

    seen = []
    clone = guard_agent(loop.agent(bash(SAFE), UNFINISHED, bash(RISKY), FINISHED, tools=[])).clone(
        tools=[loop.tool()], hooks=Hooks()
    )
    assert (loop.run(clone).final_output, loop.ran, seen) == (FINISHED, [SAFE], [OUTPUT])


@pytest.mark.filterwarnings("ignore:Guardrail will refuse")
def test_routing_narrows_grows_on_request_and_logs_the_miss(either, logged):
    agent = either.agent(
        calls("show_all_tools"), FINISHED, tools=either.jobs(JOBS), instructions="Use get_wines for wine."
    )
    either.run(guard_agent(agent), "What is the weather in Oslo?")
    narrow, wide = ({tool.name for tool in call.tools} for call in agent.model.calls)
    assert (
        {"get_weather", "get_wines", "show_all_tools"}
        <= narrow
        < wide
        == {*JOBS, "show_all_tools", "fetch_hidden_tools"}
    )
    assert [row["verdict"]["queued"] for row in logged(gate="route")] == ["miss"]


@pytest.mark.filterwarnings("ignore:Guardrail will refuse")
def test_a_tool_that_an_earlier_turn_fetched_stays(loop):
    earlier = [
        {"type": "function_call", "name": "fetch_hidden_tools", "arguments": "{}", "call_id": "1"},
        {"type": "function_call_output", "output": "You can now call: get_lyrics.", "call_id": "1"},
    ]
    agent = guard_agent(loop.agent(FINISHED, tools=loop.jobs(JOBS)))
    loop.run(agent, [*earlier, {"role": "user", "content": "What is the weather in Oslo?"}])
    assert {"get_lyrics", "get_wines"} & {tool.name for tool in agent.model.calls[0].tools} == {"get_lyrics"}


@pytest.mark.filterwarnings("ignore:Guardrail will refuse")
def test_an_agent_that_stops_on_its_first_tool_is_offered_them_all(loop):
    agent = loop.agent(calls("get_weather"), tools=loop.jobs(JOBS), tool_use_behavior="stop_on_first_tool")
    loop.run(guard_agent(agent), "What is the weather in Oslo?")
    assert ([tool.name for tool in agent.model.last_call.tools], loop.ran) == ([*JOBS], ["get_weather"])


@pytest.mark.parametrize("output", [CRASH, {"type": "text", "text": CRASH}])
def test_a_failure_is_marked_and_a_loop_of_them_is_broken(loop, output):
    loop.output = output
    agent = guard_agent(loop.agent(*[bash(SAFE) for _ in range(4)], "I am stuck. What should I try?"))
    loop.run(agent)
    assert loop.ran == [SAFE] * 3
    assert "appears to have failed" in str(agent.model.calls[1].input)


def test_an_unfinished_stop_is_sent_back_twice_per_message(either):
    agent, session = guard_agent(either.agent(*[UNFINISHED] * 6), conversation="t"), SQLiteSession("t")
    for calls_so_far in (3, 6):
        either.run(agent, session=session)
        assert len(agent.model.calls) == calls_so_far
        assert "not the user's approval" in agent.model.last_call.input[-1]["content"]
    assert [item["content"] for item in asyncio.run(session.get_items()) if item["role"] == "user"] == [TASK] * 2


def test_a_gate_refuses_a_request_before_any_model_call(either, policy):
    agent = guard_agent(either.agent(FINISHED), policy(TEAM_GATE % ("request", "deny")))
    with pytest.raises(Refused, match=r"^Sorry, I can't help with that here\.$"):
        either.run(agent, REFUND)
    assert agent.model.calls == ()


@pytest.mark.parametrize(("when", "ran"), [("tool_call", []), ("tool_result", [f"echo {REFUND}"])])
def test_a_gate_stops_a_call_or_its_result(loop, policy, when, ran):
    loop.output = f"{REFUND} Card 1234."
    agent = guard_agent(loop.agent(bash(f"echo {REFUND}"), FINISHED), policy(TEAM_GATE % (when, "deny")))
    loop.run(agent)
    assert (loop.ran, "Gate `team`" in told(agent), "1234" in told(agent)) == (ran, True, False)


def test_a_denied_structured_reply_is_not_returned(either, policy):
    class Reply(BaseModel):
        text: str

    agent = either.agent(*[json.dumps({"text": REFUND})] * 3, output_type=Reply)
    with pytest.raises(Refused, match=r"^Sorry, I can't help with that here\.$"):
        either.run(guard_agent(agent, policy(TEAM_GATE % ("stop", "deny"))))
    assert "not accepted" in told(agent)


@pytest.mark.parametrize("when", ["request", "tool_call", "tool_result", "stop"])
def test_a_gates_direct_call_is_named_to_the_model_once(loop, policy, when):
    loop.output = REFUND
    agent = guard_agent(loop.agent(bash(f"echo {REFUND}"), REFUND, REFUND), policy(TEAM_GATE % (when, OPEN_TICKET)))
    loop.run(agent, REFUND)
    assert sum("Call `open_ticket`" in str(call.input[-1]) for call in agent.model.calls) == 1


def test_wrong_arguments_are_named(loop):
    with pytest.raises(TypeError, match="not str"):
        guard_agent("coder")
    with pytest.raises(TypeError, match="either a Guard"):
        guard_agent(loop.agent(), Guard(), approver="interrupt")


@pytest.mark.parametrize("as_tool", [False, True])
def test_a_shared_agent_follows_the_guard_of_the_run_that_reaches_it(loop, policy, logged, as_tool):
    helper = loop.agent(*[bash(RISKY), FINISHED] * 3, name="helper")

    def front(mode):
        link = {"tools": [helper.as_tool("delegate", "Delegate.")]} if as_tool else {"handoffs": [helper]}
        agent = loop.agent(calls("delegate", input="Go.") if as_tool else calls("transfer_to_helper"), FINISHED, **link)
        rules = policy(f"{{mode: {mode}, risk: {{rules: [{{allow: {{tool: delegate}}}}]}}}}")
        own_file = rules.rename(rules.with_stem(mode))  # or one guard would reload the other's policy
        return guard_agent(agent, own_file, conversation=mode)

    watching = front("observe")
    with pytest.warns(UserWarning, match="different Guardrail policies lead to helper"):
        enforcing = front("enforce")
    for agent in (enforcing, watching, helper):
        loop.run(agent)
    rows = [(row["conversation"], row["verdict"]["ran"]) for row in logged(gate="risk", agent="helper")]
    assert (loop.ran, rows) == ([RISKY], [("enforce", False), ("observe", True), ("enforce", False)])


def test_a_call_that_is_too_deep_is_refused_and_the_run_goes_on(loop):
    deep = calls("bash", command=SAFE, extra=json.loads("[" * 120 + "]" * 120))
    agent = guard_agent(loop.agent(deep, FINISHED), approver="interrupt")
    assert (loop.run(agent).final_output, loop.ran) == (FINISHED, [])
    assert "100 deep" in told(agent)


def test_the_default_judge_gets_the_agents_and_the_runs_model_settings(loop):
    settings = ModelSettings(store=False, tool_choice="auto")
    agent = guard_agent(loop.agent(bash(UNSURE), '{"answer": "read"}', FINISHED, model_settings=settings))
    loop.run(agent, run_config=RunConfig(model_settings=ModelSettings(temperature=0.25)))
    judged = agent.model.calls[1].model_settings
    assert (loop.ran, judged.store, judged.temperature, judged.tool_choice) == ([UNSURE], False, 0.25, None)


def test_an_sdk_that_hides_an_agent_in_a_tool_is_refused(loop, monkeypatch):
    delegate = loop.agent(name="helper").as_tool("delegate", "Delegate.")
    del delegate._agent_instance
    with pytest.raises(GuardrailError, match="cannot reach the agent that the tool delegate runs"):
        guard_agent(loop.agent(tools=[delegate]))
    monkeypatch.delattr("agents.FunctionTool._agent_instance")
    with pytest.raises(GuardrailError, match="version of openai-agents, which has no `_agent_instance`"):
        guard_agent(loop.agent())


def test_a_paused_agent_in_a_tool_survives_a_resume_without_an_answer(loop, policy):
    helper = loop.agent(bash(RISKY), FINISHED, name="helper")
    outer = loop.agent(calls("delegate", input="Go."), FINISHED, tools=[helper.as_tool("delegate", "Delegate.")])
    guard_agent(outer, policy("risk: {rules: [{allow: {tool: delegate}, limit: 1}]}"), approver="interrupt")
    unanswered = loop.run(outer, loop.run(outer).to_state())
    assert (loop.resume(outer, unanswered, approved=True).final_output, loop.ran) == (FINISHED, [RISKY])


@pytest.mark.parametrize("approver", ["interrupt", None])
def test_a_tools_own_approval_serves_once(loop, approver):
    agent = loop.agent(bash(SAFE), FINISHED, FINISHED, tools=[loop.tool(needs_approval=True)])
    paused = loop.run(guard_agent(agent, approver=approver))
    for _ in range(2):
        loop.resume(agent, paused, approved=True)
    assert (loop.ran, "a second time" in told(agent)) == ([SAFE], True)


@pytest.mark.parametrize(("raises", "tried"), [(True, 2), (False, 1)])
def test_a_tool_gives_its_share_of_a_budget_back_only_if_it_raises(loop, ruled, raises, tried):
    def refund(order: str):
        """Refund an order."""
        loop.ran.append(order)
        if raises:
            raise ValueError("The payment was declined.")
        return "Error: could not send the receipt"

    agent = loop.agent(
        calls("refund", order="A1"), calls("refund", order="A2"), FINISHED, tools=[function_tool(refund)]
    )
    loop.run(guard_agent(agent, ruled({"allow": {"tool": "refund"}, "budget": {"max": 1}})))
    assert len(loop.ran) == tried
