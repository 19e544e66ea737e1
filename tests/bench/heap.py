"""The option `--gc-freeze`, which reaches every server and peer through the environment."""

import gc
import os

VARIABLE = "MEKIK_BENCH_GC_FREEZE"


def freeze_if_asked():
    """Call it once everything is imported. The garbage collector then never looks at those objects again."""
    if os.environ.get(VARIABLE):
        gc.freeze()
