"""Time every command and its Python call, cold and warm, on generated data of two sizes.

    python benchmarks/commands.py [commands] [models] [plumbing] [--only PATTERN]

A cold command has an empty cache of compiled code. A first Python call compiles, a second does not.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import soundfile

sys.path.insert(0, str(Path(__file__).parents[1]))

import fusion_jax
from fusion_jax.config import DataConfig
from fusion_jax.data import media, readers
from fusion_jax.data.checks import check_and_split
from fusion_jax.files import CACHE_VARIABLE
from fusion_jax.fusion import METHODS
from fusion_jax.reports.tables import Table
from fusion_jax.training import checkpoints
from tests.data import formats
from tests.data.media import films

SIZES = (1_000, 10_000)
EPOCHS = 10
FORMATS = ("npz", "pkl", "csv", "csv.gz", "jsonl", "parquet", "feather", "xlsx", "h5", "mat")
SUBSTRATES = ("dense", "tensor_train", "photonic")


def arrays(rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    label = rng.integers(4, size=rows)
    widths = {"voice": 120, "face": 50}
    features = {x: rng.normal(size=(rows, n)) + np.eye(4, n)[label] for x, n in widths.items()}
    return {name: x.astype(np.float32) for name, x in features.items()} | {"label": label}


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(folder: Path, cache: Path, *words: str) -> float:
    environment = os.environ | {CACHE_VARIABLE: str(cache), "PYTHONPATH": sys.path[0]}
    line = [sys.executable, "-m", "fusion_jax", *words]
    options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
    return seconds(lambda: subprocess.run(line, **options))


def commands(folder: Path, only: str) -> Table:
    rows = [["--help", "", f"{command(folder, folder, '--help'):.2f}", "", "", ""]]
    for size in SIZES:
        np.savez(data := folder / f"{size}.npz", **arrays(size))
        np.savez(row := folder / "row.npz", **{k: x[:1] for k, x in arrays(size).items()})
        run, comparison = folder / f"{size}_run", folder / f"{size}_comparison"
        jobs = _jobs(data, row, run, comparison)
        chosen = [name for name in jobs if re.search(only, name)]
        jobs["train"][1](run)
        if "predict with a comparison" in chosen:
            jobs["compare"][1](comparison)
        for name, (words, call) in ((name, jobs[name]) for name in chosen):
            places = [folder / f"{size}_{name}_{at}" for at in range(4)]
            cache = folder / f"cache_{size}_{name}"
            times = [command(folder, cache, name.split()[0], *words(place)) for place in places[:2]]
            jax.clear_caches()
            times += [seconds(lambda x=place, call=call: call(x)) for place in places[2:]]
            rows.append([name, f"{size:,}", *(f"{x:.2f}" for x in times)])
    return Table(["Command", "Rows", "Cold", "Warm", "Python, first", "Again"], rows)


def _jobs(
    data: Path, row: Path, run: Path, comparison: Path
) -> dict[str, tuple[Callable, Callable]]:
    """For each command, its flags and its Python call, given a new place for what it writes."""
    changes = {"data.path": data, "train.epochs": EPOCHS}
    config = ["--config=own_data", *(f"--config.{name}={x}" for name, x in changes.items())]
    trained, photonic = f"--workdir={run}", {"substrate.kind": "photonic"}
    return {
        "train": (
            lambda place: [*config, f"--workdir={place}"],
            lambda place: fusion_jax.train("own_data", place, changes=changes),
        ),
        "train photonic": (
            lambda place: [*config, "--config.substrate.kind=photonic", f"--workdir={place}"],
            lambda place: fusion_jax.train("own_data", place, changes=changes | photonic),
        ),
        "eval": (lambda _: [trained], lambda _: fusion_jax.evaluate(run)),
        "predict": (
            lambda place: [trained, f"--input={row}", f"--output={place}.csv"],
            lambda place: fusion_jax.predict(run, row, f"{place}.csv"),
        ),
        "predict with a comparison": (
            lambda place: [f"--workdir={comparison}", f"--input={data}", f"--output={place}.csv"],
            lambda place: fusion_jax.predict(comparison, data, f"{place}.csv"),
        ),
        "embed": (
            lambda place: [trained, f"--input={data}", f"--output={place}.npz"],
            lambda place: fusion_jax.embed(run, data, f"{place}.npz"),
        ),
        "design": (
            lambda place: [trained, "--ranks=2", "--meshes=16", "--tiles=8", f"--output={place}"],
            lambda place: fusion_jax.search_designs(
                run, ranks=[2], meshes=[16], tiles=[8], output=place
            ),
        ),
        "robustness": (lambda _: [trained], lambda _: fusion_jax.study_robustness(run)),
        "report": (lambda _: [trained], lambda _: fusion_jax.write_report(run)),
        "chip": (
            lambda place: [trained, "--rank=4", "--no-sweeps", f"--output={place}"],
            lambda place: fusion_jax.study_chip(run, rank=4, sweeps=False, output=place),
        ),
        "compare": (
            lambda place: [*config, "--methods=concat", f"--workdir={place}"],
            lambda place: fusion_jax.compare(
                "own_data", place, changes=changes, methods=["concat"]
            ),
        ),
    }


def models(folder: Path, only: str) -> Table:
    """A whole `train` call: the first, which compiles, and then one at each size."""
    places, rows = (folder / str(at) for at in itertools.count()), []
    for method in filter(re.compile(only).search, METHODS):
        rows.append([method])
        for kind in SUBSTRATES:
            changes = {"fusion.method": method, "substrate.kind": kind, "train.epochs": EPOCHS}
            small, large = map(arrays, SIZES)
            times = [
                seconds(
                    lambda x=x, y=changes: fusion_jax.train(
                        "own_data", next(places), data=x, changes=y
                    )
                )
                for x in (small, small, large)
            ]
            rows[-1].append(" / ".join(f"{x:.2f}" for x in times))
    return Table(["Fusion", *SUBSTRATES], rows)


def plumbing(folder: Path, only: str) -> Table:
    os.environ[CACHE_VARIABLE] = str(folder / "cache")
    by_size = [
        {name: seconds(work) for name, work in _plumbing(folder, size) if re.search(only, name)}
        for size in (50, *SIZES)
    ][1:]
    rows = [[name, *(f"{x[name]:.3f}" for x in by_size)] for name in by_size[0]]
    return Table(["Work", *(f"{size:,} rows" for size in SIZES)], rows)


def _plumbing(folder: Path, size: int) -> Iterator[tuple[str, Callable[[], Any]]]:
    data, stem, config = arrays(size), folder / str(size), DataConfig()
    for suffix in FORMATS:
        path = formats.save(folder, str(size), suffix, data)
        yield f"Read .{suffix}", lambda path=path: readers.read(path, config)
    table = formats.wide_frame(data)
    yield "Read a data frame", lambda: readers.read(table, config)
    dataset, labels = readers.read(data, config), data["label"]
    yield (
        "Check for leaks, and split",
        lambda: check_and_split(dataset, config, labels[:, None], labels),
    )
    videos = [Path(f"{stem}_{at}.mp4") for at in range(max(size // 100, 1))]
    for video in videos:
        films.film(video, 3, picture=lambda k: films.numbered(k).repeat(10, 0).repeat(4, 1))
    yield (
        "Take 6 frames from a hundredth as many 3-second videos",
        lambda: [media.read_pictures(media.Clip(video), 6) for video in videos],
    )
    clips = [f"{stem}_{at}.wav" for at in range(max(size // 10, 2))]
    for at, clip in enumerate(clips):
        soundfile.write(clip, np.random.default_rng([size, at]).normal(0, 0.1, 48_000), 16_000)
    audio = {"voice": clips, "label": np.arange(len(clips)) % 2}
    for name in ("Extract a tenth as many 3-second clips", "The same, from the cache"):
        yield name, lambda: readers.read(audio, config)
    tree = {
        str(at): np.random.default_rng(at).normal(size=(size, 25)).astype("f") for at in range(40)
    }
    yield (
        "Save 1,000 parameters a row",
        lambda: checkpoints.save(stem, "best", 0, tree, {}),
    )


def main() -> None:
    tables = {table.__name__: table for table in (commands, models, plumbing)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", default=list(tables), help="default: all")
    parser.add_argument("--only", default="", help="a regular expression for the rows' names")
    flags = parser.parse_args()
    for name in flags.tables:
        with tempfile.TemporaryDirectory() as folder:
            print(tables[name](Path(folder), flags.only).markdown(), flush=True)


if __name__ == "__main__":
    main()
