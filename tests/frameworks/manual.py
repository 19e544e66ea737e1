"""The desks of docs/frameworks.md, as they are written there."""

import re
from functools import partial

from django.utils.text import slugify

from mekik_django import MekikApp
from tests.servers import ROOT


def app_under(heading):
    page = (ROOT / "docs/frameworks.md").read_text().replace("from shop.", "from demo_project.shop.")
    shared, *sections = page.split("\n## ")
    names = {}
    exec(_code_in(shared), names)
    names["MekikApp"] = partial(MekikApp, name=slugify(heading))
    exec(_code_in(next(each for each in sections if each.startswith(f"{heading}\n"))), names)
    return names["app"]


def _code_in(text):
    return "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
