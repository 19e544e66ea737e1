"""What can be checked of the tutorial without a server."""

import ast
import re
import sys
from pathlib import Path

import pytest

from tests.install.conftest import run
from tests.install.projects import write_snippets
from tests.tutorial.reader import PAGE, STEPS, follow


def test_each_step_opens_with_its_goal_and_leaves_valid_python(tmp_path):
    assert list(STEPS) == list(range(1, 13))
    for text in STEPS.values():
        assert text.split("\n\n")[1].startswith("You want ")
        assert write_snippets(text, tmp_path) > 0
        for path in tmp_path.rglob("*.py"):
            ast.parse(path.read_text(), path)


def test_the_desk_uses_nothing_private():
    assert re.findall(r"\._\w+|import _\w+", PAGE) == []


@pytest.mark.slow
def test_the_desk_passes_its_own_tests(tmp_path):
    python = Path(sys.executable)
    follow("".join(STEPS[number] for number in range(1, 12)), python, tmp_path)
    run(python, "manage.py", "test", cwd=tmp_path)
