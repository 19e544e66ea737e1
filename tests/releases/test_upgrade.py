"""A deploy loses nothing: an earlier release serves beside the working tree, on the tables that it migrated.

Each test runs in both directions. One that begins on the earlier release has it insert its own rows, and so
fails when a migration adds a column that has no `db_default` and is not nullable.
"""

import copy
import io
import shutil
import subprocess
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.fleet.cluster import Fleet
from tests.releases.record import send_message
from tests.servers import ROOT, Server, bot_texts, eventually, of_type, outcome
from tests.services import Postgres
from tests.stores.histories import after

#: The commit of each release that must keep serving. A new release needs only a line here.
RELEASES = {"0.1.0": "240429df8df0d8b21be20fbafb401670a299dd26"}

SETTINGS = {
    "INSTALLED_APPS": ["django.contrib.auth", "django.contrib.contenttypes", "mekik_django"],
    "MIDDLEWARE": [],
    "TEMPLATES": [],
    "ROOT_URLCONF": "tests.releases.deployed",
}
MIGRATE_AND_ADD_STAFF = """
from django.core.management import call_command
from django.contrib.auth.models import Permission, User
call_command("migrate")
User.objects.create_user("clerk")
User.objects.create_user("manager").user_permissions.add(Permission.objects.get(codename="change_group"))
"""
TOTAL = "Decimal('19.90')"


class Deploy(Fleet):
    def __enter__(self):
        self.python(MIGRATE_AND_ADD_STAFF)
        return self

    def node(self, folder):
        """A node that imports the `mekik_django` in that folder. It is not started yet."""
        site = copy.copy(self)
        site.cwd = folder
        self.servers.append(Server(site, "daphne"))
        return self.servers[-1]


def unpack(commit, folder):
    """Put that commit's package into the folder. It is pure Python, so installing it would do no more."""
    if not shutil.which("git"):
        pytest.skip("git is not installed, and the earlier release comes from Git history")
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"this copy's Git history lacks the release {commit[:7]} (try git fetch --unshallow)")
    archive = subprocess.check_output(["git", "archive", "--format=zip", commit, "mekik_django"], cwd=ROOT)
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder)


@pytest.fixture(scope="module", params=RELEASES)
def old_and_new(request, tmp_path_factory):
    release = tmp_path_factory.mktemp("release")
    unpack(RELEASES[request.param], release)
    folder, application = tmp_path_factory.mktemp("deploy"), "tests.releases.deployed:application"
    with Postgres() as postgres, Deploy(folder, postgres, application, **SETTINGS) as deploy:
        yield deploy.node(release), deploy.node(ROOT)


@pytest.fixture(params=["old to new", "new to old"])
def nodes(request, old_and_new):
    """The node on which a test begins, and the one on which it goes on. Both are running."""
    stopped = [node for node in old_and_new if not node.process or node.process.poll() is not None]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Server.start, stopped))
    logged = [len(node.log.read_text()) for node in old_and_new]
    yield old_and_new if request.param == "old to new" else old_and_new[::-1]
    # A client is never told why a write failed. pytest shows these logs beside a failure.
    for name, node, start in zip(("old", "new"), old_and_new, logged, strict=True):
        print(f"The {name} node logged:\n{node.log.read_text()[start:]}")


def new_job():
    return uuid.uuid4().hex


def package(node):
    return node.site.cwd.resolve() / "mekik_django"


def runs(nodes, job):
    """Each run of the job's steps, with the node whose code ran it."""
    by_package = {package(node): node for node in nodes}
    return [(call["step"], by_package[Path(call["package"]).resolve()]) for call in nodes[0].site.calls(job)]


async def post(node, path, data=None):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        return (await http.post(f"{node.url}/{path}", json=data)).raise_for_status().json()


