"""Dropout and input noise from a counter hash.

JAX's own generator costs more than a small model's arithmetic on a CPU, to compile and to run. A
hash of (key, name, position) fuses into the operation that uses it, and gives a row the same noise
however the batch is spread over devices.
"""

import dataclasses
import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np


@dataclasses.dataclass(frozen=True)
class Noise:
    """Each name draws its own noise. With no key, as when scoring, nothing changes."""

    key: jax.Array | None = None
    # For arrays whose rows were picked from a larger one: the number that each row had there.
    rows: jax.Array | None = None

    def for_rows(self, rows: jax.Array) -> "Noise":
        return dataclasses.replace(self, rows=rows)

    def dropout(self, name: str, x: jax.Array, rate: float) -> jax.Array:
        if self.key is None or rate == 0:
            return x
        # XLA computes a division once, but would repeat a selection, hash and all, for each use.
        return x / jnp.where(self._uniform(name, x.shape) < rate, jnp.inf, 1 - rate)

    def replace(self, name: str, x: jax.Array, rate: float, value: int) -> jax.Array:
        if self.key is None or rate == 0:
            return x
        return jnp.where(self._uniform(name, x.shape) < rate, value, x)

    def jitter(self, name: str, x: jax.Array, deviation: float) -> jax.Array:
        if self.key is None or deviation == 0:
            return x
        normal = math.sqrt(2) * jax.lax.erf_inv(2 * self._uniform(name, x.shape) - 1)
        return x + deviation * normal

    def _uniform(self, name: str, shape: tuple[int, ...]) -> jax.Array:
        """Strictly between 0 and 1."""
        assert self.key is not None
        words = jax.random.key_data(self.key)
        position = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
        if self.rows is not None:
            entry = jax.lax.broadcasted_iota(jnp.uint32, shape, len(shape) - 1)
            position = self.rows[..., None].astype(jnp.uint32) * shape[-1] + entry
        bits = _mix(_mix(position + words[0]) ^ _mix(words[-1] ^ name_number(name)))
        return ((bits >> 9).astype(jnp.float32) + 0.5) / 2**23


def name_number(name: str) -> np.uint32:
    """A number for a name that is the same in every process."""
    return np.uint32(zlib.crc32(name.encode()))


def _mix(bits: jax.Array) -> jax.Array:
    # MurmurHash3's finaliser: each input bit flips each output bit half of the time.
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
