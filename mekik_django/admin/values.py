"""JSON values as escaped HTML that a person can read. Nothing in them becomes a link, an image or markup."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from django.http import QueryDict
from django.utils import timezone
from django.utils.html import escape, format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext as _

MAX_DEPTH = 6
#: Above this many characters, a value is shown as JSON: laying it out would take too long.
MAX_LAID_OUT = 20_000
#: A list goes on one line if none of its values has more characters than this.
SHORT = 30
_YEAR_9999 = 253_370_764_800_000

_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")


def as_html(value: Any) -> SafeString:
    if not isinstance(value, str) and len(text := as_json(value)) > MAX_LAID_OUT:
        return format_html("<pre>{}</pre>", text)
    return _laid_out(value, 0)


def as_pairs(pairs: Iterable[Iterable[str]]) -> SafeString:
    return format_html("<dl>{}</dl>", format_html_join("", "<dt>{}</dt><dd>{}</dd>", pairs))


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_speech(text: str) -> SafeString:
    """A bot's text, with its bold words as the chat shows them."""
    return mark_safe(_BOLD.sub(r"<strong>\1</strong>", escape(text)))


def typed_in(posted: QueryDict, name: str) -> str:
    """A text area's value, with plain line ends and no space around it."""
    return "\n".join(posted.get(name, "").splitlines()).strip()


def whole_number(text: str) -> int | None:
    """The number in a request's parameter, or `None` if it is none or would not fit a database's integer."""
    return int(text) if text.isdecimal() and len(text) < 19 else None


def as_time(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(
        min(max(milliseconds, 0), _YEAR_9999) / 1000, timezone.get_current_timezone()
    )


def _laid_out(value: Any, depth: int) -> SafeString:
    if isinstance(value, bool):
        return escape(_("yes") if value else _("no"))
    if not isinstance(value, Mapping | list) or not value or depth == MAX_DEPTH:
        return escape(value if isinstance(value, str) else as_json(value))
    if isinstance(value, list):
        if all(isinstance(item, int | float | str) and len(str(item)) <= SHORT for item in value):
            return format_html_join(" · ", "{}", ([_laid_out(item, depth)] for item in value))
        return format_html("<ul>{}</ul>", _each("<li>{}</li>", value, depth))
    if _is_table(value):
        rest = {key: item for key, item in value.items() if key not in ("columns", "rows")}
        rows = format_html_join("", "<tr>{}</tr>", ([_each("<td>{}</td>", r, depth)] for r in value["rows"]))
        head = _each('<th scope="col">{}</th>', value["columns"], depth)
        before = _laid_out(rest, depth) if rest else ""
        return format_html("{}<table><thead><tr>{}</tr></thead><tbody>{}</tbody></table>", before, head, rows)
    return as_pairs((key, _laid_out(item, depth + 1)) for key, item in value.items())


def _each(markup: str, values: Iterable[Any], depth: int) -> SafeString:
    return format_html_join("", markup, ([_laid_out(value, depth + 1)] for value in values))


def _is_table(value: Mapping[str, Any]) -> bool:
    columns, rows = value.get("columns"), value.get("rows")
    return isinstance(columns, list) and isinstance(rows, list) and all(isinstance(r, list) for r in rows)
