"""Accuracy against epsilon: the `private` recipe on FER+ with all its labels, from rendered faces alone."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import FERPLUS, SIX, Bench, Target, conclude, print_table
from fewface.faces.container import Faces
from fewface.readers import read_faces
from fewface.simulations.simulate import simulate

BENCH = Bench("privacy")
FEDERATIONS = {1000: ["partition.by=dirichlet", "partition.clients=1000"], 20: ["partition.by=client"]}
EPSILONS = ("null", "8", "4", "1")
SCORES = ("Accuracy", "Mean recall", "5-way 1-shot", "5-way 5-shot")


def without_copies(faces: Faces) -> Faces:
    """A private model keeps no record of its faces, so test faces that occur in training go here."""
    prints, train = faces.fingerprints(), faces.in_split("train")
    return faces.select(train | ~np.isin(prints, prints[train]))


def scores(results: list[dict[str, Any]]) -> list[float]:
    """In the order of SCORES."""
    classifier = results[0]["classifier"]
    return [classifier["accuracy"], classifier["mean_recall"], *(result["accuracy"] for result in results)]


def run(name: str, faces: Faces, overrides: list[str]) -> dict[str, Any]:
    scoring = [f"evaluation.classes={','.join(SIX)}", "evaluation.checks=0"]
    summary = simulate(
        "private", faces, out=BENCH.folder / name, overrides=overrides + scoring, workers=1
    ).summary
    return {when: scores(summary[when]) for when in ("before", "after")} | {"privacy": summary.get("privacy")}


def main() -> None:
    faces = without_copies(read_faces(FERPLUS, label="label"))
    rows, kept = [], {}
    for clients, partition in FEDERATIONS.items():
        for epsilon in EPSILONS:
            name, overrides = f"{clients}-{epsilon}", [*partition, f"privacy.epsilon={epsilon}"]
            cell = BENCH.cell(name, partial(run, name, faces, overrides))
            gain = np.subtract(cell["after"], cell["before"])
            if cell["privacy"] is None:
                full_gain = gain
                rows.append([clients, "none", "", *cell["after"]])
                continue
            kept[clients, epsilon] = 100 * gain / full_gain
            shown = [
                f"{a:.1f} ({k:.0f}%)" for a, k in zip(cell["after"], kept[clients, epsilon], strict=True)
            ]
            rows.append([clients, epsilon, f"{cell['privacy']['noise_multiplier']:.2f}", *shown])
    print_table(
        ("Clients", "Epsilon", "Noise multiplier", *SCORES), [["Start", "", "", *cell["before"]], *rows]
    )
    conclude(
        [
            Target(f"{score}: % of the gain kept at epsilon 8, 1,000 clients", share, at_least=80)
            for score, share in zip(SCORES, kept[1000, "8"], strict=True)
            if score in ("Accuracy", "5-way 5-shot")
        ]
    )


if __name__ == "__main__":
    main()
