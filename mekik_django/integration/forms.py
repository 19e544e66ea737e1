"""A Django form as the question of a pause: how the chat shows it, and how its answer is checked and kept."""

from collections.abc import Iterator, Mapping
from typing import Any

from django import forms
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import models
from django.utils.module_loading import import_string

from mekik_django.engine.rules.records import Pause
from mekik_django.ilmek import GraphChanged, Unstorable, codec
from mekik_django.protocol.errors import InvalidAnswer

_CLEANED = "$cleaned"
_BROKEN = "$broken"
#: Django shows these as text, in the local format. A browser's own inputs send ISO, which Django reads too.
_INPUT_TYPES = {
    forms.DateTimeInput: "datetime-local",
    forms.DateInput: "date",
    forms.TimeInput: "time",
    forms.Textarea: "textarea",
    forms.widgets.ChoiceWidget: "select",
}


def path_of(form_class: type[forms.BaseForm]) -> str:
    if not (isinstance(form_class, type) and issubclass(form_class, forms.BaseForm)):
        raise ImproperlyConfigured(f"form= takes a Django form class, not {form_class!r}")
    path = f"{form_class.__module__}.{form_class.__qualname__}"
    if "." in form_class.__qualname__:
        raise ImproperlyConfigured(
            f"{path} must be at the top level of its module, so that it can be imported"
        )
    return path


def describe(pause: Pause) -> dict[str, Any]:
    """A `genui-form` that shows the pause's form."""
    form = form_class(pause)()
    if form.is_multipart():
        raise ImproperlyConfigured(f"{pause.rules.form} has a file field, which no answer can carry")
    return {"component": "genui-form", "props": {"fields": [_field(bound) for bound in form]}}


def form_class(pause: Pause) -> type[forms.BaseForm]:
    try:
        found = import_string(str(pause.rules.form))
    except ImportError as error:
        raise ImproperlyConfigured(f"an open pause needs the form {pause.rules.form}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, forms.BaseForm)):
        raise ImproperlyConfigured(f"an open pause names {pause.rules.form}, which is no Django form")
    return found


def clean(pause: Pause, answer: Any) -> dict[str, Any]:
    """`cleaned_data` in a shape that can be stored: model instances become references.

    If the form itself is broken, that is stored too, and `restore` raises it in the node. An error here
    would leave a pause that nobody can answer.
    """
    try:
        cls = form_class(pause)
    except ImproperlyConfigured:
        return {_BROKEN: f"the form {pause.rules.form} no longer exists"}
    if not isinstance(answer, Mapping):
        raise InvalidAnswer(pause.id, {"__all__": ["The answer must be an object with the form's fields."]})
    form = cls({name: _as_posted(value) for name, value in answer.items()})
    try:
        valid = form.is_valid()
    except (TypeError, AttributeError) as error:
        # Fields expect what a browser posts, and JSON can hold a list where they expect a string.
        if all(not isinstance(value, Mapping | list) for value in answer.values()):
            raise
        raise InvalidAnswer(pause.id, {"__all__": ["A field was given a list or an object."]}) from error
    if not valid:
        raise InvalidAnswer(pause.id, {name: list(map(str, errors)) for name, errors in form.errors.items()})
    values, references = {}, {}
    for name, value in form.cleaned_data.items():
        if isinstance(value, models.Model):
            references[name] = {"model": value._meta.label, "pk": value.pk}
        elif isinstance(value, models.QuerySet):
            references[name] = {"model": value.model._meta.label, "pks": [row.pk for row in value]}
        else:
            try:
                values[name] = codec.copy(value)
            except Unstorable as error:
                return {_BROKEN: f"the field {name!r} of {pause.rules.form}: {error}"}
    return {_CLEANED: values, "references": references}


def restore(stored: Any) -> Any:
    """The inverse of `clean`. A timeout's default never went through the form, and passes as it is."""
    if isinstance(stored, Mapping) and _BROKEN in stored:
        raise GraphChanged(stored[_BROKEN])
    if not (isinstance(stored, Mapping) and _CLEANED in stored):
        return stored
    cleaned = dict(stored[_CLEANED])
    for name, reference in stored["references"].items():
        rows = apps.get_model(reference["model"])._default_manager
        many = "pks" in reference
        cleaned[name] = rows.filter(pk__in=reference["pks"]) if many else rows.get(pk=reference["pk"])
    return cleaned


def _as_posted(value: Any) -> Any:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int | float) else value


def _field(bound: forms.BoundField) -> dict[str, Any]:
    field, widget = bound.field, bound.field.widget
    own_type = getattr(widget, "input_type", "text")
    kind = next((kind for cls, kind in _INPUT_TYPES.items() if isinstance(widget, cls)), own_type)
    initial = bound.value()
    described = {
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
    described |= {name: widget.attrs.get(name) for name in ("placeholder", "min", "max", "step")}
    return {key: value for key, value in described.items() if value is not None}


def _options(choices: Any) -> Iterator[dict[str, str]]:
    for value, label in choices:
        if isinstance(label, list | tuple):
            yield from _options(label)
        else:
            yield {"label": str(label), "value": "" if value is None else str(value)}
