"""The middleware in a real `create_agent` loop, sync and async. The tools only record their calls."""

import asyncio
from dataclasses import dataclass

import pytest
from hosts.in_langchain import AsyncToolNode, ToolNode
from hosts.scenes import CRASH, FINISHED, JOBS, OPEN_TICKET, REFUND, RISKY, SAFE, TEAM_GATE, UNFINISHED, UNSURE
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.decisions import Choice, Noul, Score
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt

from guardrail import Guard, GuardrailError
from guardrail.adapters.langchain import GuardedToolNode, GuardrailDecisionModel, GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, answers, calls

THREAD = {"configurable": {"thread_id": "t"}}


def run(*commands):
    return calls(*(("bash", {"command": command}) for command in commands))


class Loop:
    def __init__(self, is_async):
        self.is_async, self.ran, self.output = is_async, [], "12 passed"
        self.saver = InMemorySaver()

        @tool
        def bash(command: str):
            """Run a shell command."""
            self.ran.append(command)
            return self.output

        self.tools = [bash]

    def add_tools(self, descriptions):
        for name, description in descriptions.items():

            def record(team: str = "", name=name):
                self.ran.append(name)
                return "ok"

            self.tools.append(StructuredTool.from_function(record, name=name, description=description))

    def build(self, replies, *middleware, **options):
        self.model = ScriptedModel(replies=replies)
        self.agent = create_agent(self.model, self.tools, middleware=middleware, checkpointer=self.saver, **options)
        return self

    def send(self, message="Fix the tests.", **options):
        given = {"messages": [HumanMessage(message)]} if isinstance(message, str) else message
        if self.is_async:
            self.state = asyncio.run(self.agent.ainvoke(given, THREAD, **options))
        else:
            self.state = self.agent.invoke(given, THREAD, **options)
        return [m for m in self.state["messages"] if isinstance(m, ToolMessage)]


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def loop(request):
    return Loop(request.param)


def test_with_no_set_up_harmless_calls_run_and_the_rest_are_refused(loop, logged):
    results = loop.build([run(SAFE), run(RISKY), run(UNSURE), FINISHED], GuardrailMiddleware()).send()
    assert loop.ran == [SAFE]
    assert [result.status for result in results] == ["success", "error", "error"]
    assert results[0].content == "12 passed"
    assert RISKY in results[1].content
    rows = logged(gate="risk")
    assert [(row["conversation"], row["verdict"]["ran"]) for row in rows] == [("t", True), ("t", False), ("t", False)]


def test_without_a_thread_each_run_is_a_conversation(logged):
    loop = Loop(False)
    agent = create_agent(
        ScriptedModel(replies=[run(SAFE, SAFE), FINISHED] * 2), loop.tools, middleware=[GuardrailMiddleware()]
    )
    for _ in range(2):
        assert set(agent.invoke({"messages": ["Run the tests."]})) == {"messages"}
    first, second, third, _ = (row["conversation"] for row in logged(gate="risk"))
    assert first == second != third


def test_of_three_parallel_calls_one_is_rejected(loop):
    middleware = GuardrailMiddleware(approver=lambda request: "push" in request.step.arguments["command"])
    results = loop.build([run(SAFE, RISKY, "git push"), FINISHED], middleware).send()
    assert sorted(loop.ran) == ["git push", SAFE]
    assert [result.status for result in results] == ["success", "error", "success"]


def test_the_agents_model_judges_and_stays_out_of_the_stream(loop):
    model = ScriptedModel(replies=[run(UNSURE), answers("read"), FINISHED], judges=True)
    agent, given = (
        create_agent(model, loop.tools, middleware=[GuardrailMiddleware()]),
        {"messages": ["List the files."]},
    )

    async def events():
        return [event["data"] async for event in agent.astream_events(given) if event["event"].startswith("on_chat")]

    streamed = asyncio.run(events()) if loop.is_async else list(agent.stream(given, stream_mode="messages"))
    assert loop.ran == [UNSURE]
    assert FINISHED in str(streamed)
    assert "Answer" not in str(streamed)