async def test_each_node_runs_its_own_code_and_none_of_the_others(nodes):
    first, second = nodes
    job = new_job()
    async with first.tab() as tab:
        assert outcome(await tab.say(f"{job} plain")) == "finished"
    files = [Path(file).resolve() for file in await post(first, "modules")]
    assert package(first) / "consumers.py" in files
    assert [file for file in files if not file.is_relative_to(package(first))] == []
    assert package(first) != package(second)


async def test_a_conversation_is_replayed_and_continued_on_the_other(nodes):
    first, second = nodes
    async with first.tab() as here:
        assert bot_texts(await here.say(f"{new_job()} one")) == [f"['one'] {TOTAL} None"]
        async with second.tab(again=here) as there:
            await there.until_seq(here.stored[-1]["seq"])
            assert bot_texts(await there.say(f"{new_job()} two")) == [f"['one', 'two'] {TOTAL} None"]
            assert outcome(await here.until_end()) == "finished"
    # A socket is not sent the text that it typed, so each lacks one frame of the transcript.
    transcript = first.site.transcript(here.conversation_id)
    typed_here, typed_there = (frame for frame in transcript if frame.get("from") == "user")
    assert here.stored == [frame for frame in transcript if frame != typed_here]
    assert there.stored == [frame for frame in transcript if frame != typed_there]
    assert [frame["seq"] for frame in transcript] == list(range(1, len(transcript) + 1))


@pytest.mark.parametrize("runtime", ["ilmek", "langgraph"])
async def test_a_customer_answers_on_the_other(nodes, runtime):
    first, second = nodes
    job = new_job()
    path, text, reply = {
        "ilmek": ("/ws/", f"{job} customer", f"['customer'] {TOTAL} 'yes'"),
        "langgraph": ("/lg/", job, "'yes'"),
    }[runtime]
    async with first.tab(path) as here:
        frames = await here.say(text)
        assert outcome(frames) == "interrupted"
        [pause] = of_type(frames, "interrupt")
        async with second.tab(path, again=here) as there:
            assert [pending["id"] for pending in there.welcome["pending"]] == [pause["id"]]
            assert bot_texts(await there.answer({pause["id"]: "yes"})) == [reply]
        assert bot_texts(await here.until_end()) == [reply]
        assert outcome(await here.answer({pause["id"]: "no"})) == "not_interrupted"
    assert runs(nodes, job) == [("before", first), ("after", second)]


async def test_an_a2a_task_is_completed_on_the_other(nodes):
    first, second = nodes
    job = new_job()
    task = await send_message(first, f"{job} customer")
    assert task["status"]["state"] == "input-required"
    done = await send_message(second, "yes", taskId=task["id"])
    assert (done["id"], done["status"]["state"]) == (task["id"], "completed")
    assert done["artifacts"][0]["parts"][0]["text"] == f"['customer'] {TOTAL} 'yes'"
    assert runs(nodes, job) == [("before", first), ("after", second)]


async def test_the_other_takes_over_a_turn_a_staff_pause_and_a_deadline_from_a_killed_node(nodes):
    """Any live node may resume these, so only the kill makes sure that the other release does."""
    first, second = nodes
    held, staff, deadline = new_job(), new_job(), new_job()
    async with (
        first.tab() as held_here,
        first.tab() as staff_here,
        first.tab() as deadline_here,
        second.tab(again=held_here) as held_there,
        second.tab(again=staff_here) as staff_there,
        second.tab(again=deadline_here) as deadline_there,
    ):
        assert outcome(await staff_here.say(f"{staff} staff")) == "interrupted"
        await held_here.start(f"{held} hold")
        await eventually(lambda: ("hold", first) in runs(nodes, held), 60)
        assert outcome(await deadline_here.say(f"{deadline} deadline")) == "interrupted"
        first.kill()
        first.site.release(held)

        [pause] = of_type(await staff_there.until_end(), "interrupt")

        async def decide(username, amount):
            path = f"answer/{staff_there.conversation_id}/{username}"
            return await post(second, path, {pause["id"]: {"amount": amount}})

        assert outcome(await staff_there.answer({pause["id"]: {"amount": "99"}})) == "forbidden"
        assert await decide("clerk", "99") == "Forbidden"
        assert await decide("manager", "a lot") == "InvalidAnswer"
        assert await decide("manager", "5.50") == "accepted"
        assert bot_texts(await staff_there.until_end()) == [
            f"['staff'] {TOTAL} {{'amount': Decimal('5.50')}}"
        ]

        assert bot_texts(await held_there.until_end()) == [f"['hold'] {TOTAL} 'released'"]

        assert outcome(await deadline_there.until_end()) == "interrupted"
        assert bot_texts(await deadline_there.until_end()) == [f"['deadline'] {TOTAL} 'too late'"]
    assert runs(nodes, staff) == runs(nodes, deadline) == [("before", first), ("after", second)]
    # The step that was cut off was never recorded, so it alone runs again.
    assert runs(nodes, held) == [("before", first), ("hold", first), ("hold", second), ("after", second)]


