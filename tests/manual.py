"""Reads the examples out of the manual, so that tests can run them as they are written."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def example(page, mention):
    """The one Python block of the page that contains `mention`."""
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    [code] = [each for each in blocks if mention in each]
    return code
