"""It does nothing forwards. Backwards, it keeps the large states that dropping the pieces would lose."""

from collections.abc import Collection, Iterator
from typing import Any

from django.db import migrations

from mekik_django.stores import cutting
from mekik_django.stores.langgraph_pieces import PREFIX
from mekik_django.stores.pieces import IN_PIECES


def join_pieces(apps: Any, schema_editor: Any) -> None:
    """Store each checkpoint whole again, which release 0.1.0 can read."""

    def rows(model: str) -> Any:
        return apps.get_model("mekik_django", model).objects.using(schema_editor.connection.alias)

    def fetch(wanted: Collection[str]) -> dict[str, bytes]:
        names = list(wanted)
        found: dict[str, bytes] = {}
        for first in range(0, len(names), 500):
            batch = rows("CheckpointPiece").filter(name__in=names[first : first + 500])
            found.update(batch.values_list("name", "data"))
        return found

    def one_by_one(chosen: Any) -> Iterator[Any]:
        return (chosen.get(id=id) for id in list(chosen.values_list("id", flat=True)))

    rows("Checkpoint").filter(document=IN_PIECES).delete()
    for row in one_by_one(rows("Checkpoint").filter(document__startswith=IN_PIECES)):
        row.document = cutting.join(row.document.removeprefix(IN_PIECES).encode(), fetch).decode()
        row.save(update_fields=["document"])
    for model, column in ("LangGraphCheckpoint", "document"), ("LangGraphWrite", "value"):
        for row in one_by_one(rows(model).filter(encoding__startswith=PREFIX)):
            row.encoding = row.encoding.removeprefix(PREFIX)
            setattr(row, column, cutting.join(bytes(getattr(row, column)), fetch))
            row.save(update_fields=["encoding", column])
    rows("CheckpointPiece").all().delete()


class Migration(migrations.Migration):
    dependencies = [
        ("mekik_django", "0008_checkpoint_pieces"),
    ]

    operations = [
        migrations.RunPython(migrations.RunPython.noop, join_pieces),
    ]
