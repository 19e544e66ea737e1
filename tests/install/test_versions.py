"""The quick tests again, on the oldest dependencies that we allow and on the newest Django."""

import os
import re
import shutil
import sys
import tomllib

import pytest

from tests.install.conftest import install, run
from tests.servers import ROOT

pytestmark = pytest.mark.slow

QUICK = [
    "engine",
    "strangers",
    "live",
    "desk",
    "probes",
    "releases/test_dumps.py",
    "doors/test_clients.py",
    "doors/test_in_django.py",
    "agents/test_remote.py",
    "fleet/test_delivery.py::test_turns_that_alternate_between_nodes_have_gapless_seq",
]


def quick_tests(python):
    paths = [f"tests/{name}" for name in QUICK]
    assert " passed" in run(python, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *paths, cwd=ROOT)


@pytest.mark.timeout(1200)
def test_the_lower_bounds(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    del extras["semantic-kernel"]  # It needs an older mcp, so test_semantic_kernel.py tries its bound.
    required = [*project["dependencies"], *(each for extra in extras.values() for each in extra)]
    bounded = {each for each in required if ">=" in each}
    quick_tests(install(tmp_path, f"{ROOT}[test]", *(each.replace(">=", "==") for each in bounded)))


@pytest.mark.timeout(1200)
def test_the_newest_django(tmp_path):
    newer = os.environ.get("NEWER_PYTHON") or (sys.executable if sys.version_info >= (3, 12) else None)
    if not (newer and shutil.which(newer)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("set NEWER_PYTHON to Python 3.12 or later")
    python = install(tmp_path, f"{ROOT}[test]", "django>=6", python=newer)
    assert not re.match(r"5\.", run(python, "-m", "django", "--version", cwd=tmp_path))
    quick_tests(python)
