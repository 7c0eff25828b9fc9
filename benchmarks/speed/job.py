"""What one side of a row is given, and how it is checked and timed."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# At least `seconds`. Other keys go into the JSON as they are.
Figures = dict[str, Any]
Arrays = dict[str, np.ndarray]


class BenchmarkError(Exception):
    """A row that cannot be reported: a side failed, or the sides disagree."""


@dataclasses.dataclass(frozen=True)
class Job:
    folder: Path  # Shared by all the sides of all the rows.
    threads: int
    seconds: float  # How long to keep calling a short piece of work.
    platform: str = "cpu"  # As `jax.default_backend` names it.

    def save(self, name: str, arrays: Mapping[str, ArrayLike]) -> None:
        np.savez(self.folder / f"{name}.npz", **arrays)

    def load(self, name: str) -> Arrays:
        with np.load(self.folder / f"{name}.npz") as file:
            return dict(file)

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.npz").exists()


def check_same(
    found: Mapping[str, ArrayLike], ours: Mapping[str, ArrayLike], tolerance: float = 1e-3
) -> float:
    """The largest difference of any array from ours, as a share of our largest entry."""
    worst = 0.0
    for name, value in found.items():
        theirs, wanted = np.asarray(value), np.asarray(ours[name])
        if theirs.shape != wanted.shape:
            raise BenchmarkError(f"{name} has shape {theirs.shape}, but ours has {wanted.shape}.")
        scale = abs(wanted).max()
        if scale == 0:
            raise BenchmarkError(f"Our {name} is all zeros, which would prove nothing.")
        difference = float(abs(theirs - wanted).max() / scale)
        if not difference <= tolerance:  # Also true of NaN.
            raise BenchmarkError(
                f"{name} differs from ours by {difference:.2g}; the limit is {tolerance:.2g}."
            )
        worst = max(worst, difference)
    return worst


def time_once(work: Callable[[], object]) -> Figures:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return {"seconds": time.perf_counter() - wall, "cpu_s": time.process_time() - cpu}


def time_calls(work: Callable[[], object], seconds: float, fewest: int = 5) -> Figures:
    """The median call after the first. What the first takes beyond that is `compile_s`."""
    first = time_once(work)["seconds"]
    calls, deadline = [], time.perf_counter() + seconds
    while len(calls) < fewest or time.perf_counter() < deadline:
        calls.append(time_once(work))
    median = {key: statistics.median(call[key] for call in calls) for key in calls[0]}
    return median | {"compile_s": max(first - median["seconds"], 0.0), "calls": len(calls)}
