"""Time fusion_jax and its peers on the same work, one process after another.

    python benchmarks/run.py --json speed.json --data data --fraction 0.15 --translator runs/text

The folder --data holds mosi/features.npz, mosi/glove.300d.txt.gz, ravdess/Actor_*/ at 16 kHz, and
multi30k/ with some photos in multi30k/images/. A row whose data is missing is skipped.

The first run installs the peers from PyPI in a venv of their own. Every side may use all the cores
that this process may, so narrow them with `taskset`. A ratio is the peer's time over ours. Times
leave out compiling, except those of whole jobs. Peak memory is that of a side's whole process.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.speed import processes, report, rows
from benchmarks.speed.job import BenchmarkError, Figures, Job
from fusion_jax.files import cache_folder, write_json
from fusion_jax.threads import cores

_MATMUL = rows.Side("float32 product", "ours_kernels:matmul_rate")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).expanduser().absolute()

    def existing(text: str) -> Path:
        if not path(text).exists():
            raise argparse.ArgumentTypeError(f"there is no {text}")
        return path(text)

    def fraction(text: str) -> float:
        if not 0 < float(text) <= 1:
            raise argparse.ArgumentTypeError("give a number above 0, and at most 1")
        return float(text)

    def count(text: str) -> int:
        if not text.isdigit() or int(text) < 1:
            raise argparse.ArgumentTypeError("give a whole number, 1 or more")
        return int(text)

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    flag = parser.add_argument
    flag("--json", type=path, metavar="FILE", help="where to write the records")
    flag("--only", default="", metavar="PATTERN", help="a regular expression for rows' names")
    flag("--peers", type=path, default=cache_folder() / "peers", metavar="DIR", help="their venv")
    flag("--data", type=existing, default=path("data"), metavar="FOLDER", help="as above")
    flag("--fraction", type=fraction, default=1.0, help="the part of Multi30K and RAVDESS to time")
    flag(
        "--translator",
        type=existing,
        metavar="DIR",
        help="a finished multi30k:text run for the beam row, in place of one of three epochs",
    )
    flag("--rounds", type=count, default=3, help="how often the sides of a row take turns")
    flag("--seconds", type=float, default=0.5, help="how long to repeat each short piece of work")
    return parser.parse_args(arguments)


def runnable(flags: argparse.Namespace) -> list[rows.Row]:
    """The rows that were asked for, less those whose data is missing."""
    chosen = []
    for row in rows.select(rows.all_rows(flags), flags.only):
        if missing := [x for x in row.needs if not (flags.data / x).exists()]:
            print(
                f"{row.name} is skipped: {flags.data} lacks {' and '.join(missing)}.",
                file=sys.stderr,
            )
        else:
            chosen.append(row)
    if not chosen:
        raise BenchmarkError("No row is left to run.")
    return chosen


def measure(side: rows.Side, job: Job, peers: Path | None = None) -> Figures:
    start = time.perf_counter()
    figures = processes.run_side(f"benchmarks.speed.{side.entry}", side.options, job, peers)
    spent = time.perf_counter() - start
    print(f"  {side.label}: {figures['seconds']:.4g} s ({spent:.0f} s in all)", file=sys.stderr)
    return figures


def take_turns(group: list[rows.Row], rounds: int, job: Job, python: Path) -> dict[str, Figures]:
    """By label, the median round of our side, each peer and, for training, a plain product.

    A machine's speed drifts, so the sides alternate. One that fails is left out.
    """
    sides = [(group[0].ours, None), *((peer, python) for row in group for peer in row.peers)]
    sides += [(_MATMUL, None)] if group[0].needs else []
    taken: dict[str, list[Figures]] = {side.label: [] for side, _ in sides}
    for side, where in sides * rounds:
        if side.label in taken and group[0].ours.label in taken:
            try:
                taken[side.label].append(measure(side, job, where))
            except BenchmarkError as error:
                print(f"  {error}", file=sys.stderr)
                del taken[side.label]
    return {label: report.median_round(figures) for label, figures in taken.items() if figures}


def run_rows(
    chosen: list[rows.Row], job: Job, python: Path, rounds: int, output: Path | None
) -> list[str]:
    """Time the rows against the peers in `python`, print the table, and name those that fail."""
    records, failed = [], []
    # Neighbouring rows may hold one time of ours against different peers.
    for _, neighbours in itertools.groupby(chosen, key=lambda row: row.ours):
        group = list(neighbours)
        print(", ".join(row.name for row in group), file=sys.stderr)
        found = take_turns(group, rounds, job, python)
        for row in group:
            needed = [row.ours, *row.peers, *([_MATMUL] if row.needs else [])]
            if any(side.label not in found for side in needed):
                failed.append(row.name)
                continue
            machine: Figures = {"threads": job.threads}
            if row.needs:
                machine["matmul_gflops"] = found[_MATMUL.label]["gflops"]
            peers = {peer.label: found[peer.label] for peer in row.peers}
            records.append(report.record(row, found[row.ours.label], peers, machine))
        if output:  # After each row, so that an interrupted run keeps what it measured.
            write_json(output, records)
    print(report.markdown(records))
    return failed


def main(arguments: Sequence[str] | None = None) -> None:
    flags = parse(arguments)
    try:
        chosen, python = runnable(flags), processes.peers_python(flags.peers)
        with tempfile.TemporaryDirectory() as folder:
            job = Job(Path(folder), cores(), flags.seconds)
            failed = run_rows(chosen, job, python, flags.rounds, flags.json)
    except BenchmarkError as error:
        sys.exit(str(error))
    if failed:
        sys.exit(f"These rows failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
