"""Samples, and the table that compares them."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

HEADER = "| Measure | Median | p95 | Baseline | Median | p95 | Ratio | Aim |\n|---|--:|--:|---|--:|--:|--:|--:|"
SCALES = {"ms": 1e3, "s": 1.0, "MiB": 1 / (1 << 20), "%": 100.0}


class NotHere(Exception):
    """This host cannot take a measure; the message says why."""


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_turns(runs: int, *samplers: Callable[[], float]) -> list[list[float]]:
    """One list of samples for each sampler, after a round that warms the caches."""
    rounds = [[sample() for sample in samplers] for _ in range(runs + 1)]
    return [list(samples) for samples in zip(*rounds[1:], strict=True)]


@dataclass
class Row:
    """Samples are seconds, bytes or fractions, and are shown in `unit`. `aim` is the highest good ratio."""

    measure: str
    samples: list[float]
    baseline: str
    baseline_samples: list[float]
    aim: float | None = None
    unit: str = "ms"

    @property
    def ratio(self) -> float:
        return statistics.median(self.samples) / statistics.median(self.baseline_samples)

    def __str__(self) -> str:
        ratio = self.ratio
        aim = "" if self.aim is None else f"{self.aim:g}" + (", missed" if ratio > self.aim else "")
        cells = [self.measure, *self._summary(self.samples), self.baseline, *self._summary(self.baseline_samples)]
        return "| " + " | ".join([*cells, f"{ratio:.3g}", aim]) + " |"

    def _summary(self, samples: list[float]) -> list[str]:
        median = self._shown(statistics.median(samples))
        return [median, self._shown(sorted(samples)[math.ceil(0.95 * len(samples)) - 1]) if len(samples) > 1 else ""]

    def _shown(self, value: float) -> str:
        value *= SCALES[self.unit]
        return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {self.unit}"
