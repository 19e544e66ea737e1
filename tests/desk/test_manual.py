"""What the manual names exists, and what exists is in the reference."""

import re
from dataclasses import asdict
from pathlib import Path

import pytest
from django.contrib.auth.models import AnonymousUser, User

from demo_project.shop.views import chat
from mekik_django.engine.settings import Settings
from tests.test_public_names import APP_OPTIONS, COMMANDS, NAMES

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "conformance/README.md"])


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def prose(path):
    return re.sub(r"```.*?```", "", read(path), flags=re.DOTALL)


def anchors(path):
    headings = re.findall(r"^#+ (.+)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`.*?`", "", prose(page))):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_scenario_names_a_test():
    rows = re.findall(r"^\| .* \| `(.*)` \|$", read("conformance/README.md").split("## Scenarios")[1], re.M)
    assert rows
    for row in rows:
        module, name = row.split("::")
        assert f"def {name}(" in read(f"tests/{module}")


def test_every_setting_is_listed_once_with_its_default():
    manual = "".join(map(read, PAGES))
    for key, default in asdict(Settings()).items():
        [listed] = re.findall(rf'^\| `{key.upper()}`[^|]*\| `?"?([\w.,()]+)', manual, re.MULTILINE)
        assert listed.replace(",", "") == str(default), key


def test_the_reference_lists_every_system_check():
    source = "".join(map(read, ROOT.glob("mekik_django/**/checks.py")))
    listed = re.findall(r"^\| `(mekik\.[EW]\d+)`", read("docs/reference.md"), re.MULTILINE)
    assert listed == sorted(set(re.findall(r'id="(mekik\.\w+)"', source)))


def test_the_reference_lists_every_public_name():
    rows = re.findall(r"^\| \[`(mekik_django[\w.]*)`\]\S+ \| (.*) \|$", read("docs/reference.md"), re.M)
    listed = {module: re.findall(r"`(\w+)`", names) for module, names in rows}
    for module, names in NAMES.items():
        assert listed[module] == names.split()


def test_the_reference_lists_every_option_and_command():
    first_cells = " ".join(re.findall(r"^\| ([^|]*)", read("docs/reference.md"), re.M))
    assert [name for name in (APP_OPTIONS + COMMANDS).split() if f"`{name}`" not in first_cells] == []


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", read("README.md")))
    assert {str(page.relative_to(ROOT)) for page in PAGES} - linked == {"README.md"}


def test_the_demo_warns_a_logged_in_visitor_that_the_chat_is_their_own(rf):
    request = rf.get("/")
    request.user = AnonymousUser()
    assert "private window" not in chat(request).text
    request.user = User(username="manager")
    assert "logged in as manager, so this chat is yours" in chat(request).text
