"""A Django form as the question of a pause: how its answer is checked, stored and read back."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from django import forms
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import models
from django.utils.module_loading import import_string

from mekik_django.engine.rules.questions import Pause
from mekik_django.ilmek import GraphChanged, Unstorable, codec
from mekik_django.integration.form_fields import labelled, posted
from mekik_django.integration.threads import run_sync
from mekik_django.protocol.errors import InvalidAnswer

_CLEANED = "$cleaned"
_BROKEN = "$broken"


class Filled(NamedTuple):
    #: `cleaned_data`, in the shape of `store`.
    data: dict[str, Any]
    #: Each field's label, and its value as the form showed it.
    labels: list[list[str]]


def path_of(form_class: type[forms.BaseForm]) -> str:
    if not (isinstance(form_class, type) and issubclass(form_class, forms.BaseForm)):
        raise ImproperlyConfigured(f"form= takes a Django form class, not {form_class!r}")
    path = f"{form_class.__module__}.{form_class.__qualname__}"
    if "." in form_class.__qualname__:
        raise ImproperlyConfigured(
            f"{path} must be at the top level of its module, so that it can be imported"
        )
    return path


def reference_to(obj: Any) -> list[str]:
    if not isinstance(obj, models.Model) or obj.pk is None:
        raise TypeError(f"obj= takes a saved model instance, not this {type(obj).__name__}")
    if isinstance(obj.pk, tuple):
        raise TypeError(f"obj= cannot take a {obj._meta.label}, because its primary key has several fields")
    return [obj._meta.label, str(obj.pk)]


async def store_initial(initial: Mapping[str, Any]) -> dict[str, Any]:
    # This awaits only if it must query. Decisions that a node asks concurrently get their keys in the order
    # in which they get past here, and an await could make that order differ when the node runs again.
    must_query = any(isinstance(value, models.QuerySet) for value in initial.values())
    return await run_sync(partial(store, initial)) if must_query else store(initial)


def form_class(pause: Pause) -> type[forms.BaseForm]:
    try:
        found = import_string(str(pause.rules.form))
    except ImportError as error:
        raise ImproperlyConfigured(f"an open pause needs the form {pause.rules.form}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, forms.BaseForm)):
        raise ImproperlyConfigured(f"an open pause names {pause.rules.form}, which is no Django form")
    return found


def build(pause: Pause, data: Any = None) -> forms.BaseForm:
    rules = pause.rules
    options = {"initial": _initial(rules.initial)} if rules.initial else {}
    form = form_class(pause)(*([] if data is None else [data]), **options)  # type: ignore[arg-type]
    if rules.prefill is not None:
        # Each field starts with the value that it had when the pause opened. Its default may have changed
        # since, in the database or in a deploy, and an approval must not authorise a value that nobody saw.
        form.initial = {**form.initial, **dict.fromkeys(form.fields), **_initial(rules.prefill)}
    return form


def with_changes(pause: Pause, changes: Mapping[str, Any]) -> forms.BaseForm:
    """The pause's form as it was shown, bound with these fields changed."""
    blank = build(pause)
    shown = posted(blank)
    # A misspelt name would otherwise approve the very value that its sender meant to change.
    if unknown := changes.keys() - shown.keys() - blank.fields.keys():
        raise InvalidAnswer(pause.id, {name: ["The form has no such field."] for name in unknown})
    return build(pause, shown | _as_posted(changes))


