"""One call to a model, whichever framework makes it: the budget before it, its span, and its usage."""

from collections.abc import Iterable, Mapping
from math import ceil
from typing import Any

from mekik_django.engine.rules.records import Usage, one_line
from mekik_django.engine.scope import current_turn
from mekik_django.engine.tracing import Span

MAX_NAME_LENGTH = 200
#: The usual rule of thumb for English.
CHARACTERS_PER_TOKEN = 4


async def require_budget() -> None:
    """Raise `BudgetSpent` if the turn's owner may not call a model now."""
    if scope := current_turn.get():
        await scope.require_budget()


class ModelCall:
    """The span and the usage of one call. Create it just before the call, and `end` it from any thread."""

    def __init__(self, model: str, parent: Span | None = None, *, prompt: Iterable[str] = ()) -> None:
        """`prompt` has the text of each message. It is read only if the usage has to be estimated."""
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
        self.span = Span(f"chat {model}".strip(), attributes, parent=parent, is_client=True)
        self._model = model
        self._scope = current_turn.get()
        self._prompt = prompt
        self._characters = 0

    def received(self, text: str) -> None:
        self._characters += len(text)

    def end(
        self,
        tokens: Mapping[str, Any] | None,
        *,
        model: str | None = None,
        provider: str | None = None,
        error: BaseException | None = None,
    ) -> None:
        """End the span and record the usage. `tokens` has the model's `input_tokens` and `output_tokens`."""
        given, got = (int((tokens or {}).get(kind) or 0) for kind in ("input_tokens", "output_tokens"))
        self.span.set({"gen_ai.response.model": model, "gen_ai.provider.name": provider})
        if given or got:
            self.span.set({"gen_ai.usage.input_tokens": given, "gen_ai.usage.output_tokens": got})
        self.span.end(error)
        if self._scope is None:
            return
        name = one_line(str(model or self._model), MAX_NAME_LENGTH)
        if given or got or error is None:
            self._scope.record_usage(Usage(name, given, got))
        elif self._characters:
            # Providers report usage at the end of a reply, and this one was cut off. Without an estimate, a
            # customer who stopped each reply just before its end would never spend their budget.
            sizes = sum(map(len, self._prompt)), self._characters
            given, got = (ceil(size / CHARACTERS_PER_TOKEN) for size in sizes)
            self._scope.record_usage(Usage(name, given, got, is_estimate=True))
