import io
import json

import pytest
from django.core.management import CommandError, call_command

from mekik_django.replay.files import own_fixtures, replay_file


def replay(*paths):
    """The lines that the command printed, and its error if it failed."""
    out = io.StringIO()
    try:
        call_command("mekik_replay_fixtures", *map(str, paths), stdout=out, no_color=True)
    except CommandError as error:
        return out.getvalue().splitlines(), str(error)
    return out.getvalue().splitlines(), None


def source(name):
    return (own_fixtures() / f"{name}.json").read_text(encoding="utf-8")


@pytest.fixture
def save(tmp_path):
    def save(text, name="case.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return save


@pytest.mark.parametrize("path", sorted(own_fixtures().glob("*.json")), ids=lambda path: path.stem)
def test_our_fixture_replays(path):
    cases = replay_file(path)
    assert cases
    assert {case.name: case.diff() for case in cases if not case.passed} == {}


def test_without_paths_our_own_fixtures_are_replayed():
    lines, error = replay()
    assert error is None
    assert f"ok   {own_fixtures() / 'reply.json'}: reply" in lines
    assert lines[-1] == f"{len(lines) - 1} passed, 0 failed, 0 not understood"


def test_a_mismatch_fails_with_a_diff(save):
    path = save(source("reply").replace('"seq": 42', '"seq": 43'))
    lines, error = replay(path)
    assert error == "0 passed, 1 failed, 0 not understood"
    assert lines[0] == f"FAIL {path}: reply"
    assert {'    -    "seq": 43,', '    +    "seq": 42,'} <= set(lines)


def test_zero_does_not_pass_for_false(save):
    _, error = replay(save(source("token-stream").replace('"done": false', '"done": 0')))
    assert error == "0 passed, 1 failed, 0 not understood"


@pytest.mark.parametrize("field", ["hash", "canonical"])
def test_a_wrong_catalog_case_fails(save, field):
    case = json.loads(source("catalog-hashes"))["skills"][1]
    _, error = replay(save(json.dumps({"skills": [case, {**case, field: "wrong"}]})))
    assert error == "1 passed, 1 failed, 0 not understood"


def test_folders_are_searched_and_strange_files_named(save, tmp_path):
    good = save("\ufeff" + source("token-stream").replace("\n", "\r\n"), "deep/GOOD.JSON")
    strange = save('{"name": "an agent card", "skills": [{"id": "chat"}]}')
    save("not JSON", "README.md")
    assert replay(tmp_path, good) == (
        [
            f"skip {strange}: not a kind of conformance file that this version understands",
            f"ok   {good}: token-stream",
            "1 passed, 0 failed, 1 not understood",
        ],
        None,
    )


def test_finding_nothing_is_a_failure(save, tmp_path):
    save("[]")
    assert replay(tmp_path)[1] == f"found no conformance case in {tmp_path}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"name": ', "is not valid JSON"),
        ('{"name": "n", "startSeq": 0, "events": []}', "lacks the field 'expectedFrames'"),
        ('{"name": "n", "startSeq": 0, "events": [1], "expectedFrames": []}', "events must be a list"),
        ('{"name": "n", "startSeq": "0", "events": [], "expectedFrames": []}', "startSeq must be an integer"),
    ],
)
def test_a_broken_file_fails_and_the_others_still_run(save, text, cause):
    lines, error = replay(save(text), own_fixtures() / "reply.json")
    assert cause in lines[0]
    assert error == "1 passed, 1 failed, 0 not understood"


def test_a_missing_path_fails(tmp_path):
    lines, error = replay(tmp_path / "typo")
    assert lines == [f"FAIL {tmp_path / 'typo'}: cannot be read: No such file or directory"]
    assert error == "0 passed, 1 failed, 0 not understood"
