"""Trains and prints the tables of docs/results.md that `fusion-jax compare` does not write.

    python benchmarks/scores.py chips --data RAVDESS_FOLDER
    python benchmarks/scores.py mosi --data features.npz --word-vectors glove.txt

Each run is an ordinary run folder under --out, so a second call resumes, or only prints.
"""

import argparse
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import fusion_jax
from fusion_jax import Run
from fusion_jax.data import moses
from fusion_jax.data.corpora.lines import read_lines
from fusion_jax.files import read_json
from fusion_jax.tasks.translation.metrics import bleu

# For each seed, its run on each fold.
Runs = list[list[Run]]
# A row's name, its runs, and what to take from each run.
Row = tuple[str, Runs, Callable[[Run], dict[str, float]]]

PHOTONIC = {"substrate.kind": "photonic"}
TRANSLATORS = ("text", "concat", "transfusion", "adversarial")


@dataclasses.dataclass(frozen=True)
class Lab:
    out: Path
    paths: dict[str, Any]
    seeds: Sequence[int] | None
    only: str

    def runs(
        self, config: str, changes: Mapping[str, Any] | None = None, seeds: int = 3, folds: int = 0
    ) -> Runs:
        name = re.sub(r"[^\w.]+", "_", f"{config} {changes or ''}").strip("_")
        parts = [{"data.fold": fold} for fold in range(folds)] or [{}]
        if not re.search(self.only, name):
            return []
        by_fold = [
            fusion_jax.train_seeds(
                config,
                {x: self.out / name / f"seed{x}_{number}" for x in self.seeds or range(seeds)},
                changes={**self.paths, **(changes or {}), **part},
            )
            for number, part in enumerate(parts)
        ]
        return [list(of_seed) for of_seed in zip(*by_fold, strict=True)]


def scores(run: Run, *metrics: str) -> dict[str, float]:
    results = run.results
    found = {f"{x} {name}": results[x][name] for name in metrics for x in ("valid", "test")}
    return {"weights": results["weights"], **found}


def accuracy(run: Run) -> dict[str, float]:
    return scores(run, "accuracy")


def photonic(lab: Lab) -> Iterator[Row]:
    yield "photonic", lab.runs("ravdess:low_rank", PHOTONIC, folds=5), accuracy


def ranks(lab: Lab) -> Iterator[Row]:
    """The fixed ranks get the same two stages, without the prior."""
    for rank in (2, 3, 6):
        changes: dict[str, Any] = {"substrate.rank": rank, "stages.ranks.train.rank_prior": 0}
        yield f"rank {rank}", lab.runs("ravdess:learned_ranks", changes, folds=5), accuracy
    for prior in (0.12, 0.25):
        changes = {"stages.ranks.train.rank_prior": prior}
        yield f"learned, {prior}", lab.runs("ravdess:learned_ranks", changes, folds=5), accuracy


def on_chips(preset: str, chips: int = 100, tune: bool = False) -> Callable[[Run], dict]:
    def measure(run: Run) -> dict[str, float]:
        folder = run.workdir / f"chip_{preset}_{chips}"
        if not (folder / "chip.json").exists():
            fusion_jax.study_chip(run, preset, chips=chips, tune=tune, sweeps=False, output=folder)
        return chip_figures(read_json(folder / "chip.json"))

    return measure


def chip_figures(study: Mapping[str, Any]) -> dict[str, float]:
    found = study["scores"]
    remedies = [name for name in ("calibrated", "corrected", "tuned") if name in found]
    each = {f"{name} {key}": found[name][key] for name in remedies for key in ("mean", "yield")}
    cost = {name: study[name] for name in ("weights", "mzis", "energy_per_example_nj")}
    cost |= {"system_energy_nj": study["system_energy_nj"], "works, %": 100.0 * study["works"]}
    digital = {name: study["digital"][name] for name in ("dense_nj", "tensor_train_nj")}
    return {"ideal": found["ideal"], **each, **cost, **digital}


def chips(lab: Lab) -> Iterator[Row]:
    for preset in ("typical", "harsh"):
        for name, changes in (("ideal", {}), (preset, {"train.chip": preset})):
            runs = lab.runs("ravdess:low_rank", PHOTONIC | changes, folds=5)
            yield f"{preset}, trained on {name}", runs, on_chips(preset)


def tuning(lab: Lab) -> Iterator[Row]:
    """Tuning takes a second a chip, so one seed's five folds get 20 chips each."""
    runs = lab.runs("ravdess:low_rank", PHOTONIC, seeds=1, folds=5)
    yield "harsh", runs, on_chips("harsh", chips=20, tune=True)


