"""Does what the tutorial says, as its reader would."""

import re
import shlex

from tests.install.conftest import run
from tests.install.projects import write_snippets
from tests.manual import DOCS

PAGE = (DOCS / "tutorial.md").read_text(encoding="utf-8")
#: The text under each numbered heading, by its number.
STEPS = {
    int(number): text for number, text in re.findall(r"^## (\d+)\. (.*?)(?=^## )", PAGE, re.DOTALL | re.M)
}
BLOCK = re.compile(r"```.*?```", re.DOTALL)


def follow(text, python, folder):
    """Write the text's files and run its commands, in their order. Installing is left to the caller."""
    for block in BLOCK.findall(text):
        if not block.startswith("```console"):
            assert write_snippets(block, folder) == 1, f"this block does not name its file:\n{block}"
        for program, *arguments in map(shlex.split, re.findall(r"^\$ (?!pip )(.*)", block, re.M)):
            run(python.with_name(program), *arguments, cwd=folder)
