"""Seconds a round beside Flower and pfl-research, on the same work. Needs a quiet machine."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import yaml

from benchmarks.harness import FERPLUS, ROOT, Bench, Target, conclude, print_table
from benchmarks.isolation import quieten_ray, run_isolated
from benchmarks.peers import peers_python
from benchmarks.rivals.work import recipe
from fewface.hardware import count_cores
from fewface.server.folder import RunFolder

Rounds = dict[str, list[float]]

# For each round: the rival's name, its module and style, and how many times as fast fewface should be.
RIVALS = {
    "heavy": [
        ("Flower as documented", "flower", "documented", 2.3),
        ("Flower with our client code", "flower", "ours", 1.0),
        ("pfl-research, float32 (its default)", "pfl", "float32", 1.25),
        ("pfl-research, bfloat16", "pfl", "bfloat16", 1.25),
    ],
    "light": [
        ("Flower as documented", "flower", "documented", 2.0),
        ("Flower with our client code", "flower", "ours", 4.0),
        ("pfl-research, float32 (its default)", "pfl", "float32", 1.25),
        ("pfl-research, bfloat16", "pfl", "bfloat16", 1.25),
    ],
}


def ours(work: str) -> Rounds:
    with TemporaryDirectory() as scratch:
        home, settings = Path(scratch), recipe(work).model_dump(mode="json")
        settings["evaluation"]["checks"] = 0
        (home / "recipe.yaml").write_text(yaml.safe_dump(settings))
        command = f"fewface simulate recipe.yaml --data {shlex.quote(str(FERPLUS))} --label label --out run"
        run_isolated(f"{command} --device cpu", home, home)
        records = RunFolder(home / "run").records()
    losses = [next(v for name, v in each["metrics"].items() if name.startswith("loss_")) for each in records]
    return {"seconds": [each["seconds"] for each in records], "losses": losses}


def rival(library: str, work: str, style: str) -> Rounds:
    launch = f"{shlex.quote(sys.executable)} -m"
    if library == "pfl":
        torchrun = f"torch.distributed.run --nproc-per-node {count_cores()} --master-addr 127.0.0.1"
        launch = f"{shlex.quote(str(peers_python()))} -m {torchrun} -m"
    with TemporaryDirectory() as scratch:
        quieten_ray(Path(scratch))
        script = f"{launch} benchmarks.rivals.on_{library} {work} {style}"
        loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "CUDA_VISIBLE_DEVICES": ""}
        output = run_isolated(script, Path(scratch), ROOT, **loopback)
    return json.loads(next(line for line in output.splitlines() if line.startswith('{"seconds"')))


def pace(rounds: Rounds) -> float:
    """The first round warms up, so it is left out."""
    return median(rounds["seconds"][1:])


def main() -> None:
    bench, rows, targets = Bench("speed"), [], []
    for work, rivals in RIVALS.items():
        own = bench.cell(f"{work}-fewface", partial(ours, work))
        rows.append([work, "fewface", f"{pace(own):.2f}", "", _learning(own)])
        for name, library, style, wanted in rivals:
            other = bench.cell(f"{work}-{library}-{style}", partial(rival, library, work, style))
            ratio = pace(other) / pace(own)
            rows.append([work, name, f"{pace(other):.2f}", f"{ratio:.2f}x", _learning(other)])
            gap = 100 * abs(fmean(other["losses"]) / fmean(own["losses"]) - 1)
            targets += [
                Target(f"{work}: times as fast as {name}", ratio, at_least=wanted),
                Target(f"{work}: % between our mean loss and that of {name}", gap, at_most=10),
            ]
    print_table(("Round", "Simulator", "Seconds", "fewface is", "Loss, first round to last"), rows)
    conclude(targets)


def _learning(rounds: Rounds) -> str:
    return f"{rounds['losses'][0]:.2f} to {rounds['losses'][-1]:.2f}"


if __name__ == "__main__":
    main()