def designs(lab: Lab) -> Iterator[Row]:
    """Each fold of one seed has a search of its own."""

    def best(run: Run, halved: bool = False) -> dict[str, float]:
        folder, own = run.workdir / ("design_halved" if halved else "design"), on_chips("typical")
        if not (folder / "design.json").exists():
            most = own(run)["system_energy_nj"] / 2 if halved else None
            space: dict[str, Any] = {"ranks": [2], "meshes": [16, 32], "tiles": []}
            fusion_jax.search_designs(run, **space, max_energy_nj=most, output=folder)
        found = read_json(folder / "design.json")["best_study"]
        return chip_figures(found) if found else own(run)

    runs = lab.runs("ravdess:low_rank", PHOTONIC, seeds=1, folds=5)
    yield "as trained", runs, on_chips("typical")
    yield "cheapest at its score", runs, best
    yield "best at half its energy", runs, lambda run: best(run, halved=True)


def mosi(lab: Lab) -> Iterator[Row]:
    def measure(run: Run) -> dict[str, float]:
        return scores(run, "acc2_nonzero", "mae") | on_chips("typical")(run)

    yield "tomfn", lab.runs("mosi:tomfn"), measure
    yield "tomfn_pretrained", lab.runs("mosi:tomfn_pretrained"), measure


def multi30k(lab: Lab) -> Iterator[Row]:
    def measure(run: Run) -> dict[str, float]:
        found = scores(run, "bleu", "chrf", "meteor_stem")
        found["minutes"] = run.results["stages"]["final"]["seconds"] / 60
        found["test bleu, from raw sentences"] = bleu_from_raw_sentences(run)
        return found

    yield "text", lab.runs("multi30k:text", seeds=1), measure
    yield "transformer", lab.runs("multi30k:transformer", seeds=2), measure


def photos(lab: Lab) -> Iterator[Row]:
    short = {"train.epochs": 10, "train.weight_decay": 0.05, "train.precision": "bfloat16"}
    for name in TRANSLATORS:
        yield name, lab.runs(f"multi30k:{name}", short), lambda run: scores(run, "bleu")


def bleu_from_raw_sentences(run: Run) -> float:
    raw = Path(str(run.config.data.path)) / "data/task1/raw/test_2016_flickr.en.gz"
    translations = run.predict({"text": read_lines(raw)})["prediction"]
    dataset = run.read()
    references = run.preprocessing.task.targets(dataset)[run.rows(dataset, "test")]
    return bleu(list(references), moses.to_tokens(translations, "fr"), "fr", tokenised=True)


def masked(lab: Lab) -> Iterator[Row]:
    """The fusion layer alone leaves the dense substrate."""
    for kind in ("tensor_train", "photonic"):
        changes = {"substrate.layers.transfusion/map.kind": kind}
        runs = lab.runs("multi30k:masked_transfusion", changes, seeds=1)
        yield kind, runs, lambda run: scores(run, "bleu")


def summarise(runs: Runs, measure: Callable[[Run], dict[str, float]]) -> dict[str, str]:
    """The mean over folds, and then its mean ± standard deviation over seeds."""
    found = [[measure(run) for run in folds] for folds in runs]
    cells = {}
    for key, first in found[0][0].items():
        each = [np.mean([fold[key] for fold in folds]) for folds in found]
        digits = 0 if isinstance(first, int) else 3 if key.endswith("mae") else 1
        spread = f" ± {np.std(each, ddof=1):.{digits}f}" if np.ptp(each) else ""
        cells[key] = f"{np.mean(each):,.{digits}f}{spread}"
    return cells


def markdown(rows: Iterable[Row]) -> str:
    cells = {name: summarise(runs, measure) for name, runs, measure in rows if runs}
    columns = list(dict.fromkeys(key for row in cells.values() for key in row))
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *(row.get(key, "") for key in columns)] for name, row in cells.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    tables = {
        x.__name__: x
        for x in (photonic, ranks, chips, tuning, designs, mosi, multi30k, photos, masked)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=tables)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--word-vectors")
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of the table's own")
    parser.add_argument("--only", default="", help="a pattern for the run folders' names")
    flags = parser.parse_args()
    paths = {"data.path": flags.data, "data.word_vectors": flags.word_vectors}
    lab = Lab(flags.out / flags.data.name, paths, flags.seeds, flags.only)
    print(markdown(tables[flags.table](lab)))


if __name__ == "__main__":
    main()
