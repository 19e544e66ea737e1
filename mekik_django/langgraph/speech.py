"""Shows the messages that a run's nodes add, and its output: each once, and in order with its tokens.

Most messages are shown when their node returns. Three kinds wait, because they may not be for the customer:

- A reply that a model did not stream waits for the next thing to be shown, so a guardrail can replace it.
- A message of a subgraph that a function calls waits until that subgraph streams or pauses. If it does
  neither, only what the function hands on is shown.
- A quiet model's reply is shown only as the last word before a pause or the end.

The ledger notes what was shown, so that nothing is shown again after a pause or a crash.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.constants import START

from mekik_django.engine.rules.records import digest
from mekik_django.langgraph.context import Context, Stage, task_of
from mekik_django.langgraph.history import added, converted, last_said, messages_in, since
from mekik_django.langgraph.ledger import Ledger
from mekik_django.langgraph.outline import Outline
from mekik_django.langgraph.threads import call_on
from mekik_django.langgraph.wording import as_text, is_hidden, with_ending

# The keys of the ledger's notes. The last four are followed by a channel, a message's id or a text's digest.
#: What `last_said` gave before the turn's input.
_BEFORE = "said"
#: The run has written the `reply` channel, and has shown anything but traces.
_REPLIED, _SPOKE = "replied", "spoke"
_WROTE, _QUIET, _STREAMED = "wrote:", "quiet:", "streamed:"
#: Its value lists the tasks that said the text, with those that they ran in.
_TOLD = "told:"


class Speech:
    def __init__(self, stage: Stage, ledger: Ledger, outline: Outline, *, has_reply: bool) -> None:
        """With `has_reply`, the app or a channel words the turn's reply, and no node's message is shown."""
        self._session = stage.session
        self._ledger = ledger
        self._notes = ledger.notes
        self._outline = outline
        self._has_reply = has_reply
        #: Each with the node that added it. Only the turn's loop touches this.
        self._waiting: list[tuple[BaseMessage, Context]] = []
        self._unstreamed: set[str | None] = set()
        #: The ids of the tasks whose nodes have run.
        self._ran: set[str] = set()
        #: The text that helpers such as `mekik.stream_text` have shown since the last node ended.
        self._from_helpers: list[str] = []

    # These may be called from any thread.

    def note_streamed(self, text: str) -> None:
        if text.strip():
            self._ledger.note(_STREAMED + digest(text.strip()))

    def note_unstreamed(self, reply: AIMessage) -> None:
        self._unstreamed.add(reply.id)

    def note_quiet(self, reply: AIMessage) -> None:
        if reply.text:
            self._ledger.note(f"{_QUIET}{reply.id}")

    def model_began(self) -> None:
        call_on(self._session.loop, self._show_waiting)

    def model_speaks(self, caller: Context | None) -> None:
        call_on(self._session.loop, self._show_waiting, caller)

    def node_returned(self, node: Context, output: Any) -> None:
        self._ran.add(task_of(node._namespace))
        returned = messages_in(output) if self._may_speak(node) else []
        call_on(self._session.loop, self._take, node, added(node._given, returned), returned)

    def node_paused(self, node: Context) -> None:
        if self._may_speak(node):
            call_on(self._session.loop, self.before_pause, node._given, node)

    # These are called on the turn's loop.

    def begin_after(self, history: Sequence[BaseMessage]) -> None:
        self._ledger.note(_BEFORE, last_said(history)[0])

    def before_emitting(self, payload: Any) -> None:
        match payload:
            case {"type": "token", "text": str(text)}:
                self._from_helpers.append(text)
                self._ledger.note(_SPOKE)
            case {"$mekik": "genui" | "message"}:
                self._ledger.note(_SPOKE)
        self._show_waiting()

    def task_wrote(self, task_id: str, writes: Mapping[str, Any]) -> None:
        """For the tasks of the served graph."""
        if "reply" in writes:
            self._ledger.note(_REPLIED)
        for name in writes.keys() & self._outline.outputs:
            self._ledger.note(_WROTE + name)
        if task_id not in self._ran and not self._has_reply:
            # Its result came from LangGraph's cache.
            for message in since(HumanMessage, converted(writes.get("messages"))):
                self._say_once(self._words_of(message))

    def before_pause(self, state: Any, node: Context | None = None) -> None:
        if not self._has_reply:
            self._show_waiting(node)
            self._say_once(self._last_word(messages_in(state)))

    def at_the_end(self, state: Any) -> Any:
        """Show what the finished run has yet to say. With `has_reply`, return the reply instead."""
        messages = messages_in(state)
        if self._has_reply:
            return state.get("reply") if _REPLIED in self._notes else self._last_word(messages)
        self.before_pause(messages)
        written = [name for name in self._outline.outputs if _WROTE + name in self._notes]
        output = self._outline.output_in(state, written)
        # If the run ends on a tool's result, or has no messages, what it has shown so far was not the answer.
        ends_on_output = isinstance(messages[-1], ToolMessage) if messages else isinstance(output, str)
        if _SPOKE not in self._notes:
            self._say_once(as_text(output) or self._unread_results(messages))
        elif ends_on_output:
            self._say_once(as_text(output))
        return None

    def _take(self, node: Context, new: Sequence[BaseMessage], returned: Sequence[BaseMessage]) -> None:
        self.note_streamed("".join(self._from_helpers))
        self._from_helpers.clear()
        # What the node has removed or replaced, or kept back from its subgraph, is not to be shown.
        gone = {each.id for each in returned if each.type == "remove" or each in new} - {None}
        self._waiting = [
            (message, author)
            for message, author in self._waiting
            if message.id not in gone and self._calling_function(author) is not node
        ]
        new = [each for each in new if self._words_of(each) and f"{_QUIET}{each.id}" not in self._notes]
        self._waiting += [(message, node) for message in new]
        if any(each.id is None or each.id not in self._unstreamed for each in new):
            self._show_waiting()

    def _show_waiting(self, speaker: Context | None = None) -> None:
        """`speaker` is a node that streams or pauses, which shows that its subgraph talks to the customer."""
        if not self._waiting:
            return
        heard = (None, *(speaker._callers if speaker else ()))
        due = [each for each in self._waiting if self._calling_function(each[1]) in heard]
        self._waiting = [each for each in self._waiting if self._calling_function(each[1]) not in heard]
        for message, node in due:
            text = self._words_of(message)
            # Another task may say the same words again, but not this one or those that it ran in.
            if node._namespace not in self._notes.get(_told(text), ()):
                self._say(text, [each._namespace for each in (*node._callers, node)])

    def _say_once(self, text: str) -> None:
        if _told(text) not in self._notes and not self._was_streamed(text):
            self._say(text, ())

    def _say(self, text: str, tasks: Sequence[str]) -> None:
        # There is no `await` between the frame and its note, so they are committed together.
        if text.strip():
            self._session.emit({"$mekik": "message", "messageType": "text", "data": {"text": text}})
            self._ledger.note(_told(text), [*self._notes.get(_told(text), ()), *tasks])

    def _may_speak(self, node: Context) -> bool:
        """Whether its messages are for the customer. A subgraph's are only if it got the customer's."""
        if self._has_reply or node.node == START or node._is_in_tool or node._is_task:
            return False
        if not node._callers:
            return True
        requests = [each for each in node._callers[0]._given if isinstance(each, HumanMessage)]
        return bool(requests) and requests[-1].content in (each.content for each in node._given)

    def _calling_function(self, node: Context) -> Context | None:
        """The innermost node around this one that is not itself a subgraph, but code that calls one."""
        depth = self._outline.nested_subgraphs([each.node for each in node._callers])
        return node._callers[-1] if depth < len(node._callers) else None

    def _words_of(self, message: BaseMessage) -> str:
        """What is still to be shown of a message."""
        if is_hidden(message) or self._was_streamed(message.text):
            return ""
        if isinstance(message, AIMessage):
            return with_ending(message)
        is_result = isinstance(message, ToolMessage) and message.status != "error"
        return str(message.text) if is_result and self._outline.returns_direct(message.name) else ""

    def _was_streamed(self, text: str) -> bool:
        # Release 0.1.0 noted a text with the space around it.
        return any(_STREAMED + digest(each) in self._notes for each in (text.strip(), text))

    def _last_word(self, messages: Sequence[BaseMessage]) -> str:
        key, message = last_said(messages)
        return self._words_of(message) if message and key != self._notes.get(_BEFORE) else ""

    def _unread_results(self, messages: Sequence[BaseMessage]) -> str:
        """A graph that ends after its tools has no model to read their results, so they are its answer."""
        last = since(AIMessage, since(HumanMessage, messages))
        results = (each for each in last if isinstance(each, ToolMessage) and each.status != "error")
        return "\n\n".join(
            each.text for each in results if self._outline.is_traced(each.name) and not is_hidden(each)
        )


def _told(text: str) -> str:
    return _TOLD + digest(text.strip())
