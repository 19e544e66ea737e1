"""These need an environment of their own, which tests/install/test_semantic_kernel.py makes."""

import warnings
from importlib import import_module
from importlib.util import find_spec

if find_spec("semantic_kernel"):
    # Its own models use what Pydantic has deprecated.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import_module("semantic_kernel.connectors.ai.open_ai")
else:
    collect_ignore_glob = ["test_*.py"]
