"""Working through a column's files: on all cores, through the cache, with every fault listed."""

import collections
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import tqdm

from fusion_jax.data.dataset import Clip, Column, name_rows
from fusion_jax.data.media.cache import FeatureCache, clip_digest
from fusion_jax.data.media.formats import BadFile, Features
from fusion_jax.errors import UserError, listing
from fusion_jax.files import file_digest
from fusion_jax.threads import cores, map_ahead

logger = logging.getLogger(__name__)

# More names than this, all with one fault, mean a wrong folder and not single files to mend.
_MOST_LISTED = 100

_Result = TypeVar("_Result")


class Files:
    """The clips of a column, and the faults found so far. Rows that name one clip share it.

    Args:
        clips: Each row's clip, or None where it is absent.
        place: What messages call the column: its source and its name, as `"clips.csv: voice"`.
        row_names: What messages call each row, such as `"line 7"`. By default, its number.
    """

    def __init__(
        self, clips: Sequence[Clip | None], place: str, row_names: Sequence[str] | None = None
    ) -> None:
        self.clips, self.place, self._row_names = clips, place, row_names
        self.faults: dict[Clip, str] = {}
        self._digests: dict[Clip, str] = {}

    @classmethod
    def of(cls, column: Column, place: str, row_names: Sequence[str] | None = None) -> "Files":
        """The clips of a raw column, with the digests that it was read with."""
        files = cls([column.rows[row] for row in range(len(column))], place, row_names)
        files._digests = {column.rows[row]: x for row, x in column.file_digests.items()}
        return files

    @property
    def distinct(self) -> list[Clip]:
        """The different clips that have no fault, in the rows' order."""
        return [clip for clip in dict.fromkeys(self.clips) if clip and clip not in self.faults]

    def each(
        self, work: Callable[[Clip], _Result], order: Iterable[Clip] | None = None
    ) -> Iterator[tuple[Clip, _Result]]:
        """Each clip with the result of `work`, which runs in threads a few clips ahead.

        A clip for which `work` raises `BadFile` is passed over, and `stop_at_faults` tells of it.

        Args:
            work: What to compute for one clip.
            order: The clips to work through, in this order. By default, `distinct`.
        """
        clips = self.distinct if order is None else [x for x in order if x not in self.faults]
        with tqdm.tqdm(
            _in_parallel(functools.partial(_attempt, work), clips),
            desc=self.place,
            total=len(clips),
            unit="file",
            leave=False,
            delay=0.5,
            disable=None if logger.isEnabledFor(logging.INFO) else True,
        ) as results:
            for clip, result in zip(clips, results, strict=True):
                if isinstance(result, BadFile):
                    self.faults[clip] = str(result)
                else:
                    yield clip, result

    def each_file(self, work: Callable[[Path], _Result]) -> dict[Clip, _Result]:
        """For each clip, the result for its file. The segments of one file share the work."""
        clips = self.distinct
        firsts = {clip.path: clip for clip in reversed(clips)}
        results = dict(self.each(lambda clip: work(clip.path), reversed(firsts.values())))
        self.faults |= {x: fault for x in clips if (fault := self.faults.get(firsts[x.path]))}
        return {clip: results[firsts[clip.path]] for clip in clips if clip not in self.faults}

    def check(self, work: Callable[[Clip], object]) -> None:
        """Note the faults that `work` finds, and keep none of its results."""
        collections.deque(self.each(work), maxlen=0)

    def extract(
        self, read: Callable[[Clip], Features], recipe: str
    ) -> Iterator[tuple[Clip, Features]]:
        """`each`, through the cache. `recipe` is all that `read` depends on but the clip."""
        cache = FeatureCache(recipe)

        def cached(clip: Clip) -> Features:
            digest = self.digest(clip)
            if (features := cache.get(digest)) is None:
                features = read(clip)
                self.check_unchanged(clip)
                cache.put(digest, features)
            return features

        return self.each(cached)

    def digest(self, clip: Clip) -> str:
        """The digest of the clip's file and segment, as they were when first seen."""
        if clip not in self._digests:
            self._digests[clip] = clip_digest(clip, file_digest(clip.path))
        return self._digests[clip]

    def check_unchanged(self, clip: Clip) -> None:
        """Call this after decoding, so that new content is never cached under the old digest."""
        if clip_digest(clip, file_digest(clip.path)) != self.digest(clip):
            raise BadFile("that changed while being read (run again once they are whole)")

    def row_digests(self) -> dict[int, str]:
        """The digest of each row's clip."""
        self._digests = {x: clip_digest(x, y) for x, y in self.each_file(file_digest).items()}
        self.stop_at_faults()
        return {row: self._digests[clip] for row, clip in enumerate(self.clips) if clip}

    def commonest(self, values: Mapping[Clip, _Result], default: _Result) -> _Result:
        """The value that the clips of most rows have."""
        counts = collections.Counter(values[x] for x in self.clips if x and x in values)
        return counts.most_common(1)[0][0] if counts else default

    def name_rows(self, rows: Iterable[int]) -> str:
        return name_rows(self._row_names, rows)

    def stop_at_faults(self, decode: Callable[[Clip], object] | None = None) -> None:
        """If any fault is known, tell of them all, and of those that `decode` then finds."""
        if not self.faults:
            return
        if decode:
            self.check(decode)
        by_fault = collections.defaultdict(list)
        for row, clip in enumerate(self.clips):
            if clip in self.faults:
                by_fault[self.faults[clip]].append(f"{clip} ({self.name_rows([row])})")
        lists = [f"{fault}: {listing(files, _MOST_LISTED)}" for fault, files in by_fault.items()]
        count = f"{len(self.faults)} of {len({*self.clips} - {None})}"
        message = f"{self.place}: {count} files cannot be used. Files {'; '.join(lists)}."
        raise UserError(" ".join(message.splitlines()))


def _in_parallel(work: Callable[[Clip], _Result], clips: Sequence[Clip]) -> Iterator[_Result]:
    return map_ahead(work, clips, cores(), ahead=4 * cores())


def _attempt(work: Callable[[Clip], _Result], clip: Clip) -> _Result | BadFile:
    try:
        return work(clip)
    except BadFile as fault:
        return fault
    except OSError as error:
        return BadFile(f"that cannot be opened ({error.strerror}; check their permissions)")
