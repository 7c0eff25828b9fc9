"""Dropout and input noise from a counter hash.

JAX's own generator costs more than a small model's arithmetic on a CPU, to compile and to run. A
hash of (key, name, position) fuses into the operation that uses it, and gives a row the same noise
however the batch is spread over devices.
"""

import dataclasses
import functools
import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Noise:
    """The randomness of one training step. Each name draws noise of its own.

    Attributes:
      key: The step's key. With none, as when scoring, every method returns its input.
    """

    key: jax.Array | None = None

    @property
    def training(self) -> bool:
        """Whether this is a training step, as `nn.Dropout` and `nn.BatchNorm` need to know."""
        return self.key is not None

    def dropout(self, name: str, x: jax.Array, rate: float) -> jax.Array:
        """x with the share `rate` of its entries zeroed, and the rest scaled to keep the mean."""
        if self.key is None or rate == 0:
            return x
        # XLA computes a division once, but would repeat a selection, hash and all, for each use.
        return x / jnp.where(self._uniform(name, x.shape) < rate, jnp.inf, 1 - rate)

    def replace(self, name: str, x: jax.Array, rate: float, value: int) -> jax.Array:
        """x with the share `rate` of its entries replaced by `value`."""
        if self.key is None or rate == 0:
            return x
        return jnp.where(self._uniform(name, x.shape) < rate, value, x)

    def jitter(self, name: str, x: jax.Array, deviation: float) -> jax.Array:
        """x plus Gaussian noise of this standard deviation."""
        if self.key is None or deviation == 0:
            return x
        normal = math.sqrt(2) * jax.lax.erf_inv(2 * self._uniform(name, x.shape) - 1)
        return x + deviation * normal

    def _uniform(self, name: str, shape: tuple[int, ...]) -> jax.Array:
        """Uniform numbers that lie strictly between 0 and 1."""
        assert self.key is not None
        return _hashed(jax.random.key_data(self.key), name_number(name), shape)


def name_number(name: str) -> np.uint32:
    """A number for a name that is the same in every process."""
    return np.uint32(zlib.crc32(name.encode()))


@functools.partial(jax.jit, static_argnums=2)
def _hashed(words: jax.Array, name: np.uint32, shape: tuple[int, ...]) -> jax.Array:
    """Hash a key and a name into uniform numbers. It is jitted so that a shape is traced once."""
    position = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    bits = _mix(_mix(position + words[0]) ^ _mix(words[-1] ^ name))
    return ((bits >> 9).astype(jnp.float32) + 0.5) / 2**23


def _mix(bits: jax.Array) -> jax.Array:
    # MurmurHash3's finaliser: each input bit flips each output bit half of the time.
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
