"""The one record that every reader returns."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Protocol

import numpy as np

Kind = Literal["vector", "sequence", "text"]


class Rows(Protocol):
    """Anything that gives one example by its number: an array, a list, a reader of files."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Column:
    """One modality, as it was read.

    A row is a (width,) vector, a (steps, width) sequence of any length, or a string. Vectors
    are held in one (N, width) array, which may be mapped from disk. Non-finite entries are
    missing values.
    """

    kind: Kind
    rows: Rows
    width: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    def blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The numbers of these rows as (n, width) arrays, so that a scan needs little memory."""
        if self.kind == "vector":
            size = max(1, 2**20 // self.width)
            return (self.rows[rows[at : at + size]] for at in range(0, len(rows), size))
        return (self.rows[row] for row in rows)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Examples, one a row. All but `ids` and `modalities` may be left out."""

    source: str
    ids: np.ndarray
    modalities: Mapping[str, Column]
    labels: np.ndarray | None = None
    splits: np.ndarray | None = None
    folds: np.ndarray | None = None
    groups: np.ndarray | None = None
    # What a reader wants said beside every score, such as that the data is generated.
    notes: tuple[str, ...] = ()
    # The text and its translations are lower-cased Moses tokens already.
    is_tokenised: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    def fingerprint(self) -> str:
        """A digest of the content, by which a run knows the data that it began with."""
        digest = hashlib.sha256()
        for marks in (self.ids, self.labels, self.splits, self.folds, self.groups):
            digest.update(repr(marks if marks is None else marks.tolist()).encode())
        for name, column in sorted(self.modalities.items()):
            digest.update(name.encode())
            if column.kind == "text":
                digest.update(repr([str(column.rows[row]) for row in range(len(self))]).encode())
                continue
            for block in column.blocks(np.arange(len(self))):
                digest.update(repr(block.shape).encode() + np.ascontiguousarray(block).tobytes())
        return digest.hexdigest()
