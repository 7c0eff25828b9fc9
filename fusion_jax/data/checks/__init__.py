"""The checks that every data set passes before training, and the splits that follow from them.

A check mends what it can, stops the run where it cannot, and leaves a note to stand beside the
score. `data.allow` waives one by name. docs/own_data.md#checks-for-leaks lists them.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fusion_jax.config import DataConfig
from fusion_jax.config.data import Check as Check
from fusion_jax.data.checks.copies import Copies, find_copies, number_values
from fusion_jax.data.checks.findings import Findings, also_in, first_rows, held_out, on_two_sides
from fusion_jax.data.checks.label_copies import find_label_copies
from fusion_jax.data.checks.segments import Segments, check_overlaps
from fusion_jax.data.checks.units import cut_by_units, units_for_folds
from fusion_jax.data.dataset import Dataset
from fusion_jax.data.featurisers import Featuriser, Vocabulary
from fusion_jax.data.folds import group_folds, numbered_folds
from fusion_jax.data.outliers import ordinary_range
from fusion_jax.data.problems import DataProblems as DataProblems
from fusion_jax.data.problems import Problem as Problem
from fusion_jax.data.scaling import Scaler
from fusion_jax.data.splits import Splits, given_sides, list_folds
from fusion_jax.data.tables.names import plain_value
from fusion_jax.errors import listing

# Up to this share of a split may be detailed copies of other splits' rows, and is only noted.
_FEW_COPIES = 0.02
# Short texts may repeat across splits this much more often than they do within training.
_EXCESS_REPEATS = 0.1
# The share of the words of a text that need a vector: below the first the run stops.
_LEAST_COVERAGE, _GOOD_COVERAGE = 0.5, 0.9


class Checked(NamedTuple):
    """What the checks leave.

    Attributes:
      splits: The rows of each split.
      units: [N] numbers, equal for the rows that must stay together.
      notes: Sentences to stand beside the score.
    """

    splits: Splits
    units: np.ndarray
    notes: list[str]


def check_and_split(
    dataset: Dataset,
    config: DataConfig,
    labels: np.ndarray | None = None,
    strata: np.ndarray | None = None,
    *,
    stops: bool = True,
) -> Checked:
    """Check a data set for leaks, and cut the splits that it lacks so that there are none.

    Args:
      dataset: The data, with labels.
      config: Which splits to cut, and the checks that are waived.
      labels: [N, K] integers for classes or floats for scores, or None for sentences.
      strata: [N] classes that a cut keeps in balance, or None.
      stops: If false, what cannot be mended is passed over.

    Returns:
      The splits, and the notes to stand beside the score.

    Raises:
      DataProblems: With every problem that was found.
    """
    found, copies = Findings(dataset, config), find_copies(dataset)
    groups, segments, dialogues = _links(found)
    wishes = _wishes(config, segments, dialogues)
    if config.folds:
        dataset = _with_folds(found, copies, groups, wishes, labels, strata)
    sides = given_sides(dataset, config)
    _check_label_copies(found, labels)
    _check_shared_ids(found, sides)
    sides[_wild_labels(found, labels)] = ""
    splits, units = cut_by_units(dataset, config, sides, strata, groups, copies, wishes)
    _check_copies(found, copies, splits, labels)
    if segments is not None:
        check_overlaps(found, segments, splits)
    if dialogues is not None:
        _check_dialogues(found, dialogues, sides, splits)
    _note_shared_groups(found, groups, segments, splits)
    return Checked(splits, units, found.finish() if stops else found.notes)


def fold_names(dataset: Dataset, config: DataConfig, asked: bool) -> list[str]:
    """The folds that `data.folds` cuts or else, as `list_folds` gives them, the data's own."""
    if isinstance(config.folds, int):
        return [str(number) for number in range(config.folds)]
    if config.folds:
        found = Findings(dataset, config)
        groups, segments, dialogues = _links(found)
        wishes = _wishes(config, segments, dialogues)
        dataset = _with_folds(found, find_copies(dataset), groups, wishes, None, None)
    return list_folds(dataset, asked)


def check_features(
    dataset: Dataset, config: DataConfig, featurisers: Mapping[str, Featuriser]
) -> list[str]:
    """Notes on wild values and on words with no vector. Too few vectors raise `DataProblems`."""
    found = Findings(dataset, config)
    for name, featuriser in featurisers.items():
        column = dataset.modalities[name]
        # Features that we compute from recordings and pictures hold no markers or typing errors.
        if isinstance(featuriser, Scaler) and not column.is_extracted:
            if (rows := featuriser.wild_rows(column)).size:
                found.notes.append(
                    f"{name} has a value far beyond all the others in {dataset.name_rows(rows)}. "
                    "It is clipped, and left out of the scaling."
                )
        elif isinstance(featuriser, Vocabulary) and config.word_vectors:
            coverage = featuriser.coverage(column)
            fault = f"Only {coverage:.0%} of the words of {name} have a vector in data.word_vectors"
            if coverage < _LEAST_COVERAGE:
                found.stop("word_vectors", fault, "give vectors for the text's language")
            elif coverage < _GOOD_COVERAGE:
                found.notes.append(f"{fault}.")
    return found.finish()


