import asyncio

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command

from guardrail.adapters.langchain import GuardedToolNode, GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel
from hosts import Driver, guard_for
from hosts.scenes import TASK

THREAD = {"configurable": {"thread_id": "t"}}


class LangChain(Driver):
    def __init__(self):
        super().__init__()
        self.saver, self.tools = InMemorySaver(), [StructuredTool.from_function(self.bash)]

    def start(self, policy):
        driver = self

        class Model(ScriptedModel):
            def _generate(self, messages, *args, **kwargs):
                self.replies.append(driver.reply(messages))
                return super()._generate(messages)

        middleware = [GuardrailMiddleware(guard_for(policy))]
        self.graph = create_agent(Model(replies=[]), self.tools, middleware=middleware, checkpointer=self.saver)

    def send(self):
        self.invoke({"messages": [("user", TASK)]})

    def answer(self, answers):
        """A host that asks one question at a time raises the next on a resume."""
        answers = dict(answers)
        while due := {self.waiting[command]: answers.pop(command) for command in self.waiting if command in answers}:
            self.invoke(Command(resume=due.get(None, due)))

    def change_waiting_call(self, old, new):
        asked = self.graph.get_state(THREAD).values["messages"][-1]
        calls = [{**call, "args": {"command": new}} for call in asked.tool_calls]
        self.graph.update_state(THREAD, {"messages": [asked.model_copy(update={"tool_calls": calls})]})
        self.waiting = {new: None}

    def reply(self, messages):
        self.told |= {m.tool_call_id: m.text for m in messages if isinstance(m, ToolMessage)}
        if isinstance(move := self.next_move(), str):
            return AIMessage(move)
        return AIMessage("", tool_calls=[{"name": "bash", "args": {"command": move[id]}, "id": id} for id in move])

    def invoke(self, given):
        self.waiting = {pause.value["args"]["command"]: pause.id for pause in self.call(given).get("__interrupt__", ())}

    def call(self, given):
        return self.graph.invoke(given, THREAD)


class AsyncLangChain(LangChain):
    def call(self, given):
        return asyncio.run(self.graph.ainvoke(given, THREAD))


class ToolNode(LangChain):
    sees_replies = False

    def start(self, policy, **options):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [self.reply(state["messages"])]})
        graph.add_node("tools", GuardedToolNode(self.tools, guard_for(policy), **options))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        self.graph = graph.compile(self.saver)


class AsyncToolNode(ToolNode, AsyncLangChain):
    pass
