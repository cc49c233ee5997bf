"""What 4 faulty clients of 20 cost `default` on FER+ with 697 labels, at a fraction of its rounds."""

import math
from functools import partial

from benchmarks.harness import FERPLUS, Bench, Target, conclude, print_table
from benchmarks.privacy import SCORES, run
from fewface.readers import read_faces
from fewface.simulations.cookbook import load_recipe

BENCH = Bench("robustness")
# About this many rounds, and no fewer than the second for any stage.
ROUNDS, LEAST = 22, 4
CELLS = {
    "clean": ("No faults", []),
    "scaled": ("Reversed and scaled by 100", ["faults={share: 0.2, kind: scaled, scale: -100}"]),
    "random": ("Random, 100 times the size", ["faults={share: 0.2, kind: random, scale: 100}"]),
    "flipped": ("Flipped labels", ["faults={share: 0.2, kind: flipped-labels}"]),
    "absent": ("Absent throughout", ["faults={share: 0.2, kind: dropout, rate: 1}"]),
    "quiet": ("Reversed, just under the clip", ["faults={share: 0.2, kind: scaled, scale: -1.9}"]),
}


def main() -> None:
    faces, recipe = read_faces(FERPLUS, label="label_697"), load_recipe("default")
    share = min(1, ROUNDS / recipe.rounds)
    rounds = {stage.name: max(LEAST, math.ceil(share * stage.rounds)) for stage in recipe.stages}
    shorter = [f"stages.{name}.rounds={count}" for name, count in rounds.items()]
    cells = {
        name: BENCH.cell(name, partial(run, name, "default", faces, shorter + faults, BENCH))
        for name, (_, faults) in CELLS.items()
    }
    print(f"`default` with {sum(rounds.values())} of its {recipe.rounds} rounds.\n")
    rows = [[title, *cells[name]["after"]] for name, (title, _) in CELLS.items()]
    print_table(("Faulty clients", *SCORES), [["Before training", *cells["clean"]["before"]], *rows])
    conclude(
        [
            Target(f"{score}: points lost to {name} updates", clean - faulty, at_most=3)
            for name in ("scaled", "random")
            for score, clean, faulty in zip(
                SCORES, cells["clean"]["after"], cells[name]["after"], strict=True
            )
            if score in ("Accuracy", "5-way 5-shot")
        ]
    )


if __name__ == "__main__":
    main()
