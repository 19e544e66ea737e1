"""One call to a model, whichever framework makes it: the budget before it, its span, and its usage."""

from collections.abc import Mapping
from typing import Any

from mekik_django.engine.rules.records import Usage, one_line
from mekik_django.engine.scope import current_turn
from mekik_django.engine.tracing import Span

MAX_NAME_LENGTH = 200


async def require_budget() -> None:
    """Raise `BudgetSpent` if the turn's owner may not call a model now."""
    if scope := current_turn.get():
        await scope.require_budget()


class ModelCall:
    """Make it just before the call. `end` may be called from any thread."""

    def __init__(self, model: str, parent: Span | None = None) -> None:
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
        self.span = Span(f"chat {model}".strip(), attributes, parent=parent, is_client=True)
        self._model = model
        self._scope = current_turn.get()

    def end(
        self,
        tokens: Mapping[str, Any] | None,
        *,
        model: str | None = None,
        provider: str | None = None,
        error: BaseException | None = None,
    ) -> None:
        """With what the model reported. `tokens` has `input_tokens` and `output_tokens`."""
        counts = [int((tokens or {}).get(kind) or 0) for kind in ("input_tokens", "output_tokens")]
        usage = Usage(one_line(str(model or self._model), MAX_NAME_LENGTH), *counts)
        self.span.set({"gen_ai.response.model": model, "gen_ai.provider.name": provider})
        if any(counts):
            self.span.set({"gen_ai.usage.input_tokens": counts[0], "gen_ai.usage.output_tokens": counts[1]})
        self.span.end(error)
        # A call that was cut off is not expected to have reported anything.
        if self._scope and (any(counts) or error is None):
            self._scope.record_usage(usage)
