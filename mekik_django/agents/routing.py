"""Let a model choose one of several named routes."""

import re
from collections.abc import Mapping, Sequence

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage

from mekik_django.agents.memory import Exchange
from mekik_django.agents.model import ask_model
from mekik_django.agents.text import as_text
from mekik_django.ilmek import Context

#: How many earlier exchanges the model sees, so that "yes, that one" goes where the last message went.
RECENT = 3


async def route(
    ctx: Context,
    model: BaseChatModel,
    input: str,
    routes: Mapping[str, str],
    *,
    fallback: str,
    history: Sequence[Exchange] | None = None,
    key: str = "route",
) -> str:
    """Return the name of the route whose description fits `input`, in one journaled round that shows nothing.

    The answer is read without regard to case: the exact name, else the longest name in it, else `fallback`.
    """
    if not routes:
        raise ValueError("route needs at least one route, as {name: description}")
    lines = ["Choose the route for the user's message. Answer with its name and nothing else.", ""]
    lines += [f"{name}: {description}" for name, description in routes.items()]
    earlier = [
        f"{message['role']}: {as_text(message['content'], 500)}"
        for exchange in (history or [])[-RECENT:]
        for message in exchange["messages"]
        if message["role"] != "tool" and message["content"]
    ]
    # As the user's words, not the system's, and without tool calls, which need their tools on offer.
    messages = (
        [HumanMessage("\n".join(["The conversation before the message:", *earlier]))] if earlier else []
    )
    reply = await ask_model(
        ctx,
        model,
        [SystemMessage("\n".join(lines)), *messages, HumanMessage(as_text(input))],
        stream=False,
        key=key,
    )
    answer = reply.text.casefold()
    # An exact name is also the longest one found.
    found = [
        name for name in routes if re.search(rf"(?<![^\W_]){re.escape(name.casefold())}(?![^\W_])", answer)
    ]
    return max(found, key=len, default=fallback)
