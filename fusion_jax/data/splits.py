"""Which rows train, validate and test."""

import logging
from typing import NamedTuple

import numpy as np

from fusion_jax.config import DataConfig
from fusion_jax.data.dataset import Dataset
from fusion_jax.errors import UserError, listing, suggest

logger = logging.getLogger(__name__)


class Splits(NamedTuple):
    """Row numbers, in the file's order."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray

    def named(self, split: str) -> np.ndarray:
        if split not in self._fields:
            raise UserError(f"There is no split {split!r}: {suggest(split, self._fields)}")
        return getattr(self, split)


def split_rows(dataset: Dataset, config: DataConfig, classes: np.ndarray | None = None) -> Splits:
    """The splits that the data gives, with any that it lacks cut from the training rows.

    A cut keeps each group whole. Given each row's class, it keeps every class in training,
    and, where there are no groups, the classes' shares.
    """
    side = _given_sides(dataset, config)
    _check_given(dataset, side)
    rng = np.random.default_rng(config.split_seed)
    for name, share in (("test", config.test_share), ("valid", config.valid_share)):
        if name in side:
            continue
        pool = np.flatnonzero(side == "train")
        held = _cut(
            bound_rows(dataset)[pool], None if classes is None else classes[pool], share, rng
        )
        if not held.any():
            units = "groups" if dataset.groups is not None else "rows"
            raise UserError(
                f"{dataset.source} has too few training {units} to cut a {name} split and keep "
                f"every class: add {units}, or give a split column with train, valid and test."
            )
        side[pool[held]] = name
    return Splits(*(np.flatnonzero(side == name) for name in Splits._fields))


def list_folds(dataset: Dataset, asked: bool) -> list[str]:
    """The data's folds. Where it also has a split column, they count only if `asked` for."""
    if dataset.folds is None or not (asked or dataset.splits is None):
        return []
    if (blank := np.flatnonzero(dataset.folds == "")).size:
        raise UserError(
            f"{dataset.source}: fold is empty in {dataset.name_rows(blank)}: fill it in."
        )
    return sorted(set(dataset.folds.tolist()), key=lambda fold: (len(fold), fold))


def _given_sides(dataset: Dataset, config: DataConfig) -> np.ndarray:
    side = np.full(len(dataset), "train")
    if config.fold is not None and dataset.folds is None:
        raise UserError(f"data.fold is set, but {dataset.source} has no fold column: unset it.")
    if folds := list_folds(dataset, asked=config.fold is not None):
        fold = folds[0] if config.fold is None else config.fold
        if fold not in folds:
            raise UserError(f"{dataset.source} has no fold {fold}: {suggest(fold, folds)}")
        logger.info("Testing on fold %s of %s (data.fold).", fold, listing(folds))
        if dataset.splits is not None:
            logger.warning(
                "As data.fold is set, the split column of %s is not used.", dataset.source
            )
        side[dataset.folds == fold] = "test"
    elif dataset.splits is not None:
        side[:] = dataset.splits
    if "train" not in side:
        raise UserError(f"{dataset.source} leaves no rows to train on: check its split or fold.")
    return side


def _check_given(dataset: Dataset, side: np.ndarray) -> None:
    if shared := _on_two_sides(dataset.ids, side):
        rows = [row for row, name in enumerate(dataset.ids.tolist()) if name in shared]
        rows.sort(key=lambda row: dataset.ids[row])
        raise UserError(
            f"{dataset.source}: the same id is in more than one split, which would leak into the "
            f"score, in {dataset.name_rows(rows, dataset.ids)}. Keep each id in one split, "
            "or, if the ids only restart in each, set data.kinds.id=ignore."
        )
    if dataset.groups is not None and (shared := _on_two_sides(dataset.groups, side)):
        logger.warning(
            "The given split has group %s on more than one side, so its scores may flatter.",
            listing(sorted(shared)),
        )


def _on_two_sides(names: np.ndarray, side: np.ndarray) -> set[str]:
    first: dict[str, str] = {}
    pairs = zip(names.tolist(), side.tolist(), strict=True)
    return {name for name, at in pairs if name and first.setdefault(name, at) != at}


def bound_rows(dataset: Dataset) -> np.ndarray:
    """A number for each row, shared by the rows that must stay together: one group, or one id."""
    from scipy.sparse import coo_array, csgraph

    size, ends = len(dataset), []
    for names in (dataset.ids, dataset.groups):
        if names is not None:
            _, first, which = np.unique(names.astype(str), return_index=True, return_inverse=True)
            ends.append(np.where(names == "", np.arange(size), first[which]))
    starts = np.tile(np.arange(size), len(ends))
    links = coo_array((np.ones(len(starts)), (starts, np.concatenate(ends))), shape=(size, size))
    return csgraph.connected_components(links, directed=False)[1]


def _cut(
    units: np.ndarray, classes: np.ndarray | None, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Which rows to hold out: whole units, about `share` of them."""
    _, first_row, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    count = len(first_row)
    class_of_row = np.zeros(len(units), int)
    if classes is not None:
        class_of_row = np.unique(classes, return_inverse=True)[1]
    order = rng.permutation(count)
    if count == len(units):
        order = _interleave(order, class_of_row[order])
    rows_by_unit = np.split(np.argsort(unit_of_row), np.cumsum(np.bincount(unit_of_row))[:-1])
    left = np.bincount(class_of_row)
    held, wanted = np.zeros(len(units), bool), max(1, round(share * count))
    for unit in order:
        taken = np.bincount(class_of_row[rows_by_unit[unit]], minlength=len(left))
        if (left > taken).all():
            held[rows_by_unit[unit]], left, wanted = True, left - taken, wanted - 1
        if wanted == 0:
            break
    return held


def _interleave(order: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """`order`, rearranged so that each start of it has the classes in their shares."""
    position = np.empty(len(order))
    for label in np.unique(classes):
        members = classes == label
        position[members] = (np.arange(members.sum()) + 0.5) / members.sum()
    return order[np.argsort(position, kind="stable")]
