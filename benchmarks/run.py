"""Time fusion_jax and its peers on the same work, one process after another.

    python benchmarks/run.py --json speed.json

The first run installs the peers from PyPI in a venv of their own. Every side may use all the cores
that this process may, so narrow them with `taskset`. A ratio is the peer's time over ours.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.speed import processes, report, rows
from benchmarks.speed.job import BenchmarkError, Figures, Job
from fusion_jax.files import cache_folder


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).expanduser().absolute()

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    flag = parser.add_argument
    flag("--json", type=path, metavar="FILE", help="where to write the records")
    flag("--only", default="", metavar="PATTERN", help="a regular expression for rows' names")
    flag("--peers", type=path, default=cache_folder() / "peers", help="the peers' venv")
    flag("--seconds", type=float, default=0.5, help="how long to repeat each short piece of work")
    return parser.parse_args(arguments)


def measure(side: rows.Side, job: Job, peers: Path | None = None) -> Figures:
    start = time.perf_counter()
    figures = processes.run_side(f"benchmarks.speed.{side.entry}", side.options, job, peers)
    spent = time.perf_counter() - start
    print(f"  {side.label}: {figures['seconds']:.4g} s ({spent:.0f} s in all)", file=sys.stderr)
    return figures


def benchmark(flags: argparse.Namespace, job: Job) -> int:
    """Run every chosen row, and count those that fail."""
    chosen = rows.select(rows.kernel_rows(), flags.only)
    python = processes.peers_python(flags.peers)
    machine = {"threads": job.threads}
    records, failures = [], 0
    for row in chosen:
        print(row.name, file=sys.stderr)
        try:
            ours = measure(row.ours, job)
            peers = {peer.label: measure(peer, job, python) for peer in row.peers}
        except BenchmarkError as error:
            print(f"  {error}", file=sys.stderr)
            failures += 1
            continue
        records.append(report.record(row, ours, peers, machine))
        if flags.json:  # After each row, so that an interrupted run keeps what it measured.
            flags.json.write_text(json.dumps(records, indent=2) + "\n")
    print(report.markdown(records))
    return failures


def main(arguments: Sequence[str] | None = None) -> None:
    flags = parse(arguments)
    try:
        with tempfile.TemporaryDirectory() as folder:
            failures = benchmark(flags, Job(Path(folder), processes.usable_cores(), flags.seconds))
    except BenchmarkError as error:
        sys.exit(str(error))
    if failures:
        sys.exit(f"{failures} of the rows failed.")


if __name__ == "__main__":
    main()