async def test_the_other_deletes_a_conversation_that_has_a_decision(nodes):
    first, second = nodes
    async with first.tab() as tab:
        [pause] = of_type(await tab.say(f"{new_job()} customer"), "interrupt")
        assert outcome(await tab.answer({pause["id"]: "yes"})) == "finished"
    await post(second, f"delete/{tab.conversation_id}")
    rows = "SELECT 1 FROM mekik_django_interrupt WHERE conversation_id = %s"
    assert (first.site.lines(tab.conversation_id), first.site.sql(rows, tab.conversation_id)) == ([], [])


@pytest.mark.parametrize("nodes", ["new to old"], indirect=True)
async def test_pruning_deletes_the_files_of_a_conversation_that_an_earlier_release_deleted(nodes):
    new, old = nodes
    async with new.tab() as tab:
        pass
    new.site.python(f"""
import io
from mekik_django.stores import OrmStorage
storage = OrmStorage()
conversation = storage.conversations.get({tab.conversation_id!r})
storage.attachments.add(conversation, "a", "text/plain", 1, io.BytesIO(b"a"))
""")
    await post(old, f"delete/{tab.conversation_id}")
    [file] = (new.site.folder / "attachments").glob("mekik/*/*")
    new.site.python("from django.core.management import call_command as run; run('mekik_prune', days=90)")
    assert (file.exists(), new.site.sql("SELECT id FROM mekik_django_attachment")) == (False, [])


@pytest.mark.parametrize("nodes", ["new to old"], indirect=True)
async def test_a_release_that_counts_no_votes_cannot_approve_in_a_quorums_place(nodes):
    new, old = nodes
    job = new_job()
    async with new.tab() as tab:
        [pause] = of_type(await tab.say(f"{job} quorum"), "interrupt")
    path, yes = f"answer/{tab.conversation_id}/manager", {pause["id"]: {"approved": True}}
    with pytest.raises(httpx.HTTPStatusError):
        await post(old, path, yes)
    # The question is still open, and has no vote of this manager's yet.
    assert await post(new, path, yes) == "accepted"
    assert runs(nodes, job) == [("before", new)]


def graph_state(site, conversation_id):
    tables = "checkpoint", "checkpointpiece", "langgraphcheckpoint", "langgraphwrite"
    query = "SELECT * FROM mekik_django_{} WHERE conversation_id = %s ORDER BY id"
    return {table: site.sql(query.format(table), conversation_id) for table in tables}


@pytest.mark.slow
@pytest.mark.parametrize("nodes", ["old to new"], indirect=True)
@pytest.mark.parametrize("path", ["/long/", "/long-lg/"])
async def test_a_large_state_that_an_earlier_release_stored_goes_on_in_pieces(nodes, path):
    old, new = nodes
    async with old.tab(path) as here, new.tab(path, again=here) as there:
        await here.say("add 0 100")
        await there.until_end()
        assert not graph_state(old.site, here.conversation_id)["checkpointpiece"]
        assert bot_texts(await there.say("add 100 101")) == [after(101)]
        assert graph_state(old.site, here.conversation_id)["checkpointpiece"]
        # A state that has become small again is one that both can read.
        await there.say("keep 3")
        await here.until_seq(there.stored[-1]["seq"])
        await here.until_end()
        assert bot_texts(await here.say("count")) == [after(98, 101)]
    assert not graph_state(old.site, here.conversation_id)["checkpointpiece"]


