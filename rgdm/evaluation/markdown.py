"""Renders a `Report` as Markdown, with its plots as PNG files."""

import math
from pathlib import Path

from rgdm.evaluation.records import (
    Block,
    Estimate,
    Number,
    Paragraph,
    Percentage,
    Plot,
    Rate,
    Report,
    Series,
    Table,
    Value,
)


def format_value(value: Value) -> str:
    """Return the text of one table cell or paragraph field. An undefined metric is a dash."""
    match value:
        case None:
            return ""
        case Number() | Percentage() | Rate() | Estimate() if math.isnan(value.value):
            return "–"
        case Number(number, digits, unit):
            return f"{number:,.{digits}f} {unit}".rstrip()
        case Percentage(fraction, digits):
            return f"{100 * fraction:.{digits}f} %"
        case Rate(count, total):
            return f"{format_value(Percentage(value.value))} ({count}/{total})"
        case Estimate(mean, error, digits):
            return f"{100 * mean:.{digits}f} ± {format_value(Percentage(error, digits))}"
        case Series(values, separator):
            return separator.join(map(format_value, values))
        case _:
            return str(value)


def _get_plot_filename(report: Report, plot: Plot) -> str:
    return f"{report.name}-{plot.name}.png"


def _render_block(report: Report, block: Block) -> str:
    match block:
        case Table(columns, rows):
            lines = [columns, ["---"] * len(columns), *rows]
            return "\n".join(f"| {' | '.join(map(format_value, line))} |" for line in lines)
        case Paragraph(template, values):
            return template.format_map({name: format_value(values[name]) for name in values})
        case Plot(name):
            return f"![{name}]({_get_plot_filename(report, block)})"


def render_markdown(report: Report) -> str:
    """Return `report` as one Markdown page."""
    parts = [f"# {report.title}"]
    for section in report.sections:
        if section.title:
            parts.append(f"## {section.title}")
        parts += [_render_block(report, block) for block in section.blocks]
    return "\n\n".join(parts) + "\n"


def save_report(report: Report, output_directory: Path) -> None:
    """Write `<report.name>.md` and the report's plots to `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / f"{report.name}.md").write_text(render_markdown(report), encoding="utf-8")
    for section in report.sections:
        for block in section.blocks:
            if isinstance(block, Plot):
                block.figure.savefig(output_directory / _get_plot_filename(report, block))
