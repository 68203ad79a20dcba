"""Markdown tables, and the figures in them. NaN stands for what was not measured."""

import math
import statistics
from collections.abc import Iterable, Sequence


def median(values: Iterable[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return statistics.median(known) if known else math.nan


def quotient(above: float, below: float) -> float:
    return above / below if below else math.nan


def figure(value: float, decimals: int = 0, unit: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:,.{decimals}f}{unit}"


def percent(part: float, whole: float) -> str:
    return figure(100 * quotient(part, whole), 2, "%")


def ratio(values: Sequence[float], baseline: Sequence[float]) -> str:
    """The median of the ratios within each round, and their range."""
    ratios = [r for r in map(quotient, values, baseline) if not math.isnan(r)]
    spread = f" ({min(ratios):.2f}-{max(ratios):.2f})" if len(ratios) > 1 else ""
    return figure(median(ratios), 2) + spread


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
