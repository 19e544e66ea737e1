import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from typing import TypedDict
from mekik_django import MekikApp, mekik
from mekik_django.ilmek import Context

class Order(TypedDict):
    total: float

order_card = mekik.ComponentType[Order]("order-card")
MekikApp(None, name="shop", recursion_limit=5)
MekikApp(None, recursion_limit="5")  # wrong
MekikApp(None, greetings="Hello")  # wrong

async def count() -> int:
    return 1

async def node(ctx: Context, order: Order) -> int:
    mekik.ui(ctx, "order-card", order)
    order_card(ctx, order)
    order_card(ctx, {"total": "1"})  # wrong
    mekik.genui.table(ctx, {"columns": ["a", "b"], "rows": [["x", 1]]})
    mekik.genui.alert(ctx, {"message": "Hi", "variant": "info"})
    mekik.genui.alert(ctx, {"message": "Hi", "variant": "loud"})  # wrong
    mekik.genui.alert(ctx, {"message": "Hi", "colour": "red"})  # wrong
    mekik.genui.alert.ref({"title": "Hi"})  # wrong
    mekik.genui.steps(ctx, {"steps": [{"label": "a", "status": "late"}]})  # wrong
    bar = mekik.genui.progress.mount(ctx, {"value": 1})
    bar.update({"value": "half"})  # wrong
    mekik.messages.card(ctx, {"title": "a", "buttons": [{"label": "b"}]})
    mekik.messages.file.spec({"url": "u", "name": "n", "size": "big"})  # wrong
    await mekik.tool(ctx, "count", {}, count, atomic=True) + 1  # wrong
    return await mekik.tool(ctx, "count", {}, count) + await mekik.tool(ctx, "one", {}, lambda: 1)
"""


@pytest.mark.slow
def test_mypy_rejects_exactly_the_wrong_props(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "node.py").write_text(PROGRAM)
    # Without Django's stubs, which the helpers do not need, the check is several times quicker.
    options = ["--strict", "--config-file=", "--follow-imports=silent", "--no-site-packages"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *options, f"--cache-dir={os.devnull}", "node.py"],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    rejected = {int(line) for line in re.findall(r"^node\.py:(\d+): error", result.stdout, re.MULTILINE)}
    wrong = {n for n, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert rejected == wrong, result.stdout + result.stderr
