"""A Django form's fields for others to read: as a chat draws and posts them, and as a record shows them."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import Any

from django import forms
from django.db import models
from django.utils import formats, timezone
from django.utils.translation import gettext as _

#: Django shows these as text, in the local format. A browser's own inputs send ISO, which Django reads too.
_INPUT_TYPES = {
    forms.DateTimeInput: "datetime-local",
    forms.DateInput: "date",
    forms.SelectDateWidget: "date",
    forms.TimeInput: "time",
    forms.Textarea: "textarea",
    forms.widgets.ChoiceWidget: "select",
}


def described(form: forms.BaseForm) -> list[dict[str, Any]]:
    """The `fields` of a `genui-form`."""
    return [_field(bound) for bound in form]


def posted(form: forms.BaseForm) -> dict[str, Any]:
    """The answer that a chat sends for this form: what was typed if it is bound, else its initial values."""
    answer: dict[str, Any] = {}
    for bound in form:
        widget: Any = bound.field.widget
        value = bound.data if form.is_bound else bound.value()
        if isinstance(widget, forms.MultiWidget):
            names = [bound.html_name + suffix for suffix in widget.widgets_names]  # type: ignore[attr-defined]
            parts = value if isinstance(value, list | tuple) else widget.decompress(value)
            answer |= zip(names, parts or [None] * len(names), strict=False)
        else:
            answer[bound.html_name] = value
    return answer


def labelled(form: forms.BaseForm, cleaned: Mapping[str, Any]) -> list[list[str]]:
    """The label of each field that has a value, with that value in words."""
    worded = ((bound, _in_words(bound.field, cleaned.get(bound.name))) for bound in form)
    return [[str(bound.label), text] for bound, text in worded if text]


def with_zone(moment: datetime) -> str:
    local = timezone.localtime(moment) if timezone.is_aware(moment) else moment
    return f"{formats.date_format(local, 'DATETIME_FORMAT')} {formats.date_format(local, 'T')}"


def _in_words(field: forms.Field, value: Any) -> str:
    if isinstance(value, list | models.QuerySet):
        return ", ".join(_in_words(field, item) for item in value)
    if value is None or value == "":
        return ""
    if isinstance(field, forms.ModelChoiceField):
        return str(field.label_from_instance(value))
    if isinstance(field, forms.ChoiceField):
        labels = {option["value"]: option["label"] for option in _options(field.choices)}
        return labels.get(str(value), str(value))
    if isinstance(value, bool):
        return _("yes") if value else _("no")
    if isinstance(value, datetime):
        return with_zone(value)
    return formats.date_format(value) if isinstance(value, date) else str(value)


def _field(bound: forms.BoundField) -> dict[str, Any]:
    field, widget = bound.field, bound.field.widget
    own_type = getattr(widget, "input_type", "text")
    kind = next((kind for cls, kind in _INPUT_TYPES.items() if isinstance(widget, cls)), own_type)
    initial = bound.value()
    shown = {
        "name": bound.name,
        "label": str(bound.label),
        "type": kind,
        "required": field.required,
        "disabled": field.disabled or None,
        "value": initial if isinstance(initial, bool | list | None) else str(initial),
        "help": str(field.help_text) or None,
        "multiple": getattr(widget, "allow_multiple_selected", False) or None,
        "options": list(_options(widget.choices)) if kind == "select" else None,
    }
    shown |= {name: widget.attrs.get(name) for name in ("placeholder", "min", "max", "step")}
    return {key: value for key, value in shown.items() if value is not None}


def _options(choices: Any) -> Iterator[dict[str, str]]:
    for value, label in choices:
        if isinstance(label, list | tuple):
            yield from _options(label)
        else:
            yield {"label": str(label), "value": "" if value is None else str(value)}