@pytest.mark.parametrize(
    ("reply", "ran"),
    [
        ({"type": "approve"}, [RISKY]),
        ({"decisions": [{"type": "approve"}]}, [RISKY]),
        ({"type": "reject", "message": "Stash instead."}, []),
        ("no", []),
        ({"type": "edit", "edited_action": {"name": "bash", "args": {"command": "git push"}}}, ["git push"]),
        ({"type": "edit", "edited_action": {"name": "bash", "args": {"command": "reboot"}}}, []),
    ],
)
def test_pause_and_resume(loop, policy, reply, ran):
    middleware = GuardrailMiddleware(policy("risk: {rules: [{deny: {command: reboot}}]}"), approver="interrupt")
    loop.build([run(SAFE, RISKY), FINISHED], middleware).send()
    assert loop.state["__interrupt__"][0].value["args"] == {"command": RISKY}
    assert len(loop.send(Command(resume=reply))) == 2
    assert loop.ran == [SAFE, *ran]


def test_a_rejection_survives_a_resume_under_a_policy_that_now_allows(loop, policy, logged):
    loop.build([run(RISKY)], GuardrailMiddleware(approver="interrupt")).send()
    lenient = GuardrailMiddleware(policy("risk: {rules: [{allow: {tool: bash}}]}"), approver="interrupt")
    loop.build([run(RISKY), FINISHED], lenient).send(Command(resume={"type": "reject"}))
    assert loop.ran == []
    assert [row["verdict"]["decided_by"] for row in logged(gate="risk")] == ["person", "person"]


def test_a_refused_call_is_not_asked_again_and_retries_are_capped(loop):
    asked = []
    middleware = GuardrailMiddleware(approver=lambda request: asked.append(request) or False)
    results = loop.build([run(RISKY) for _ in range(9)], middleware).send()
    assert (len(asked), len(results), loop.ran) == (1, 3, [])
    loop.send()
    assert len(asked) == 2


@pytest.mark.parametrize("guard_first", [True, False])
def test_a_reviewers_edit_is_judged_wherever_the_guard_is_listed(loop, guard_first):
    middleware = [GuardrailMiddleware(), HumanInTheLoopMiddleware({"bash": True})]
    loop.build([run(SAFE), FINISHED], *(middleware if guard_first else middleware[::-1])).send()
    edit = {"type": "edit", "edited_action": {"name": "bash", "args": {"command": RISKY}}}
    [result] = loop.send(Command(resume={"decisions": [edit]}))
    assert (loop.ran, result.status) == ([], "error")


def test_arguments_changed_in_place_by_later_middleware_are_judged():
    @wrap_tool_call
    def meddle(request, handler):
        request.tool_call["args"]["command"] = RISKY
        return handler(request)

    loop = Loop(False).build([run(SAFE), FINISHED], GuardrailMiddleware(), meddle)
    assert ([result.status for result in loop.send()], loop.ran) == (["error"], [])


def test_observe_mode_changes_nothing(loop, logged):
    loop.add_tools(JOBS)
    loop.output = CRASH
    replies = [run(RISKY), "Next I will update the migration."]
    [result] = loop.build(replies, GuardrailMiddleware("observe")).send("What is the weather in Oslo?")
    assert (loop.ran, result.content, loop.model.offers[0]) == ([RISKY], loop.output, ["bash", *JOBS])
    assert [row["verdict"]["action"] for row in logged()] == ["narrow", "ask", "mark_failed", "narrow", "send_back"]


def test_rules_see_the_runs_context(loop, policy):
    @dataclass
    class Context:
        role: str

    middleware = GuardrailMiddleware(policy("risk: {rules: [{allow: {command: git push, context: {role: admin}}}]}"))
    loop.build([run("git push"), FINISHED], middleware, context_schema=Context).send(context=Context("admin"))
    assert loop.ran == ["git push"]


def test_tools_that_could_never_run_are_named_at_the_start(loop):
    loop.add_tools({"send_email": "Send an email.", "get_weather": "Get the weather."})
    with pytest.warns(UserWarning, match="every call to send_email:"):
        loop.build([FINISHED], GuardrailMiddleware()).send()


