"""The results of experiments as tables. Different tests never share a table."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fewface.readers.spreadsheet import as_text
from fewface.simulations.report.runs import Experiment
from fewface.simulations.results import aligned, head_name, protocol_name, task, with_interval

TEXT_COLUMNS = 2
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]


def tabulate(experiments: Sequence[Experiment]) -> list[Table]:
    tests = defaultdict(list)
    for experiment in experiments:
        if experiment.results:
            result = experiment.results[0]
            caption = (
                f"Accuracy in percent, ± its 95% interval, on {result['faces']:,} {result['split']} faces. "
                f"Data: {experiment.data}. Classes: {', '.join(result['classes'])}."
            )
            tests[protocol_name(result).capitalize(), caption].append(_cells(experiment))
    tables = []
    for (title, caption), rows in tests.items():
        figures = dict.fromkeys(name for row in rows for name in row)
        header = sorted(figures, key=lambda name: name in ("Interval over", "Face passes"))
        tables.append(
            Table(title, caption, header, [[row.get(name, "-") for name in header] for row in rows])
        )
    return tables


def _cells(experiment: Experiment) -> dict[str, str]:
    results = experiment.results
    cells = {"Run": experiment.name, "Head": head_name(results[0])}
    cells |= {
        task(each): with_interval(*experiment.accuracy(position)) for position, each in enumerate(results)
    }
    if "classifier" in results[0]:
        cells["Classifier"] = with_interval(*experiment.classifier("accuracy"))
        cells["Mean recall"] = with_interval(*experiment.classifier("mean_recall"))
    passes, _ = experiment.estimate(lambda run: run.total("passes"))
    return cells | {"Interval over": experiment.interval_over, "Face passes": f"{passes:,.0f}"}


def to_text(experiments: Sequence[Experiment]) -> str:
    return "\n\n".join(
        f"{table.title}. {table.caption}\n{aligned([table.header, *table.rows], TEXT_COLUMNS)}"
        for table in tabulate(experiments)
    )


def to_markdown(experiments: Sequence[Experiment]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(escape, cells))} |\n"

    parts = []
    for table in tabulate(experiments):
        rule = ["---" if column < TEXT_COLUMNS else "---:" for column in range(len(table.header))]
        lines = "".join(map(line, [table.header, rule, *table.rows]))
        parts.append(f"**{table.title}.** {escape(table.caption)}\n\n{lines}")
    return "\n".join(parts)


def to_latex(experiments: Sequence[Experiment]) -> str:
    def escape(text: str) -> str:
        plain = " ".join(text.split())
        return "".join(_LATEX.get(each, f"\\{each}" if each in "&%$#_{}" else each) for each in plain)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}"]
    for table in tabulate(experiments):
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{table.title}. {escape(table.caption)}}}",
            rf"\begin{{tabular}}{{{'l' * TEXT_COLUMNS}{'r' * (len(table.header) - TEXT_COLUMNS)}}}",
            *(r"\toprule", line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def to_csv(experiments: Sequence[Experiment]) -> str:
    """A row for each experiment and task, with plain numbers."""
    rows = []
    for experiment in experiments:
        for position, result in enumerate(experiment.results):
            accuracy, ci95 = experiment.accuracy(position)
            text = {"run": experiment.name, "data": experiment.data, "classes": " ".join(result["classes"])}
            text |= {key: result[key] or "" for key in ("protocol", "people", "split", "head")}
            plain = {
                f"classifier_{key}": round(experiment.classifier(key)[0], 3) if "classifier" in result else ""
                for key in ("accuracy", "mean_recall")
            }
            rows.append(
                {key: as_text(value) for key, value in text.items()}
                | {key: result[key] for key in ("transductive", "way", "shot", "query", "episodes")}
                | {"accuracy": round(accuracy, 3), "ci95": round(ci95 or 0, 3)}
                | {"ci95_over": experiment.interval_over, "seeds": len(experiment.runs)}
                | plain
            )
    sheet = io.StringIO()
    writer = csv.DictWriter(sheet, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return sheet.getvalue()
