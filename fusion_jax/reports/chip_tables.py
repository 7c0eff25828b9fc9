"""A chip study's results as text and tables."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fusion_jax.errors import listing
from fusion_jax.files import replacing, write_csv

REMEDIES = ("uncorrected", "corrected", "tuned")

Results = Mapping[str, Any]

_LAYER_COLUMNS = {
    "name": "Layer",
    "weights": "Weights",
    "mzis": "MZIs",
    "mzis_paper_rule": "By the paper's rule",
    "largest_mesh": "Largest mesh",
    "stages": "Stages",
    "wavelengths": "Wavelengths",
    "loss_db": "Loss, dB",
    "optical_power_mw": "Light in, mW",
    "received_dbm": "Received, dBm",
    "reaches_detector": "Reaches its detector",
    "energy_per_use_nj": "nJ a use",
}


def summary(results: Results) -> str:
    """The headline figures, in a few lines."""
    r = results
    token = f"{r['energy_per_token_nj']:.3g} nJ a token, " if r["energy_per_token_nj"] else ""
    lines = [
        f"{r['weights']:,} weights in {r['mzis']:,} MZIs as built, "
        f"{r['mzis_paper_rule']:,} by the paper's rule.",
        f"Largest mesh {r['largest_mesh']}, {r['stages']} stages on the longest path, "
        f"{r['wavelengths']} wavelength{'s' * (r['wavelengths'] != 1)}.",
        f"{r['total_power_w']:.3g} W: {token}{r['energy_per_example_nj']:.3g} nJ an example, "
        f"{r['macs_per_joule']:.2g} MAC/J.",
    ]
    if dark := [layer["name"] for layer in r["layers"] if not layer["reaches_detector"]]:
        lines.append(
            f"The light does not reach the detectors of {listing(dark)}: that takes "
            f"{r['needed_launch_dbm']:.0f} dBm a channel, or smaller meshes."
        )
        if not (r["spec"]["shot_noise"] or r["spec"]["thermal_noise"]):
            lines.append("These chips have no detector noise, so their scores do not show it.")
    if scores := r.get("scores"):
        lines.append(f"{scores['metric']} on the {scores['split']} rows:")
        lines += [f"  {name:<12} {scores[name]:.4g}" for name in ("trained", "ideal")]
        lines += [
            f"  {name:<12} {x['mean']:.4g} ± {x['std']:.2g} over {scores['chips']} "
            f"{r['preset']} chips, yield {x['yield']:.0f}%"
            for name in REMEDIES
            if (x := scores.get(name))
        ]
    return "\n".join(lines)


def write(folder: Path, results: Results) -> None:
    """`cost.csv` has a row for each layer, and `cost.md` has all the tables."""
    layers = [[layer[key] for key in _LAYER_COLUMNS] for layer in results["layers"]]
    write_csv(folder / "cost.csv", list(_LAYER_COLUMNS), layers)
    built, by_rule = results["meshes"], results["meshes_paper_rule"]
    counts = [
        ("MZIs", results["mzis"], results["mzis_paper_rule"]),
        ("Stages: longest path, and all summed", results["stages"], results["stages_paper_rule"]),
        *(
            (f"Meshes of {size} × {size}", built.get(size, 0), by_rule.get(size, 0))
            for size in sorted(built | by_rule)
        ),
    ]
    products = ("name", "balanced_detectors", "oeo_conversions", "energy_per_use_nj")
    sections = {
        "Counts": _table(("", "As built", "By the paper's rule"), counts),
        "Layers": _table(list(_LAYER_COLUMNS.values()), layers),
        "Homodyne products": _table(
            ("Product", "Balanced detectors", "O/E/O conversions", "nJ a use"),
            ([product[key] for key in products] for product in results["products"]),
        ),
        "Power": _table(("Component", "mW"), results["power_mw"].items()),
        "What stays electronic, and is not in the power": _table(
            ("Part", "What", "Parameters"), (part.values() for part in results["electronic"])
        ),
        "Chip settings": _table(("Setting", "Value"), results["spec"].items()),
        "Device figures": _table(
            ("Figure", "Value", "Source"),
            ((name, *figure.values()) for name, figure in results["devices"].items()),
        ),
    }
    opening = "\n".join(f"    {line}" for line in summary(results).splitlines())
    body = "".join(f"\n## {title}\n\n{table}" for title, table in sections.items() if table)
    with replacing(folder / "cost.md") as temporary:
        temporary.write_text(f"# Chip cost\n\n{opening}\n{body}", encoding="utf-8")


def _table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [[_cell(value) for value in row] for row in rows]
    whole = [header, ["---"] * len(header), *lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in whole) if lines else ""


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    if isinstance(value, int) or (isinstance(value, float) and abs(value) >= 1000):
        return f"{value:,.0f}"
    if isinstance(value, float):
        return f"{value:.3g}"
    # Layers carry the names of the user's modalities, which must stay text.
    return re.sub(r"([|\[\]*`\\])", r"\\\1", html.escape(" ".join(value.split()), quote=False))