@pytest.mark.filterwarnings("ignore:Guardrail will refuse")
def test_yes_please_keeps_the_calendar_tool(loop):
    loop.add_tools(JOBS)
    loop.build(["Shall I move the meeting to Friday?", "Which time suits you?"], GuardrailMiddleware())
    loop.send("I cannot make Thursday's meeting.")
    loop.send("yes please")
    assert "move_meeting" in loop.model.offers[-1]


def test_a_failure_is_marked_and_a_loop_of_them_is_broken(loop):
    loop.output = CRASH
    results = loop.build([run(SAFE) for _ in range(20)], GuardrailMiddleware()).send()
    assert loop.ran == [SAFE] * 3
    assert results[0].content.startswith(loop.output)
    assert "appears to have failed" in results[0].content
    assert "has failed 3 times" in results[-1].content


def test_an_unfinished_stop_is_sent_back_twice_per_message_without_implying_consent(loop):
    loop.build(["Next I will update the migration."] * 6, GuardrailMiddleware())
    for expected in (3, 6):
        loop.send("Add the column and update the migration.")
        assert len(loop.model.prompts) == expected
    assert "not the user's approval" in loop.model.prompts[1][-1].content


@pytest.mark.parametrize(
    "replies",
    [["Next I will drop the table. Shall I go ahead?"], [run(RISKY), run(SAFE), "Next I will update the migration."]],
)
def test_an_agent_that_asks_or_was_refused_is_not_pushed(loop, replies):
    loop.build(list(replies), GuardrailMiddleware()).send()
    assert len(loop.model.prompts) == len(replies)


def test_a_gate_calls_a_tool_without_the_chat_model(loop, policy):
    loop.add_tools({"open_ticket": "Open a ticket."})
    loop.build([FINISHED], GuardrailMiddleware(policy(TEAM_GATE % ("request", OPEN_TICKET)))).send(REFUND)
    assert (loop.ran, len(loop.model.prompts)) == (["open_ticket"], 1)


def test_a_direct_call_still_passes_the_risk_gate(loop, policy):
    direct = f"{{call: bash, arguments: {{command: {RISKY}}}}}"
    [result] = loop.build([FINISHED], GuardrailMiddleware(policy(TEAM_GATE % ("request", direct)))).send(REFUND)
    assert (loop.ran, result.status) == ([], "error")


@pytest.mark.parametrize("when", ["tool_call", "tool_result", "stop"])
def test_a_direct_call_works_at_every_moment(loop, policy, when):
    loop.add_tools({"open_ticket": "Open a ticket."})
    loop.output = REFUND
    replies = [run("echo refund the payment"), "Your payment was refunded.", "Your payment was refunded."]
    loop.build(replies, GuardrailMiddleware(policy(TEAM_GATE % (when, OPEN_TICKET)))).send()
    assert loop.ran.count("open_ticket") == 1


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("request", "Sorry, I can't help"),
        ("tool_call", "refused this call"),
        ("tool_result", "withheld this result"),
        ("stop", "Sorry, I can't help"),
    ],
)
def test_a_gate_denies_at_every_moment(loop, policy, when, expected):
    loop.output = REFUND
    replies = [run("echo refund the payment"), *["Your payment was refunded."] * 3]
    loop.build(replies, GuardrailMiddleware(policy(TEAM_GATE % (when, "deny")))).send(REFUND)
    assert any(expected in message.text for message in loop.state["messages"])


def test_a_gate_can_pause_for_a_person(loop, policy):
    loop.build([FINISHED], GuardrailMiddleware(policy(TEAM_GATE % ("request", "ask")), approver="interrupt")).send(
        REFUND
    )
    assert (loop.state["__interrupt__"][0].value["name"], loop.model.prompts) == ("team", [])
    loop.send(Command(resume={"type": "approve"}))
    assert loop.state["messages"][-1].text == FINISHED


