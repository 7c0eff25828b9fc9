"""Light through a circuit: one scan, whose step is `own * x + other * x[partner]`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from fusion_jax.photonics.circuit import MZI, SHIFTER, Circuit
from fusion_jax.photonics.mzi import mzi_entries, phasor


class Routing(NamedTuple):
    """For each (stage, mode): where its two coefficients are, and the mode that it meets."""

    own: np.ndarray
    other: np.ndarray
    partner: np.ndarray


def device_coefficients(
    circuit: Circuit,
    theta: jax.Array,
    phi: jax.Array,
    coupler_a: ArrayLike = 0.0,
    coupler_b: ArrayLike = 0.0,
) -> jax.Array:
    """The flat table that a `Routing` points into: every T00, T01, T10, T11, then 1 and 0."""
    t00, *rest = mzi_entries(theta, phi, coupler_a, coupler_b)
    t00 = jnp.where(circuit.kind == SHIFTER, phasor(phi), t00)
    return jnp.concatenate([t00, *rest, jnp.array([1, 0], t00.dtype)])


def route(
    circuit: Circuit, devices: np.ndarray, total: int, transposed: np.ndarray | bool = False
) -> Routing:
    """The routing of a circuit whose devices are numbers `devices` in a table of `total`.

    A `transposed` device has T01 and T10 exchanged, as for light that runs backwards.
    """
    shape = (circuit.stages, circuit.modes)
    own = np.full(shape, 4 * total, np.int32)
    other = np.full(shape, 4 * total + 1, np.int32)
    partner = np.tile(np.arange(circuit.modes, dtype=np.int32), (circuit.stages, 1))
    own[circuit.stage, circuit.mode] = devices
    paired = circuit.kind == MZI
    stage, top, mzis = circuit.stage[paired], circuit.mode[paired], devices[paired]
    swap = np.broadcast_to(transposed, paired.shape)[paired].astype(int)
    other[stage, top] = (1 + swap) * total + mzis
    other[stage, top + 1] = (2 - swap) * total + mzis
    own[stage, top + 1] = 3 * total + mzis
    partner[stage, top], partner[stage, top + 1] = top + 1, top
    return Routing(own, other, partner)


def propagate(coefficients: jax.Array, routing: Routing, fields: jax.Array) -> jax.Array:
    """Send `fields`, of shape (modes, beams), through every stage."""

    def cross_stage(fields: jax.Array, stage: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        own, other, partner = stage
        return own[:, None] * fields + other[:, None] * gather(fields, partner), None

    stages = gather(coefficients, routing.own), gather(coefficients, routing.other), routing.partner
    # Gathering the partners again in the backward pass is quicker than storing them.
    step = jax.checkpoint(cross_stage, prevent_cse=False)
    return jax.lax.scan(step, fields.astype(jnp.result_type(fields, coefficients)), stages)[0]


def gather(values: jax.Array, index: ArrayLike) -> jax.Array:
    """`values[index]` without the bounds checks, which tables built here do not need."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