def clean(pause: Pause, answer: Any, *, prefilled: bool = False, optional: bool = False) -> Filled:
    """Validate the answer, or raise `InvalidAnswer`.

    With `prefilled`, a field that it leaves out keeps its initial value. With `optional`, a form with errors
    passes too, and gives the fields that were filled in well.

    If the form itself is broken, that is stored, and `restore` raises it in the node. An error here would
    leave a pause that nobody can answer.
    """
    try:
        form_class(pause)
    except ImproperlyConfigured:
        return Filled({_BROKEN: f"the form {pause.rules.form} no longer exists"}, [])
    if not isinstance(answer, Mapping):
        raise InvalidAnswer(pause.id, {"__all__": ["The answer must be an object with the form's fields."]})
    form = with_changes(pause, answer) if prefilled else build(pause, _as_posted(answer))
    try:
        valid = form.is_valid()
    except (TypeError, AttributeError) as error:
        # Fields expect what a browser posts, and JSON can hold a list where they expect a string.
        if all(not isinstance(value, Mapping | list) for value in answer.values()):
            raise
        raise InvalidAnswer(pause.id, {"__all__": ["A field was given a list or an object."]}) from error
    if not valid and not optional:
        raise InvalidAnswer(pause.id, {name: list(map(str, errors)) for name, errors in form.errors.items()})
    cleaned = {name: value for name, value in form.cleaned_data.items() if valid or answer.get(name)}
    try:
        return Filled(store(cleaned), labelled(form, cleaned))
    except Unstorable as error:
        return Filled({_BROKEN: f"{pause.rules.form}: {error}"}, [])


def store(values: Mapping[str, Any]) -> dict[str, Any]:
    """A form's values in a shape that can be stored and compared: model instances become references."""
    plain, references = {}, {}
    for name, value in values.items():
        if isinstance(value, models.Model):
            references[name] = {"model": value._meta.label, "pk": value.pk}
        elif isinstance(value, models.QuerySet):
            references[name] = {"model": value.model._meta.label, "pks": sorted(row.pk for row in value)}
        elif value and isinstance(value, list) and isinstance(value[0], models.Model):
            references[name] = {"model": value[0]._meta.label, "pks": sorted(row.pk for row in value)}
        else:
            try:
                plain[name] = codec.copy(value)
            except Unstorable as error:
                raise Unstorable(f"the field {name!r}: {error}") from error
    return {_CLEANED: plain, "references": codec.copy(references)}


def merged(stored: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Stored data with these plain values beside its own, or in their place."""
    references = {name: each for name, each in stored.get("references", {}).items() if name not in values}
    return {**stored, _CLEANED: {**stored.get(_CLEANED, {}), **values}, "references": references}


def restore(stored: Any) -> Any:
    """The inverse of `store`. A timeout's default was never stored that way, and is returned as it is."""
    if isinstance(stored, Mapping) and _BROKEN in stored:
        raise GraphChanged(stored[_BROKEN])
    if not (isinstance(stored, Mapping) and _CLEANED in stored):
        return stored
    cleaned = dict(stored[_CLEANED])
    for name, reference in stored["references"].items():
        rows = _rows(reference)
        cleaned[name] = rows if "pks" in reference else rows.get()
    return cleaned


def with_primary_keys(stored: Mapping[str, Any] | None) -> dict[str, Any]:
    """Stored data with a key in place of each model instance. It needs no query, and no row to exist."""
    references = (stored or {}).get("references", {})
    keys = {name: reference.get("pks", reference.get("pk")) for name, reference in references.items()}
    return {**(stored or {}).get(_CLEANED, {}), **keys}


def is_broken(stored: Mapping[str, Any]) -> bool:
    return _BROKEN in stored


def _initial(stored: Mapping[str, Any] | None) -> dict[str, Any]:
    """Like `restore`, but a row that has been deleted leaves its field empty."""
    values = with_primary_keys(stored)
    for name, reference in (stored or {}).get("references", {}).items():
        values[name] = list(_rows(reference)) if "pks" in reference else _rows(reference).first()
    return values


def _rows(reference: Mapping[str, Any]) -> models.QuerySet[Any]:
    keys = reference["pks"] if "pks" in reference else [reference["pk"]]
    rows: models.QuerySet[Any] = apps.get_model(reference["model"])._default_manager.filter(pk__in=keys)
    return rows


def _as_posted(answer: Mapping[str, Any]) -> dict[str, Any]:
    """The answer with its numbers and booleans as text, which is what a form's fields expect."""
    scalars = {name: json.dumps(value) for name, value in answer.items() if isinstance(value, int | float)}
    return {**answer, **scalars}
