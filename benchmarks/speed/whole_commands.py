"""Rows that time a whole process, imports included: our command, or a plain PyTorch script."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.speed.job import BenchmarkError, Figures, Job, time_once

_METRIC = "acc2_nonzero"


def train(job: Job, config: str, changes: dict[str, Any], warm: bool, least: float) -> Figures:
    """`fusion-jax train` with an empty cache or, if `warm`, for a second time."""
    folder = Path(tempfile.mkdtemp(dir=job.folder))
    os.environ["FUSION_JAX_CACHE"] = str(folder / "cache")
    del os.environ["JAX_COMPILATION_CACHE_DIR"]
    flags = [f"--config={config}", *(f"--config.{name}={x}" for name, x in changes.items())]
    for run in map(str, range(1 + warm)):
        figures = _timed("fusion_jax", "train", *flags, f"--workdir={folder / run}")[0]
    results = json.loads((folder / run / "results.json").read_text())
    job.save("command_model", {"weights": results["weights"]})
    return figures | _reaching(results["valid"][_METRIC], least)


def script(job: Job, module: str, arguments: list[str], least: float) -> Figures:
    """A script that prints its figures as JSON. If it counts its weights, they must be ours."""
    figures, output = _timed(f"benchmarks.speed.{module}", *arguments)
    found, ours = json.loads(output), job.load("command_model")["weights"]
    if found.get("weights", ours) != ours:
        raise BenchmarkError(f"{module} has {found['weights']} weights, but we have {ours}.")
    return figures | found | _reaching(found[_METRIC], least)


def _timed(*words: str) -> tuple[Figures, str]:
    line, printed = [sys.executable, "-m", *words], []
    seconds = time_once(lambda: printed.append(subprocess.check_output(line, text=True)))["seconds"]
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return {
        "seconds": seconds,
        "peak_mb": peak / 2 ** (10 if sys.platform == "linux" else 20),
    }, printed[0]


def _reaching(score: float, least: float) -> Figures:
    if score < least:
        raise BenchmarkError(f"The validation {_METRIC} is {score:.1f}, which is below {least}.")
    return {_METRIC: score}