@pytest.mark.slow
@pytest.mark.parametrize("nodes", ["new to old"], indirect=True)
@pytest.mark.parametrize("path", ["/long/", "/long-lg/"])
async def test_a_release_that_cannot_read_pieces_runs_nothing_and_a_later_one_takes_over(nodes, path):
    new, old = nodes
    async with new.tab(path) as asked, new.tab(path) as idle:
        await asked.say("add 0 100")
        [pause] = of_type(await asked.say("ask"), "interrupt")
        await idle.say("add 0 100")
        before = [graph_state(new.site, tab.conversation_id) for tab in (asked, idle)]
        logged = len(old.log.read_text())
        async with old.tab(path, again=asked) as answers, old.tab(path, again=idle) as says:
            await answers.send({"type": "resume", "answers": {pause["id"]: True}})
            await says.start("add 100 101")
            await eventually(lambda: old.log.read_text()[logged:].count("needs mekik-django 0.2") == 2)
            assert [graph_state(new.site, tab.conversation_id) for tab in (asked, idle)] == before
            old.kill()
        assert bot_texts(await asked.until_end()) == [after(100)]
        assert bot_texts(await idle.until_end()) == [after(101)]


@pytest.mark.slow
@pytest.mark.parametrize("nodes", ["new to old"], indirect=True)
async def test_the_saver_of_a_release_that_cannot_read_pieces_raises(nodes):
    new, old = nodes
    async with new.tab("/long-lg/") as tab:
        await tab.say("add 0 100")
    with pytest.raises(AssertionError, match="Unknown serialization type: pieces:msgpack"):
        old.site.python(f"""
from mekik_django.langgraph import DjangoSaver
DjangoSaver().get_tuple({{"configurable": {{"thread_id": {tab.conversation_id!r}}}}})
""")


@pytest.mark.slow
@pytest.mark.parametrize("nodes", ["new to old"], indirect=True)
async def test_migrating_back_stores_large_states_whole_for_the_earlier_release(nodes):
    new, old = nodes
    async with new.tab("/long/") as ilmek, new.tab("/long-lg/") as langgraph:
        for tab in ilmek, langgraph:
            await tab.say("add 0 200")
            assert outcome(await tab.say("ask")) == "interrupted"
    new.kill()
    new.site.command("migrate", app_label="mekik_django", migration_name="0007")
    try:
        for path, tab in ("/long/", ilmek), ("/long-lg/", langgraph):
            async with old.tab(path, again=tab) as there:
                await there.until_seq(there.welcome["watermark"])
                [pause] = there.welcome["pending"]
                assert bot_texts(await there.answer({pause["id"]: True})) == [after(200)]
    finally:
        new.site.command("migrate")


@pytest.mark.slow
@pytest.mark.parametrize("nodes", ["new to old"], indirect=True)
@pytest.mark.parametrize("path", ["/long/", "/long-lg/"])
async def test_pruning_deletes_the_pieces_of_a_conversation_that_an_earlier_release_deleted(nodes, path):
    new, old = nodes
    async with new.tab(path) as goes, new.tab(path) as stays:
        await goes.say("add 0 100")
        await stays.say("add 0 100")
        await post(old, f"delete/{goes.conversation_id}")
        assert graph_state(new.site, goes.conversation_id)["checkpointpiece"]
        new.site.command("mekik_prune", days=90)
        assert not any(graph_state(new.site, goes.conversation_id).values())
        assert bot_texts(await stays.say("count")) == [after(100)]
