"""What 4 faulty clients of 20 cost `default` on FER+ with 697 labels.

Names after the command run only those rows.
"""

import sys
from functools import partial

from benchmarks.harness import FERPLUS, Bench, Target, conclude, print_table
from benchmarks.privacy import SCORES, run
from fewface.readers import read_faces

BENCH = Bench("robustness")
CELLS = {
    "clean": ("Honest", []),
    "scaled": ("Reversed and scaled by 100", ["faults={share: 0.2, kind: scaled, scale: -100}"]),
    "random": ("Random, 100 times the size", ["faults={share: 0.2, kind: random, scale: 100}"]),
    "flipped": ("Flipped labels", ["faults={share: 0.2, kind: flipped-labels}"]),
    "absent": ("Absent throughout", ["faults={share: 0.2, kind: dropout, rate: 1}"]),
    "quiet": ("Reversed, just under the clip", ["faults={share: 0.2, kind: scaled, scale: -1.9}"]),
}


def main(names: list[str]) -> None:
    faces = read_faces(FERPLUS, label="label_697")
    cells = {
        name: BENCH.cell(name, partial(run, name, "default", faces, CELLS[name][1], BENCH))
        for name in names or CELLS
    }
    print_table(
        ("The 4 clients", *SCORES), [[CELLS[name][0], *cell["after"]] for name, cell in cells.items()]
    )
    if names:
        return
    conclude(
        [
            Target(f"{score}: points lost to {name} updates", clean - faulty, at_most=3)
            for name in ("scaled", "random")
            for score, clean, faulty in zip(
                SCORES, cells["clean"]["after"], cells[name]["after"], strict=True
            )
        ]
    )


if __name__ == "__main__":
    main(sys.argv[1:])
