import threading
from contextlib import contextmanager
from functools import partial

from django.db.backends.signals import connection_created

from mekik_django.engine.rules import turns
from mekik_django.engine.rules.draft import Append
from mekik_django.engine.rules.reading import PAGE
from mekik_django.engine.rules.records import ConversationRecord, Cursor, Owner
from mekik_django.models import CheckpointPiece
from mekik_django.protocol.frames import text_frame
from mekik_django.protocol.wire import encode

#: What databases and drivers like to refuse, change or take for syntax.
AWKWARD = "nul \0, half \ud83d, 🙂, 'quotes\" %s %(x)s \\ ;--, lines \n\r\u2028, space "


def nothing(draft):
    pass


async def create(storage, id="conv-a", change=nothing, app="desk"):
    return await storage.commit(id, change, create=ConversationRecord(id, app, Owner("asserted", "ada")))


def say(text="hi", **options):
    return partial(turns.say, frame=text_frame("m", "user", text, 0), meta={}, door="socket", **options)


def claim(seconds=60):
    return partial(turns.claim, lease_seconds=seconds)


def post(*texts):
    return partial(turns.post, frames=[text_frame("m", "bot", text, 0) for text in texts])


def appending(draft, *texts):
    """The next write of the holder that this draft's commit made."""
    conversation = draft.conversation
    bodies = [encode(text_frame("m", "bot", text, 0)) for text in texts]
    return Append(conversation.id, conversation.holder, conversation.writes + 1, bodies)


async def running(storage, id="conv-a"):
    await create(storage, id, say())
    return await storage.commit(id, claim())


def lines(storage, id="conv-a"):
    found, cursor = [], Cursor(0, 0)
    while page := storage.history.after(id, cursor, PAGE):
        found += [line for batch in page for line in batch.lines]
        cursor = Cursor(page[-1].last_seq, page[-1].revision)
    return found


def stored_bytes():
    return sum(CheckpointPiece.objects.values_list("size", flat=True))


@contextmanager
def sizes_written():
    """The size of each statement by which a writer that starts meanwhile adds or changes rows."""
    sizes = []

    def note(execute, sql, params, many, context):
        if sql.startswith(("INSERT", "UPDATE")):
            # psycopg's wrapper for bytes keeps them as `obj`.
            values = [getattr(value, "obj", value) for value in params or ()]
            sizes.append(sum(len(v if isinstance(v, bytes) else str(v)) for v in values))
        return execute(sql, params, many, context)

    def watch(connection, **kwargs):
        if threading.current_thread().name == "mekik-writer":
            connection.execute_wrappers.append(note)

    connection_created.connect(watch)
    yield sizes
    connection_created.disconnect(watch)
