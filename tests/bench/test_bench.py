"""The benchmark runs and cannot be fooled. Nothing here depends on speed."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from websockets.asyncio.server import serve

from tests.bench.client import clients
from tests.bench.script import WrongAnswer
from tests.servers import ROOT
from tests.services import Postgres, Redis, driver


def bench(*arguments):
    command = [sys.executable, "-m", "tests.bench", "--quick", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def rows(done):
    assert done.returncode == 0, done.stderr
    names = [line.split(" | ")[0][2:] for line in done.stdout.splitlines() if line.startswith("| ")]
    return [name for name in names if name not in ("work", "probe", "---")]


@pytest.mark.slow
def test_every_part_runs():
    assert rows(bench("--database", "sqlite", "--server", "daphne")) == [
        *("burst", "unjoined", "paced", "turns", "replay"),
        "replay of 500 frames",
        "idle server, short turn",
        "idle server, emit to client",
        "4 paced, emit to client, bare",
        "4 paced, emit to client, same process",
        "4 paced, emit to client, another process",
        "flood of 5,000 tokens",
        "20 idle sockets, ours",
        "20 idle sockets, ours, cut off twice",
        "20 idle sockets, bare",
        "20 idle sockets, bare, cut off twice",
        "from turn 50, against from turn 10",
        "50 steps, against 5",
        "50 conversations, against 5",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("server", ["uvicorn", "uvloop", "granian"])
def test_it_runs_on_postgres_under_each_server(server):
    Postgres(), Redis(), driver(server, "'.[bench]'")  # These skip the test if something is missing.
    assert rows(bench("--server", server, "--only", "paced", "--gc-freeze")) == ["paced"]


@pytest.mark.slow
def test_the_servers_are_compared():
    Postgres(), Redis(), driver("granian", "'.[bench]'"), driver("uvloop", "'.[bench]'")
    servers = "daphne", "uvicorn", "uvloop", "granian"
    expected = [f"{work} under {server}" for work in ("paced", "turns") for server in servers]
    assert rows(bench("--only", "servers")) == expected


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_peers_and_the_wal_are_measured():
    Postgres(), Redis(), driver("langgraph.checkpoint.postgres", "'.[bench]'")
    assert rows(bench("--only", "langgraph", "pydantic-ai", "steps", "wal-ilmek", "wal-langgraph")) == [
        *("langgraph", "pydantic-ai", "steps"),
        *("ilmek, turns 1 to 5", "ilmek, turns 46 to 50"),
        *("LangGraph, turns 1 to 5", "LangGraph, turns 46 to 50"),
    ]


@asynccontextmanager
async def server_that_streams(*contents, seqs=range(1, 10), status="finished"):
    async def answer(websocket):
        async for message in websocket:
            frame = json.loads(message)
            frames = [{"type": "welcome", "data": {"conversationId": "c", "userId": "u"}}]
            if frame["type"] == "text":
                chunks = [{"type": "genui", "chunk": {"type": "text", "content": each}} for each in contents]
                stored = zip([*chunks, {**frame, "from": "bot"}], seqs, strict=False)
                frames = [{**each, "seq": seq} for each, seq in stored]
                frames.append({"type": "run", "data": {"status": status}})
            for each in frames:
                await websocket.send(json.dumps(each))

    async with serve(answer, "127.0.0.1", 0) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/"


async def test_joined_tokens_count_unless_each_must_have_a_frame():
    async with server_that_streams("0 1 ", "2 ") as url, clients(url, 1) as [client]:
        assert await client.turn("stream 3 0") == 3
        with pytest.raises(WrongAnswer, match="token 0 shares its frame"):
            await client.turn("stream 3 0", joined=False)


@pytest.mark.parametrize(
    ("contents", "options", "complaint"),
    [
        (["0 ", "7 ", "2 "], {}, "token 1 was '7'"),
        (["0 ", "0 ", "1 "], {}, "token 1 was '0'"),
        (["0 ", "1 ", "2 x"], {}, "token 3 was 'x'"),
        (["0 ", "1 "], {}, "gave 2 tokens"),
        (["0 ", "1 ", "2 "], {"seqs": [1, 2, 4, 5]}, "seq 4 came after 2"),
        (["0 ", "1 ", "2 "], {"status": "error"}, "ended in"),
    ],
)
async def test_a_wrong_stream_is_caught(contents, options, complaint):
    async with server_that_streams(*contents, **options) as url, clients(url, 1) as [client]:
        with pytest.raises(WrongAnswer, match=complaint):
            await client.turn("stream 3 0")


async def test_an_agents_answer_must_be_streamed_whole():
    async with server_that_streams("c ", "ba") as url, clients(url, 1) as [client]:
        await client.ask("ab c")
        with pytest.raises(WrongAnswer, match="'ab cd' was answered with 'c ba'"):
            await client.ask("ab cd")


async def test_a_wrong_token_from_another_server_fails_the_run():
    async with server_that_streams("0 ", "7 ") as url:
        done = await asyncio.to_thread(bench, "--url", url, "--pid", str(os.getpid()), "--only", "burst")
    assert (done.returncode, done.stderr) == (1, "The server gave a wrong answer: token 1 was '7'\n")