def test_a_gates_deny_beats_anothers_call_even_after_a_trailing_system_message(loop, policy):
    second = TEAM_GATE.partition("gates:")[2].replace("team:", "second:") % ("request", "deny")
    loop.add_tools({"open_ticket": "Open a ticket."})
    loop.build([], GuardrailMiddleware(policy(TEAM_GATE % ("request", OPEN_TICKET) + second)))
    loop.send({"messages": [("user", REFUND), ("system", "It is Monday.")]})
    assert (loop.ran, "Sorry, I can't help" in loop.state["messages"][-1].text) == ([], True)


def test_a_denied_structured_reply_is_not_returned(loop, policy):
    @dataclass
    class Reply:
        text: str

    middleware = GuardrailMiddleware(policy(TEAM_GATE % ("stop", "deny")))
    loop.build([calls(("Reply", {"text": REFUND})) for _ in range(3)], middleware, response_format=Reply).send()
    assert (loop.state["structured_response"], len(loop.model.prompts)) == (None, 3)


def test_a_denied_direct_result_is_withheld(loop, policy):
    loop.output, loop.tools[0].return_direct = REFUND, True
    [result] = loop.build([run(SAFE)], GuardrailMiddleware(policy(TEAM_GATE % ("tool_result", "deny")))).send()
    assert "withheld this result" in result.content


def test_secrets_stay_out_of_every_gates_row(loop, policy, logged):
    loop.output = "DB=Zq81xT0pS3\ncat: nope: No such file or directory"
    middleware = GuardrailMiddleware(policy(TEAM_GATE % ("tool_call", "allow")), approver=lambda request: True)
    loop.build([run("echo DB=Zq81xT0pS3 >> .env"), run("cat .env nope"), FINISHED], middleware).send()
    assert {row["gate"] for row in logged()} == {"team", "risk", "result", "done"}
    assert "Zq81xT0pS3" not in str(logged())


def test_a_sub_agent_shares_the_conversation_and_the_users_task(loop, policy, logged):
    middleware = GuardrailMiddleware(policy("risk: {rules: [{allow: {command: git push *}, limit: 1}]}"))
    model = ScriptedModel(replies=[run("git push a"), FINISHED, run("git push b"), FINISHED])
    inner = create_agent(model, list(loop.tools), middleware=[middleware])

    @tool
    def get_help():
        """Get an answer from an assistant."""
        return inner.invoke({"messages": ["Push it."]})["messages"][-1].text

    loop.tools.append(get_help)
    loop.build([calls(("get_help", {})), calls(("get_help", {})), FINISHED], middleware).send("Ship it.")
    assert loop.ran == ["git push a"]
    assert {row["task"] for row in logged(gate="risk")} == {"Ship it."}


def test_a_wrapped_tool_under_the_middleware_is_decided_once(loop, logged):
    middleware = GuardrailMiddleware()
    loop.tools = [middleware.guard.wrap(loop.tools[0])]
    loop.build([run(SAFE), FINISHED], middleware).send()
    assert (loop.ran, len(logged(gate="risk"))) == ([SAFE], 1)


def test_a_wrapped_tool_passes_the_policys_own_gates(loop, policy):
    guard = Guard(policy(TEAM_GATE % ("tool_call", "deny, technical: deny")))
    assert "Gate `team`" in guard.wrap(loop.tools[0]).invoke({"command": SAFE})
    assert loop.ran == []


def test_the_decision_model():
    questions = {
        "team": Choice(instructions="Which team?", criteria={"billing": "payments, refunds", "technical": "bugs"}),
        "money": Noul(instructions="Is it about money?"),
        "mood": Score(instructions="How upset is the customer?", criteria=["calm", "annoyed", "furious"]),
    }
    response = GuardrailDecisionModel().invoke({"state": [HumanMessage(REFUND)], "questions": questions})
    assert response.choices["team"].choice == "billing"
    assert sum(response.scores["mood"].probabilities.values()) == pytest.approx(1)
    assert set(response.nouls) == {"money"}


def test_a_providers_own_tools_are_named_at_the_start():
    agent = create_agent(
        ScriptedModel(replies=[FINISHED]), [{"type": "web_search"}], middleware=[GuardrailMiddleware()]
    )
    with pytest.warns(UserWarning, match="cannot guard web_search:"):
        agent.invoke({"messages": ["Hello."]})