def _links(found: Findings) -> tuple[np.ndarray | None, Segments | None, np.ndarray | None]:
    """What joins rows, where the data has it: [N] groups, the segments, and [N] dialogues."""
    dataset = found.dataset
    return (
        None if dataset.groups is None else _numbered_groups(found, dataset.groups),
        Segments.of(dataset.segments) if dataset.segments else None,
        None if dataset.dialogues is None else number_values(dataset.dialogues.tolist()),
    )


def _with_folds(
    found: Findings,
    copies: Copies,
    groups: np.ndarray | None,
    wishes: list[list[np.ndarray]],
    labels: np.ndarray | None,
    strata: np.ndarray | None,
) -> Dataset:
    """The data with the folds of `data.folds` in place of its own splits and folds."""
    dataset, config = found.dataset, found.config
    units = units_for_folds(dataset, config, groups, copies, wishes)
    if isinstance(config.folds, int):
        folds = numbered_folds(dataset, units, config.folds, config.split_seed, labels, strata)
    else:
        folds = group_folds(dataset, units)
        rows = dataset.labelled_rows
        count, apart = len(np.unique(units[rows])), len(np.unique(np.asarray(groups)[rows]))
        if count < apart:
            found.notes.append(
                f"The {apart} groups make {count} folds: those that share an id, a copy, a "
                "recording or a dialogue are left out together, under the first one's name."
            )
    if dataset.splits is not None or dataset.folds is not None:
        found.notes.append("data.folds cuts the folds, so the data's own split or fold is unused.")
    return dataclasses.replace(dataset, folds=folds, splits=None)


def _check_label_copies(found: Findings, labels: np.ndarray | None) -> None:
    suspects = find_label_copies(found.dataset, labels)
    if copies := [x for x in suspects if x.is_copy]:
        names = listing((x.name for x in copies), most=30)
        verb = "are other forms" if len(copies) > 1 else "is another form"
        is_table = bool(found.dataset.metadata_columns)
        changes = {f"data.kinds.{x.column}": "ignore" for x in copies if is_table}
        found.stop("label_copies", f"{names} {verb} of the label", "leave that out", changes)
    if perfect := [x.name for x in suspects if not x.is_copy]:
        found.notes.append(
            f"The label follows almost exactly from {listing(perfect)} alone: check that it is "
            "not made from the label."
        )


def _check_shared_ids(found: Findings, sides: np.ndarray) -> None:
    dataset = found.dataset
    if (rows := on_two_sides(number_values(dataset.ids.tolist()), sides)).size:
        rows = np.array(sorted(rows, key=lambda row: dataset.ids[row]))
        fault = f"The same id is in more than one split, in {dataset.name_rows(rows, dataset.ids)}"
        columns = dataset.metadata_columns.get("id", [])
        changes = {f"data.kinds.{name}": "ignore" for name in columns}
        mend = "keep each id in one split, or ignore the ids if they only restart in each"
        found.stop("shared_ids", fault, mend, changes)


def _wild_labels(found: Findings, labels: np.ndarray | None) -> np.ndarray:
    """The rows to leave out, because their score is a marker such as 99999."""
    if labels is None or labels.dtype.kind != "f":
        return np.zeros(0, int)
    rows = found.dataset.labelled_rows
    centre, _, reach = ordinary_range(labels[rows])
    rows = rows[(np.abs(labels[rows] - centre) > reach).any(axis=1)]
    is_waived = "wild_labels" in found.config.allow
    if rows.size:
        shown = found.dataset.name_rows(rows, found.dataset.labels)
        outcome = "kept, as data.allow=wild_labels asks" if is_waived else "left out of every split"
        found.notes.append(f"The label is far beyond all the others in {shown}: {outcome}.")
    return rows[:0] if is_waived else rows


def _numbered_groups(found: Findings, groups: np.ndarray) -> np.ndarray:
    """[N] numbers of the groups, in which `Ann` and `ann` are one, as are 1 and 1.0."""
    names = groups.tolist()
    spellings: dict[str, list[str]] = {}
    plain = {name: plain_value(name) for name in dict.fromkeys(names)}
    for name, key in plain.items():
        spellings.setdefault(key, []).append(str(name))
    alike = [" and ".join(each) for each in spellings.values() if len(each) > 1]
    is_waived = "group_spellings" in found.config.allow
    if alike:
        outcome = "different groups, as data.allow=group_spellings asks" if is_waived else "one"
        found.notes.append(
            f"Groups that differ only in spelling count as {outcome}: {listing(alike)}."
        )
    return number_values(names if is_waived else map(plain.get, names))


