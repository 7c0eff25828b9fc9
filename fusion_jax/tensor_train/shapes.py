"""The shape of a tensor-train (TT) matrix."""

import dataclasses
import math


@dataclasses.dataclass(frozen=True)
class TTShape:
    """Core k has shape (ranks[k], out_modes[k], in_modes[k], ranks[k + 1]).

    A plain matrix is the shape with one core.
    """

    in_modes: tuple[int, ...]
    out_modes: tuple[int, ...]
    ranks: tuple[int, ...]

    @property
    def in_size(self) -> int:
        return math.prod(self.in_modes)

    @property
    def out_size(self) -> int:
        return math.prod(self.out_modes)

    @property
    def core_shapes(self) -> tuple[tuple[int, int, int, int], ...]:
        return tuple(
            zip(self.ranks[:-1], self.out_modes, self.in_modes, self.ranks[1:], strict=True)
        )

    @property
    def weights(self) -> int:
        return sum(math.prod(shape) for shape in self.core_shapes)
