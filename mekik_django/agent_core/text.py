"""Values as text that a provider accepts, or that a customer can read."""

import json
import re
from typing import Any

from mekik_django.protocol.wire import to_wire

#: The most characters of one tool result that the model is given.
MAX_RESULT = 50_000


def as_text(value: Any, limit: int | None = None) -> str:
    """Text as it is and anything else as JSON: never blank, valid in UTF-8, and marked if cut at `limit`."""
    text = value if isinstance(value, str) else json.dumps(to_wire(value), ensure_ascii=False)
    if limit is not None and len(text) > limit:
        text = f"{text[:limit]} [cut: {len(text) - limit} more characters]"
    return text.encode(errors="replace").decode() if text.strip() else "(empty)"


def tool_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64]


def json_block(value: Any) -> str:
    """A value that is not text, as Markdown for the customer."""
    return f"```json\n{json.dumps(to_wire(value), ensure_ascii=False, indent=2)}\n```"
