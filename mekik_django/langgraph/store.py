"""A LangGraph store, for what a graph remembers across conversations, on the Django ORM."""

import asyncio
import json
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from django.apps import apps
from django.db.models import QuerySet
from django.utils import timezone
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)
from langgraph.store.memory import InMemoryStore

from mekik_django.conf import mekik_settings
from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.records import digest
from mekik_django.engine.runtime import Run
from mekik_django.ilmek import codec
from mekik_django.integration.threads import run_sync, submit
from mekik_django.langgraph.threads import tidy
from mekik_django.stores.memory import InMemoryStorage
from mekik_django.stores.owner_ids import owner_for, owner_id, owner_key_in
from mekik_django.stores.transactions import writing

AnyItem = TypeVar("AnyItem", bound=Item)

#: A row's `path` has this many characters for each of the first labels of its namespace.
_PER_LABEL, _INDEXED_LABELS = 16, 10
_OPERATORS = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}

_in_memory: WeakKeyDictionary[Storage, InMemoryStore] = WeakKeyDictionary()


def user_id_of(user: Any, tenant: str = "") -> str:
    """The `user_id` that a graph gets in the conversations of this Django user."""
    return owner_id(owner_for(user.pk, str(tenant)))


def store_for(run: Run) -> BaseStore | None:
    """For a graph that has no store, one that lives where the conversations do."""
    storage = run.checkpointer.storage
    if isinstance(storage, InMemoryStorage):
        return _in_memory.setdefault(storage, InMemoryStore())
    alias = getattr(storage, "alias", None)
    return _TurnStore(run, alias) if alias else None


class DjangoStore(BaseStore):
    """Keeps items in the database `using`, by default that of the `MEKIK` setting.

    It has no vector search: `search` ignores `query`, and gives the latest changed first.
    """

    def __init__(self, *, using: str | None = None) -> None:
        self._using = using

    @property
    def using(self) -> str:
        return self._using or mekik_settings().database

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return self._batch([*ops])
        # Async nodes call the sync methods, since `InMemoryStore` lets them. Django refuses that on a loop.
        return submit(partial(self._batch, [*ops]), "engine").result()

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await run_sync(partial(self._batch, [*ops]), "engine")

    @tidy
    def _batch(self, ops: Sequence[Op]) -> list[Result]:
        # As in LangGraph's own stores, the reads of a batch do not see its writes.
        results = [None if isinstance(op, PutOp) else self._read(op) for op in ops]
        if puts := [op for op in ops if isinstance(op, PutOp)]:
            with writing(self.using):
                self._before_writing()
                for op in puts:
                    self._put(op)
        return results

    def _before_writing(self) -> None:
        """Called first in the transaction."""

    def _read(self, op: GetOp | SearchOp | ListNamespacesOp) -> Result:
        if isinstance(op, GetOp):
            row = self._rows.filter(digest=digest(*op.namespace, op.key)).first()
            return None if row is None else _item(Item, row)
        if isinstance(op, SearchOp):
            return [*islice(self._search(op), op.offset, op.offset + op.limit)]
        conditions = op.match_conditions or ()
        prefix = next((each.path for each in conditions if each.match_type == "prefix"), ())
        # Not `distinct()`, for which MariaDB and MySQL ignore letter case.
        rows = self._under(() if "*" in prefix else prefix).values_list("namespace", flat=True)
        namespaces = (tuple(json.loads(each)) for each in rows)
        found = {each[: op.max_depth] for each in namespaces if all(_meets(each, c) for c in conditions)}
        return sorted(found)[op.offset : op.offset + op.limit]

    def _search(self, op: SearchOp) -> Iterator[SearchItem]:
        prefix = tuple(op.namespace_prefix)
        rows = self._under(prefix).order_by("-updated_at", "-id")
        for item in map(partial(_item, SearchItem), rows[: op.offset + op.limit] if _is_exact(op) else rows):
            if item.namespace[: len(prefix)] == prefix and _fits(item.value, op.filter or {}):
                yield item

    def _put(self, op: PutOp) -> None:
        key = digest(*op.namespace, op.key)
        if op.value is None:
            self._rows.filter(digest=key).delete()
            return
        changed = {"value": codec.dumps(dict(op.value)), "updated_at": timezone.now()}
        new = {
            "path": _path(op.namespace),
            "namespace": json.dumps(op.namespace),
            "key": json.dumps(op.key),
            "owner_key": owner_key_in([*op.namespace, op.key]),
            "created_at": changed["updated_at"],
        }
        self._rows.update_or_create(digest=key, defaults=changed, create_defaults=new | changed)

    def _under(self, prefix: Sequence[str]) -> "QuerySet[Any]":
        # A range, because not every database uses an index for `LIKE`. A path has only hexadecimal digits.
        return self._rows.filter(path__gte=_path(prefix), path__lt=f"{_path(prefix)}g")

    @property
    def _rows(self) -> "QuerySet[Any]":
        # Looked up late, because graphs are often compiled before Django is set up.
        rows: QuerySet[Any] = apps.get_model("mekik_django", "LangGraphItem").objects.using(self.using)
        return rows


class _TurnStore(DjangoStore):
    """Writes only under the turn's lease, so nothing is filed for a user who has just been deleted."""

    def __init__(self, run: Run, alias: str) -> None:
        super().__init__(using=alias)
        self._checkpointer = run.checkpointer

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = [*ops]
        # The storage's readers keep their connections, but they are few, so they get only the bounded reads.
        if all(isinstance(op, GetOp) or (isinstance(op, SearchOp) and _is_exact(op)) for op in ops):
            return await self._checkpointer.storage.read(partial(self._batch, ops))
        return await super().abatch(ops)

    def _before_writing(self) -> None:
        self._checkpointer.require_lease()


def _is_exact(op: SearchOp) -> bool:
    """Whether the index finds just the items that are wanted, so that no others need be read."""
    return not op.filter and len(op.namespace_prefix) <= _INDEXED_LABELS


def _path(namespace: Sequence[str]) -> str:
    return "".join(digest(label)[:_PER_LABEL] for label in namespace[:_INDEXED_LABELS])


def _item(kind: type[AnyItem], row: Any) -> AnyItem:
    return kind(
        namespace=tuple(json.loads(row.namespace)),
        key=json.loads(row.key),
        value=codec.loads(row.value),
        created_at=row.created_at,
        updated_at=row.updated_at,
    )


def _meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    path, size = condition.path, len(condition.path)
    part = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return len(namespace) >= size and all(want in ("*", got) for want, got in zip(path, part, strict=True))


def _fits(value: Any, wanted: Any) -> bool:
    if not isinstance(wanted, Mapping):
        return bool(value == wanted)
    if not any(key.startswith("$") for key in wanted):
        return isinstance(value, Mapping) and all(_fits(value.get(key), each) for key, each in wanted.items())
    if unknown := wanted.keys() - _OPERATORS.keys():
        raise ValueError(
            f"a filter's operators are {', '.join(_OPERATORS)}, not {', '.join(sorted(unknown))}"
        )
    with suppress(TypeError):  # An item that lacks the field, or has another type in it, is not wanted.
        return all(_OPERATORS[key](value, each) for key, each in wanted.items())
    return False
