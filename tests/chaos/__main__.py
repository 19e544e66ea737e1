"""Run turns on two nodes while breaking things, and check the guarantees against what the clients saw."""

import argparse
import sys
import time
from pathlib import Path

from tests.chaos import storm
from tests.fleet.cluster import as_a_program
from tests.services import CORE_LAYER, PUBSUB_LAYER

LAYERS = {"pubsub": PUBSUB_LAYER, "core": CORE_LAYER}


def count(text):
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument(
        "--turns", type=count, default=2000, help="messages to deal out (default: %(default)s)"
    )
    parser.add_argument("--faults", type=count, default=50, help="(default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="(default: %(default)s)")
    parser.add_argument("--layer", choices=LAYERS, default="pubsub", help="(default: %(default)s)")
    options = parser.parse_args()
    print(f"{options.turns} turns, {options.faults} faults, seed {options.seed}. A fault takes about 8 s.")
    began = time.monotonic()
    with as_a_program() as folder:
        report = storm.run(
            folder, turns=options.turns, faults=options.faults, seed=options.seed, layer=LAYERS[options.layer]
        )
        if report.violations:
            for log in Path(folder).glob("*.log"):
                print(f"The end of {log.name}:\n{log.read_text()[-8000:]}", file=sys.stderr)
    faults = {f"faults: {kind}": number for kind, number in sorted(report.faults.items())}
    for name, number in (report.figures | faults).items():
        print(f"{number:9,} {name}")
    print(*report.violations, sep="\n")
    print(f"{len(report.violations)} violations in {time.monotonic() - began:.0f} s")
    return bool(report.violations)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Stopped.")
