"""Empty virtual environments outside the checkout, and the distributions to install into them."""

import os
import subprocess
import sys

import pytest

from tests.servers import ROOT

UV = [sys.executable, "-m", "uv", "--no-config", "--quiet"]
#: Nothing may lead a new environment back to the checkout or its settings.
ENV = {
    k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "DJANGO_", "PYTEST_", "MEKIK_"))
}


def run(*command, cwd, **env):
    done = subprocess.run(command, cwd=cwd, env=ENV | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-8000:]
    return done.stdout


def install(folder, *requirements, python=sys.executable):
    """Returns the new environment's Python."""
    run(*UV, "venv", "--python", python, "venv", cwd=folder)
    installed = folder / "venv" / "bin" / "python"
    run(*UV, "pip", "install", "--python", installed, *requirements, cwd=folder)
    return installed


@pytest.fixture(scope="session")
def distributions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{ROOT.as_uri()}",
    }
