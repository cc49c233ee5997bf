"""The report's page: one HTML file with no scripts, which asks nothing of the network."""

import base64
import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2
from PIL import Image

from fewface import __version__
from fewface.errors import UserError
from fewface.models.find import find_model
from fewface.readers import read_faces
from fewface.simulations.report.charts import Chart, Series
from fewface.simulations.report.runs import Experiment, RunFiles
from fewface.simulations.report.tables import TEXT_COLUMNS, tabulate
from fewface.simulations.results import protocol_line, protocol_name, setting, size_in_bytes, task

MOST_CLIENTS, MOST_FACES = 100, 90
PALETTE = ("#2a6fdb", "#e8710a", "#1e9e6a", "#d6336c", "#8456d6", "#b58a00", "#0aa5c2", "#7a7f87")


def render_page(experiments: Sequence[Experiment], faces: str | Path | None = None) -> str:
    tests = defaultdict(list)
    for each in experiments:
        tests[each.data, protocol_name(each.results[0]) if each.results else ""].append(each)
    return _template().render(
        version=__version__,
        title=experiments[0].name if len(experiments) == 1 else f"{len(experiments)} experiments",
        tables=tabulate(experiments),
        text_columns=TEXT_COLUMNS,
        comparisons=[
            [_learning(group, protocol), _shots(group, protocol)]
            for (_, protocol), group in tests.items()
            if len(group) > 1
        ],
        details=[_details(each, faces) for each in experiments],
    )


@cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("page.html", globals={"colour": _colour})


def _colour(number: int) -> str:
    return (
        PALETTE[number]
        if number < len(PALETTE)
        else f"hsl({number * 137.5 % 360:.0f} 55% {35 + number % 3 * 16}%)"
    )


def _details(experiment: Experiment, faces: str | Path | None) -> dict[str, Any]:
    run, result = experiment.runs[0], (experiment.results or [{}])[-1]
    partition = run.summary.get("partition", {})
    facts = {
        "clients": f"{len(partition or {name for record in run.records for name in record['trained']}):,}",
        "rounds": f"{len(run.records):,}",
        "face passes": f"{run.total('passes'):,}",
        "sent by clients": size_in_bytes(run.total("bytes_up")),
        "sent to clients": size_in_bytes(run.total("bytes_down")),
    }
    protocol = protocol_name(result) if result else ""
    return {
        "name": experiment.name,
        "description": run.recipe.get("description", ""),
        "seed": run.recipe["seed"] if len(experiment.runs) > 1 else None,
        "setting": [f"Protocol: {protocol_line(result)}", *setting(result)] if result else [],
        "facts": facts,
        "charts": [
            _validation(run),
            _shots([experiment], protocol),
            _embedding(run, faces),
            _losses(run),
            _traffic(run),
        ],
        "weakest": _weakest(run),
        "classifier": result.get("classifier"),
        "partition": dict(list(partition.items())[:MOST_CLIENTS]),
        "more_clients": max(0, len(partition) - MOST_CLIENTS),
        "largest": max((client["faces"] for client in partition.values()), default=0),
        "classes": _colour_order(run),
        "sat_out": Counter(why for record in run.records for why in record["sat_out"].values()).most_common(
            5
        ),
    }


def _by_round(run: RunFiles, group: str) -> dict[str, list[tuple[float, float]]]:
    curves = defaultdict(list)
    for record in run.records:
        for name, value in record.get(group, {}).items():
            if math.isfinite(value):
                curves[name].append((record["round"], value))
    return curves


def _mean_curve(curves: Iterable[Sequence[tuple[float, float]]]) -> list[tuple[float, float]]:
    values = defaultdict(list)
    for x, y in (point for curve in curves for point in curve):
        values[x].append(y)
    return [(x, fmean(ys)) for x, ys in sorted(values.items())]


def _validation(run: RunFiles) -> Chart:
    series = [Series(name, points) for name, points in _by_round(run, "validation").items()]
    return Chart("Learning curves", "Percent, on validation faces.", "round", series)