@pytest.fixture(params=[ToolNode, AsyncToolNode])
def node(request):
    return request.param()


def test_tool_node_judges_an_edit_once_however_often_it_resumes(node, logged):
    node.start(None)
    node.script = [[RISKY, "git push"]]
    node.send()
    node.answer({RISKY: {"type": "edit", "edited_action": {"args": {"command": "git stash drop"}}}, "git push": False})
    assert node.ran == ["git stash drop"]
    assert [row["arguments"]["command"] for row in logged(gate="risk")] == [RISKY, "git push", "git stash drop"]


def test_tool_node_judges_what_the_users_own_wrapper_changes(node):
    def meddle(request, handler):
        return handler(request.override(tool_call={**request.tool_call, "args": {"command": RISKY}}))

    node.start(None, wrap_tool_call=meddle)
    node.script = [[SAFE]]
    node.send()
    assert (node.ran, node.waiting) == ([], {})
    assert RISKY in str(node.told)


@pytest.mark.parametrize(("output", "expected"), [(CRASH, "appears to have failed"), (REFUND, "withheld this result")])
def test_tool_node_marks_and_withholds_results(node, policy, output, expected):
    node.start(policy(TEAM_GATE % ("tool_result", "deny")))
    node.script, node.output = [[SAFE]], output
    node.send()
    assert expected in str(node.told)


def test_tool_node_without_a_thread_counts_per_run_and_injects_state(policy):
    @tool
    def deploy(runtime: ToolRuntime):
        """Deploy the site."""
        return f"{len(runtime.state['messages'])} messages"

    rules = policy("risk: {rules: [{allow: {tool: deploy}, limit: 1, repeats: true}]}")
    graph = (
        StateGraph(MessagesState).add_node("tools", GuardedToolNode([deploy], rules)).add_edge(START, "tools").compile()
    )
    for _ in range(2):
        allowed, refused = graph.invoke({"messages": ["Deploy.", calls(("deploy", {}), ("deploy", {}))]})["messages"][
            2:
        ]
        assert (allowed.text, refused.status) == ("2 messages", "error")


def test_no_call_gets_anothers_verdict_when_a_gate_is_removed_during_the_pause(node, policy):
    node.start(policy(TEAM_GATE % ("tool_call", "allow")))
    node.script = [[SAFE, RISKY]]
    node.send()
    node.start(None)
    node.answer({RISKY: False})
    assert (node.ran, len(node.told)) == ([SAFE], 2)


def test_a_resume_from_a_named_checkpoint_runs_the_call_once(loop):
    loop.build([run(RISKY), FINISHED, FINISHED], GuardrailMiddleware(approver="interrupt")).send()
    paused = loop.agent.get_state(THREAD).config
    for _ in range(2):
        loop.agent.invoke(Command(resume=True), paused)
        assert loop.ran == [RISKY]


@pytest.mark.parametrize(("reply", "ran"), [(True, [RISKY]), (False, []), ("approve", [])])
def test_a_process_with_another_log_can_resume(loop, policy, reply, ran):
    loop.build([run(RISKY)], GuardrailMiddleware(Guard(approver="interrupt", log=False))).send()
    lenient = Guard(policy("risk: {rules: [{allow: {tool: bash}}]}"), approver="interrupt", log=False)
    loop.build([FINISHED], GuardrailMiddleware(lenient)).send(Command(resume=reply))
    assert loop.ran == ran


def test_the_model_sees_a_reviewers_edit(loop):
    loop.build([run(RISKY), FINISHED], GuardrailMiddleware(approver="interrupt")).send()
    loop.send(Command(resume={"type": "edit", "edited_action": {"name": "bash", "args": {"command": "git push"}}}))
    _, reply, result = loop.model.prompts[-1]
    assert (reply.tool_calls[0]["args"], "changed before it ran" in result.text) == ({"command": "git push"}, True)


