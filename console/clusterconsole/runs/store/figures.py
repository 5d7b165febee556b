"""Metric points in JSON, which has no NaN or infinity."""

import math
from collections.abc import Mapping

Figures = dict[str, int | float | str]


def to_figures(point: Mapping[str, float]) -> Figures:
    return {key: value if math.isfinite(value) else str(value) for key, value in point.items()}


def to_point(figures: Figures) -> dict[str, float]:
    return {key: float(value) if isinstance(value, str) else value for key, value in figures.items()}
