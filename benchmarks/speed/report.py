"""From the figures of each side to the JSON records and the Markdown table."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.speed.job import Figures
from benchmarks.speed.rows import Row

Record = dict[str, Any]

_HEADINGS = (
    "Work",
    "Ours",
    "Peer",
    "Its time",
    "Ratio",
    "Must",
    "Aim",
    "Our compiling",
    "Peak MB, ours / peer's",
    "Share of matmul rate",
)


def median_round(rounds: Sequence[Figures]) -> Figures:
    """With the time of every round. Of two in the middle, it is the slower."""
    median = sorted(rounds, key=lambda figures: figures["seconds"])[len(rounds) // 2]
    return median | {"rounds_s": [figures["seconds"] for figures in rounds]}


def record(row: Row, ours: Figures, peers: Mapping[str, Figures], machine: Figures) -> Record:
    """Our figures as `ours_*`, the fastest peer's as `peer_*`, and every peer's under `peers`."""
    fastest = min(peers, key=lambda label: peers[label]["seconds"])
    theirs = peers[fastest]
    entry = {
        "name": row.name,
        "ours_s": ours["seconds"],
        "peer": fastest,
        "peer_s": theirs["seconds"],
        "ratio": theirs["seconds"] / ours["seconds"],
        "must": row.must,
        "aim": row.aim,
    }
    for side, figures in {"ours": ours, "peer": theirs}.items():
        entry |= {f"{side}_{key}": value for key, value in figures.items() if key != "seconds"}
        if "gflop" in figures:
            rate = figures["gflop"] / figures["seconds"]
            entry[f"{side}_matmul_share"] = rate / machine["matmul_gflops"]
    return entry | machine | {"peers": dict(peers)}


def markdown(records: Sequence[Record]) -> str:
    lines = [_HEADINGS, ["---"] * len(_HEADINGS), *map(_cells, records)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(entry: Record) -> list[str]:
    fraction, share = entry.get("ours_fraction", 1), entry.get("ours_matmul_share")
    missed = entry["must"] and entry["ratio"] < entry["must"]
    return [
        entry["name"] + (f" (scaled from {fraction:.1%})" if fraction < 1 else ""),
        _duration(entry["ours_s"]),
        entry["peer"],
        _duration(entry["peer_s"]),
        f"{entry['ratio']:.2f}×",
        (f"{entry['must']:g}×" if entry["must"] else "") + (" (missed)" if missed else ""),
        f"{entry['aim']:g}×" if entry["aim"] else "",
        _duration(entry["ours_compile_s"]) if "ours_compile_s" in entry else "included",
        f"{entry['ours_peak_mb']:.0f} / {entry['peer_peak_mb']:.0f}",
        "" if share is None else f"{share:.0%}",
    ]


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