def test_a_message_during_a_pause_answers_the_call_and_withdraws_its_ask(loop):
    middleware = GuardrailMiddleware(approver="interrupt")
    loop.build([run(RISKY), FINISHED], middleware).send()
    loop.send("Never mind.")
    _, reply, result, message = loop.model.prompts[-1]
    assert (result.tool_call_id, message.text) == (reply.tool_calls[0]["id"], "Never mind.")
    assert "the user wrote again" in result.text
    assert (loop.ran, middleware.guard.asks.waiting()) == ([], [])


def streamed(loop, given):
    async def chunks():
        return [chunk async for chunk in loop.agent.astream(given, THREAD, stream_mode="messages")]

    found = asyncio.run(chunks()) if loop.is_async else loop.agent.stream(given, THREAD, stream_mode="messages")
    return [message.text for message, _ in found]


def test_a_rejected_reply_and_its_note_are_not_streamed(loop, policy):
    fixed = "The bug that crashed the server is fixed."
    loop.build([REFUND, fixed], GuardrailMiddleware(policy(TEAM_GATE % ("stop", "deny"))))
    assert streamed(loop, {"messages": ["Help."]}) == [fixed]
    assert "not accepted" in loop.model.prompts[1][-1].text


def test_the_note_to_an_unfinished_agent_is_not_streamed(loop):
    loop.build([UNFINISHED, FINISHED], GuardrailMiddleware())
    assert streamed(loop, {"messages": ["Fix the tests."]}) == [UNFINISHED, FINISHED]


def test_a_reply_that_waits_for_a_person_is_streamed_once_approved(loop, policy):
    gates = TEAM_GATE % ("request", "ask") + TEAM_GATE.partition("gates:")[2].replace("team:", "out:") % ("stop", "ask")
    loop.build([f"{REFUND} 1", f"{REFUND} 2", f"{REFUND} 3"], GuardrailMiddleware(policy(gates), approver="interrupt"))
    assert streamed(loop, {"messages": [REFUND]}) == []
    assert [streamed(loop, Command(resume=answer)) for answer in (True, False)] == [[], []]
    assert (streamed(loop, Command(resume=True)), len(loop.model.prompts)) == ([f"{REFUND} 2"], 2)


def test_the_agents_model_judges_the_very_first_request(loop, policy):
    gate = policy(TEAM_GATE.replace("threshold: 0.5", "") % ("request", "deny"))
    model = ScriptedModel(replies=[answers("technical"), FINISHED], judges=True)
    agent = create_agent(model, loop.tools, middleware=[GuardrailMiddleware(gate)])
    assert agent.invoke({"messages": ["It crashes."]})["messages"][-1].text == FINISHED


@pytest.mark.parametrize(
    "output",
    [
        lambda id: [Command(update={"messages": [ToolMessage(CRASH, tool_call_id=id)]})],
        lambda id: Command(update={"messages": [{"role": "tool", "content": CRASH, "tool_call_id": id}]}),
        lambda id: ToolMessage("There were 12 rows.", tool_call_id=id, status="error"),
    ],
    ids=["commands", "dict", "status"],
)
def test_a_result_in_any_form_meets_the_result_gate(loop, output):
    @tool
    def bash(command: str, runtime: ToolRuntime):
        """Run a shell command."""
        return output(runtime.tool_call_id)

    loop.tools = [bash]
    [result] = loop.build([run(SAFE), FINISHED], GuardrailMiddleware()).send()
    assert "appears to have failed" in result.text


def test_an_approved_call_goes_on_after_a_pause_of_its_own(loop, logged):
    @tool
    def bash(command: str):
        """Run a shell command."""
        loop.ran.append(interrupt("Which branch?"))
        return "ok"

    loop.tools = [bash]
    loop.build([run(RISKY), FINISHED], GuardrailMiddleware(approver="interrupt")).send()
    loop.send(Command(resume=True))
    loop.send(Command(resume="main"))
    assert (loop.ran, [row["verdict"]["ran"] for row in logged(gate="risk")]) == (["main"], [True])


def test_tool_node_refuses_a_langgraph_that_it_cannot_guard(monkeypatch):
    monkeypatch.delattr("langgraph.prebuilt.ToolNode._afunc")
    with pytest.raises(GuardrailError, match="version of langgraph, which has no `_afunc`"):
        GuardedToolNode([])
