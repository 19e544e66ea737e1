"""Semantic Kernel needs an older mcp than our other extras, so its tests get an environment of their own."""

import tomllib

import pytest

from tests.install.conftest import install, run
from tests.servers import ROOT

pytestmark = pytest.mark.slow

FOR_TESTS = ["pytest", "pytest-asyncio", "pytest-django", "pytest-timeout", "pytest-xdist", "websockets"]


@pytest.mark.timeout(1200)
def test_the_filter_on_the_oldest_semantic_kernel_that_we_allow(tmp_path):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    oldest = [each.replace(">=", "==") for each in extras["semantic-kernel"]]
    # Its orchestrations import protobuf, which it does not require.
    python = install(tmp_path, f"{ROOT}[semantic-kernel,langgraph]", *oldest, "protobuf", *FOR_TESTS)
    options = "-q", "-p", "no:cacheprovider"
    assert " passed" in run(python, "-m", "pytest", *options, "tests/semantic_kernel", cwd=ROOT)
