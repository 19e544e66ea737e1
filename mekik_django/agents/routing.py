"""Let a model choose one of several named routes."""

import re
from collections.abc import Mapping

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from mekik_django.agent_core.blocks import Input, as_content
from mekik_django.agent_core.endings import Ending
from mekik_django.agent_core.memory import History, exchanges_in
from mekik_django.agent_core.text import as_text
from mekik_django.agents.model import Speaker
from mekik_django.ilmek import Context
from mekik_django.integration.stop_reasons import ending_of, hit_token_limit

#: How many earlier exchanges the model sees, so that "yes, that one" goes where the last message went.
RECENT = 3


async def route(
    ctx: Context,
    model: BaseChatModel,
    input: Input,
    routes: Mapping[str, str],
    *,
    fallback: str,
    history: History | None = None,
    key: str = "route",
) -> str:
    """Return the name of the route whose description fits `input`, in one journaled round that shows nothing.

    The answer is read without regard to case: the exact name, else the longest name in it, else `fallback`.
    A refusal gives `fallback` too.
    """
    if not routes:
        raise ValueError("route needs at least one route, as {name: description}")
    lines = ["Choose the route for the user's message. Answer with its name and nothing else.", ""]
    lines += [f"{name}: {description}" for name, description in routes.items()]
    earlier = [
        f"{message['role']}: {as_text(message['content'], 500)}"
        for exchange in exchanges_in(history or (), input)[-RECENT:]
        for message in exchange["messages"]
        if message["role"] != "tool" and message["content"]
    ]
    # The history goes in as a user's message, so that a customer's words never get the system prompt's
    # weight. Its tool calls are left out, because a provider refuses those unless their tools are offered.
    messages = (
        [HumanMessage("\n".join(["The conversation before the message:", *earlier]))] if earlier else []
    )
    prompt = [SystemMessage("\n".join(lines)), *messages, HumanMessage(as_content(input))]
    speaker = Speaker(
        ctx, stream=False, copes_with=lambda reply: _is_refused(reply) or hit_token_limit(reply)
    )
    reply = await speaker.ask(model, prompt, (), key)
    if _is_refused(reply):
        return fallback
    answer = reply.text.casefold()
    # An exact name is also the longest one found.
    found = [
        name for name in routes if re.search(rf"(?<![^\W_]){re.escape(name.casefold())}(?![^\W_])", answer)
    ]
    name = max(found, key=len, default=fallback)
    # A router often has a tight token limit. Under it, "refund" may be the start of "refund_status".
    may_go_on = any(other.casefold().startswith(name.casefold()) for other in routes if other != name)
    return fallback if may_go_on and hit_token_limit(reply) else name


def _is_refused(reply: AIMessage) -> bool:
    return ending_of(reply) is Ending.REFUSED
