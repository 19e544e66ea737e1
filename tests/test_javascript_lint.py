"""The checks of JavaScript in `make lint` fail when they should."""

import shutil
import subprocess

import pytest

from tests.servers import ROOT
from tests.services import node_module

pytestmark = pytest.mark.slow

STATIC = "mekik_django/static/mekik"
CLASS = "export class MekikClient extends EventTarget {"
DRIFTS = {
    "an undeclared method": ("client.js", CLASS, f"{CLASS} wave() {{}}"),
    "an undeclared export": ("client.js", CLASS, f"export const wave = 1; {CLASS}"),
    "a method that is not written": ("client.d.ts", CLASS, f"{CLASS} wave(): void;"),
    "an export that is not written": ("client.d.ts", CLASS, f"export const wave: 1; {CLASS}"),
    "a field's type": ("client.d.ts", "running: boolean", "running: string"),
    "a result's type": ("client.d.ts", "abort(): boolean", "abort(): void"),
    "a parameter's type": ("client.d.ts", "open(id: string)", "open(id: string | number)"),
    "one more parameter": ("client.d.ts", "close()", "close(code?: number)"),
    "the constructor": ("client.d.ts", "constructor(url: string | URL", "constructor(url: number"),
    "an event's detail": ("client.d.ts", "history: boolean", "history: number"),
}


def run(program, *arguments, **options):
    command = [node_module(f".bin/{program}"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture
def copy(tmp_path):
    for name in "tsconfig.json", "tests/client_types.ts", f"{STATIC}/client.js", f"{STATIC}/client.d.ts":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def test_the_client_and_its_types_agree(copy):
    done = run("tsc", cwd=copy)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("drift", DRIFTS)
def test_tsc_fails_when_they_drift_apart(copy, drift):
    name, old, new = DRIFTS[drift]
    path = copy / STATIC / name
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    done = run("tsc", cwd=copy)
    assert done.returncode
    # The codes from 2000 up are those of types, and those below of syntax.
    assert "error TS2" in done.stdout


@pytest.mark.parametrize(
    ("path", "is_read"),
    [(f"{STATIC}/later.js", True), ("demo_project/later.js", True), (f"{STATIC}/dom.js", False)],
)
def test_eslint_reads_any_new_file_and_no_older_one(path, is_read):
    done = run("eslint", "--stdin", "--stdin-filename", path, input="misspelt();", cwd=ROOT)
    assert (done.returncode, "no-undef" in done.stdout) == (int(is_read), is_read)