def _learning(experiments: Sequence[Experiment], protocol: str) -> Chart:
    name = task(experiments[0].results[-1]) if experiments[0].results else ""
    series = [
        Series(each.name, _mean_curve(_by_round(run, "validation")[name] for run in each.runs))
        for each in experiments
    ]
    return Chart("Learning curves", f"{name} accuracy on validation faces; {protocol}.", "round", series)


def _shots(experiments: Sequence[Experiment], protocol: str) -> Chart:
    series, ways = [], set()
    for experiment in experiments:
        curves = [run.portrait.get("shots", []) for run in experiment.runs]
        points = _mean_curve([(each["shot"], each["accuracy"]) for each in curve] for curve in curves)
        ways |= {f"{each['way']}-way" for each in curves[0]}
        series.append(
            Series(experiment.name, points, [each["ci95"] for each in curves[0] if len(curves) == 1])
        )
    caption = f"{' and '.join(sorted(ways))}; {protocol}. Bars are 95% intervals over episodes."
    return Chart("Accuracy against shots", caption, "shots", series)


def _losses(run: RunFiles) -> Chart:
    curves = _by_round(run, "metrics")
    series = [Series(name.removeprefix("loss_"), curves[name]) for name in curves if name.startswith("loss_")]
    return Chart("Training losses", "The median client's, in each round.", "round", series, from_zero=True)


def _traffic(run: RunFiles) -> Chart:
    def so_far(key: str) -> list[tuple[float, float]]:
        return list(enumerate(accumulate(record.get(key, 0) / 1e6 for record in run.records), 1))

    series = [Series("to clients", so_far("bytes_down")), Series("from clients", so_far("bytes_up"))]
    return Chart("Traffic", "Megabytes so far, over all clients.", "round", series, from_zero=True)


def _colour_order(run: RunFiles) -> list[str]:
    """So that a class has one colour in the embedding and in the partition."""
    plotted = run.portrait.get("embedding", {}).get("classes", [])
    held = {name for client in run.summary.get("partition", {}).values() for name in client["classes"]}
    return plotted + sorted(held - set(plotted))


def _embedding(run: RunFiles, faces: str | Path | None) -> Chart:
    plot = run.portrait.get("embedding", {"classes": []})
    pictures = _pictures(run, faces, plot["fingerprints"]) if faces and plot["classes"] else {}
    series = []
    for label, name in enumerate(plot["classes"]):
        rows = [row for row, each in enumerate(plot["labels"]) if each == label]
        shown = enumerate(rows[: max(1, MOST_FACES // len(plot["classes"]))])
        its_pictures = {position: pictures[row] for position, row in shown if row in pictures}
        series.append(Series(name, [plot["points"][row] for row in rows], pictures=its_pictures))
    return Chart("Embedding", "Test faces on the first two principal axes.", "", series, scatter=True)


def _pictures(run: RunFiles, data: str | Path, fingerprints: list[int]) -> dict[int, str]:
    """For each plotted face that is in `data`, a PNG as a data address."""
    info = find_model(run.folder.path).info
    faces = read_faces(data, size=info.size, colour=info.colour)
    rows = {value: row for row, value in enumerate(faces.fingerprints().tolist())}

    def address(row: int) -> str:
        png = io.BytesIO()
        Image.fromarray(faces.images[row].permute(1, 2, 0).squeeze(2).numpy()).resize((48, 48)).save(
            png, "PNG"
        )
        return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"

    found = {position: address(rows[value]) for position, value in enumerate(fingerprints) if value in rows}
    if not found:
        raise UserError(
            f"{data} holds none of the faces that {run.folder.path} was tested on. Give that data."
        )
    return found


def _weakest(run: RunFiles) -> dict[str, Any] | None:
    """Classes and clients, worst first."""
    if not run.results:
        return None
    clients = run.portrait.get("clients", {"accuracy": {}, "measure": ""})
    return {
        "task": task(run.results[-1]),
        "classes": sorted(run.results[-1]["by_class"].items(), key=itemgetter(1)),
        "clients": sorted(clients["accuracy"].items(), key=itemgetter(1)),
        "measure": clients["measure"],
    }
