"""Who may answer a pause that names a permission. The engine and the admin both ask here."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from enum import Enum, auto
from typing import Any

from django.apps import apps
from django.contrib.auth import get_permission_codename
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from mekik_django.engine.rules.questions import PauseRules


class Access(Enum):
    ALLOWED = auto()
    LACKS_PERMISSION = auto()
    OWN_CONVERSATION = auto()

    def __bool__(self) -> bool:
        return self is Access.ALLOWED


def may_answer(user: Any, rules: PauseRules, owner_pk: object = None) -> Access:
    """Whether the user may answer the pause. `owner_pk` names the Django user who owns its conversation."""
    if user is None or not user.is_authenticated or not _has_permission(user, rules):
        return Access.LACKS_PERMISSION
    is_owner = owner_pk is not None and str(user.pk) == str(owner_pk)
    return Access.OWN_CONVERSATION if is_owner else Access.ALLOWED


def answerable(user: Any, interrupts: QuerySet[Any]) -> QuerySet[Any]:
    """Those of these staff pauses that `may_answer` allows, and that the user has not approved yet."""
    others = interrupts.exclude(conversation__user=user.pk).order_by()
    plain = others.filter(object_model="")
    needed = plain.values_list("permission", flat=True).distinct()
    held = [permission for permission in needed if user.has_perm(permission)]
    by_model = defaultdict(list)
    for label, *row in others.exclude(object_model="").values_list(
        "object_model", "pk", "permission", "object_pk"
    ):
        by_model[label].append(row)
    allowed = []
    for label, rows in by_model.items():
        found = _objects(label, {object_pk for _pk, _permission, object_pk in rows})
        allowed += [pk for pk, permission, key in rows if _has_on(user, permission, found.get(key))]
    voted = apps.get_model("mekik_django", "Vote").objects.filter(user=user.pk, void=False)
    mine = plain.filter(permission__in=held) | others.filter(pk__in=allowed)
    return interrupts.filter(pk__in=mine.values("pk")).exclude(pk__in=voted.values("interrupt"))


def object_of(rules: PauseRules) -> Any:
    """The object on which the permission is needed, or `None` if it has been deleted."""
    assert rules.obj
    label, pk = rules.obj
    return _objects(label, [pk]).get(pk)


def doubt_about(permission: str) -> str:
    """A warning if the permission may be misspelt, and otherwise nothing."""
    declared = {
        f"{model._meta.app_label}.{codename}"
        for model in apps.get_models()
        for codename in (
            *(get_permission_codename(action, model._meta) for action in model._meta.default_permissions),
            *(codename for codename, _name in model._meta.permissions),
        )
    }
    if permission in declared or _is_in_the_table(permission):
        return ""
    doubt = _("No model declares the permission %(name)s, so perhaps only a superuser can decide.")
    near = get_close_matches(permission, declared, n=1, cutoff=0.8)
    hint = _("Was %(name)s meant?") % {"name": near[0]} if near else ""
    return f"{doubt % {'name': permission}} {hint}".strip()


def _has_permission(user: Any, rules: PauseRules) -> bool:
    if rules.obj is None:
        return bool(user.has_perm(rules.permission))
    return _has_on(user, str(rules.permission), object_of(rules))


def _has_on(user: Any, permission: str, obj: Any) -> bool:
    if obj is None:
        # The object has been deleted. `has_perm` without an object would let in everyone who has the
        # permission in general, so only a superuser may decide.
        return bool(user.is_active and getattr(user, "is_superuser", False))
    return bool(user.has_perm(permission, obj))


def _objects(label: str, pks: Iterable[str]) -> dict[str, Any]:
    try:
        model = apps.get_model(label)
    except LookupError:
        return {}
    return {str(pk): obj for pk, obj in model._base_manager.in_bulk(list(pks)).items()}


def _is_in_the_table(permission: str) -> bool:
    app_label, _dot, codename = permission.partition(".")
    # An app in memory may have no database at all, and a mere warning must not fail its pause.
    with suppress(Exception):
        rows = apps.get_model("auth", "Permission").objects
        return bool(rows.filter(content_type__app_label=app_label, codename=codename).exists())
    return False