def _wishes(
    config: DataConfig, segments: Segments | None, dialogues: np.ndarray | None
) -> list[list[np.ndarray]]:
    """What a cut should keep whole beside groups and copies, from the most to the least."""
    whole = [] if dialogues is None or "dialogues" in config.allow else [dialogues]
    if segments is None or "segments" in config.allow:
        return [whole]
    return [[*whole, segments.files], [*whole, segments.stretches()], whole]


def _check_dialogues(
    found: Findings, dialogues: np.ndarray, sides: np.ndarray, splits: Splits
) -> None:
    dataset, final = found.dataset, np.full(len(sides), "", sides.dtype)
    for name, rows in splits._asdict().items():
        final[rows] = name
    if not (rows := on_two_sides(dialogues, final)).size:
        return
    names = dict.fromkeys(np.asarray(dataset.dialogues)[rows].tolist())
    fault = f"Dialogues have turns in more than one split ({listing(names, most=3)})"
    columns = dataset.metadata_columns.get("dialogue", [])
    if not found.config.folds and on_two_sides(dialogues, sides).size:
        changes = found.without_given_splits()
        mend = "keep each in one" + ", let the run cut the splits" * bool(changes)
        found.stop("dialogues", fault, mend, changes)
    else:
        # Without context, new speakers matter more to an honest score than new dialogues do.
        regrouped = {"data.columns.group": columns} if columns and found.config.context else {}
        mend = "no cut keeps both them and the groups whole, so make the dialogues the groups"
        found.stop("dialogues", fault, mend, regrouped)


def _check_copies(
    found: Findings, copies: Copies, splits: Splits, labels: np.ndarray | None
) -> None:
    dataset, sets = found.dataset, np.where(found.dataset.is_context, -1, copies.whole)
    if labels is not None:
        # Equal inputs with different labels, such as a set sentence, give nothing away.
        first = np.unique(sets, return_index=True, return_inverse=True)
        mixed = sets[(labels != labels[first[1][first[2]]]).any(axis=1)]
        sets = np.where(np.isin(sets, mixed), -1, sets)
    own = sets[splits.train]
    usual = np.mean((own >= 0) & (np.bincount(own + 1)[own + 1] > 1))
    for name, rows, earlier in held_out(splits):
        repeats = also_in(sets, rows, earlier)
        fault = (
            f"{len(repeats)} of the {len(rows)} {name} rows are copies of rows in another split "
            f"({first_rows(dataset, repeats)})"
        )
        telling, share = copies.is_telling[repeats].sum(), len(repeats) / len(rows)
        is_excess = share > usual + _EXCESS_REPEATS + 3 * (usual * (1 - usual) / len(rows)) ** 0.5
        if telling > max(_FEW_COPIES * len(rows), 1) or (is_excess and len(repeats) > 2):
            changes = found.without_given_splits()
            mend = "remove them" + ", let the run cut the splits" * bool(changes)
            found.stop("copies", fault, mend, changes)
        elif repeats.size:
            found.notes.append(f"{fault}, few enough to be chance repeats.")
    for name, shared in copies.partial.items():
        rows = also_in(shared, splits.test, splits.train)
        if (rows := np.setdiff1d(rows, also_in(sets, splits.test, splits.train))).size:
            found.notes.append(
                f"{len(rows)} of the {len(splits.test)} test rows have the same {name} as a "
                "training row, so the score may flatter."
            )


def _note_shared_groups(
    found: Findings, groups: np.ndarray | None, segments: Segments | None, splits: Splits
) -> None:
    dataset, named = found.dataset, {}
    if dataset.speakers is not None:
        named["speakers"] = dataset.speakers, number_values(map(plain_value, dataset.speakers))
    are_speakers = "speakers" in named and np.array_equal(named["speakers"][1], np.asarray(groups))
    columns = dataset.metadata_columns
    # Dialogues have a check of their own, which knows that their numbers may restart.
    are_dialogues = "dialogue" in columns and columns["dialogue"] == columns.get("group")
    if dataset.groups is not None and groups is not None and not (are_speakers or are_dialogues):
        named["groups"] = dataset.groups, groups
    if segments is not None:
        files = np.array([clip.path.name if clip else "" for clip in dataset.segments], object)
        named["recordings"] = files, segments.files
    for what, (names, numbers) in named.items():
        for split, rows in (("test", splits.test), ("validation", splits.valid)):
            if (shared := also_in(numbers, rows, splits.train)).size:
                found.notes.append(
                    f"{len(shared)} of the {len(rows)} {split} rows come from {what} that are in "
                    f"training too ({listing(dict.fromkeys(names[shared].tolist()), most=3)}), so "
                    f"the {split} score does not hold for new {what}."
                )
                break
