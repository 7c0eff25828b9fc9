"""The operations against which encoders, fusions and heads are written."""

import abc
from collections.abc import Sequence

import jax

from fusion_jax.matmul import Precision


class Substrate(abc.ABC):
    """A linear map and an element-wise product, each known by a stable name such as `text/query`.

    A model's code only calls these. Tracing it once finds its layers, and the config then says
    what each is made of.
    """

    # Of the factors in electronic matrix products.
    precision: Precision = "float32"

    @abc.abstractmethod
    def linear(
        self,
        name: str,
        x: jax.Array,
        features: int,
        *,
        bias: float | None = 0.0,
        gain: float = 1.0,
        blocks: int = 1,
        step: jax.Array | None = None,
    ) -> jax.Array:
        """Map (..., in) to (..., features). Calls with one name share their weights.

        Args:
            bias: The bias's first value, or None for no bias.
            gain: Scales the first weights, which otherwise keep the input's variance.
            blocks: The output is this many equal blocks, such as the ranks of a fusion.
            step: Inside a scan over time, the step's number, so that each draws its own noise.
                Or the number of each step along the first axis of `x`.
        """

    @abc.abstractmethod
    def product(self, name: str, factors: Sequence[jax.Array]) -> jax.Array:
        """The element-wise product of arrays of one shape."""

    def is_exact(self, name: str) -> bool:
        """Whether the layer is a fixed linear map, with no noise or rounding at its detectors."""
        return True

    def observe(self, name: str, x: jax.Array) -> None:  # noqa: B027
        """Show the inputs that a layer had inside a scan, from which no value can be kept."""
