"""Meshes of MZIs that implement any unitary.

Column l couples modes (m, m + 1) for m of the parity of l, and a screen of output phases follows.
The rectangle of Clements et al. (Optica 3, 1460, 2016) fills N columns, and the triangle of Reck
et al. (Phys. Rev. Lett. 73, 58, 1994) spreads the same N(N−1)/2 MZIs over 2N − 3.
"""

import dataclasses
import functools
from typing import Literal

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from fusion_jax.errors import UserError, suggest
from fusion_jax.photonics.circuit import MZI, SHIFTER, Circuit
from fusion_jax.photonics.mzi import field_gain
from fusion_jax.photonics.propagation import device_coefficients, propagate, route

Topology = Literal["clements", "reck"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Mesh:
    """The N² phases of meshes, in radians, with any leading batch axes.

    `theta` and `phi` are (..., N(N−1)/2), in the order of `mzi_positions`. `screen` is (..., N).
    """

    theta: jax.Array
    phi: jax.Array
    screen: jax.Array
    topology: Topology = dataclasses.field(default="clements", metadata={"static": True})

    @property
    def size(self) -> int:
        return self.screen.shape[-1]


def mesh_mzis(size: int) -> int:
    return size * (size - 1) // 2


def mesh_columns(size: int, topology: Topology = "clements") -> int:
    """How many columns of MZIs the light crosses."""
    columns = {"clements": size, "reck": max(2 * size - 3, 0)}
    if topology not in columns:
        raise UserError(f"There is no mesh topology {topology!r}: {suggest(topology, columns)}")
    return columns[topology]


def mzi_positions(size: int, topology: Topology = "clements") -> tuple[np.ndarray, np.ndarray]:
    """The column and the row (the upper mode) of each MZI, column by column from the top."""
    column, row = np.indices((mesh_columns(size, topology), size - 1))
    present = (column - row) % 2 == 0
    if topology == "reck":
        present &= (row <= column) & (column + row <= 2 * size - 4)
    return column[present], row[present]


@functools.cache
def mesh_circuit(size: int, topology: Topology = "clements") -> Circuit:
    """The MZIs in the order of `mzi_positions`, then the screen."""
    column, row = mzi_positions(size, topology)
    return Circuit(
        np.repeat([MZI, SHIFTER], [len(row), size]),
        np.concatenate([column, np.full(size, mesh_columns(size, topology))]),
        np.concatenate([row, np.arange(size)]),
        size,
    )


@jax.jit
def apply_mesh(
    mesh: Mesh,
    fields: jax.Array,
    coupler_a: ArrayLike = 0.0,
    coupler_b: ArrayLike = 0.0,
    loss_db: ArrayLike = 0.0,
) -> jax.Array:
    """The fields (..., N) that leave the mesh. Batch axes broadcast.

    The errors of each MZI's two couplers, in radians, broadcast against `mesh.theta`. `loss_db` is
    the loss of one MZI. A mode that skips a column meets a dummy of the same loss.
    """
    chex.assert_axis_dimension(fields, -1, mesh.size)
    return _transmit(mesh, fields[..., None], coupler_a, coupler_b, loss_db)[..., 0]


@jax.jit
def mesh_unitary(
    mesh: Mesh, coupler_a: ArrayLike = 0.0, coupler_b: ArrayLike = 0.0, loss_db: ArrayLike = 0.0
) -> jax.Array:
    """The matrices U (..., N, N) for which `apply_mesh` gives `U @ fields`."""
    return _transmit(mesh, jnp.eye(mesh.size), coupler_a, coupler_b, loss_db)


def mesh_devices(mesh: Mesh, coupler_a: ArrayLike, coupler_b: ArrayLike) -> list[jax.Array]:
    """θ, φ and both coupler errors for each device of `mesh_circuit`, with equal batch axes."""
    for phases in (mesh.theta, mesh.phi):
        chex.assert_axis_dimension(phases, -1, mesh_mzis(mesh.size))
    per_mzi = jnp.broadcast_arrays(mesh.theta, mesh.phi, coupler_a, coupler_b)
    batch = jnp.broadcast_shapes(per_mzi[0].shape[:-1], mesh.screen.shape[:-1])
    blank = jnp.zeros_like(mesh.screen)
    return [
        jnp.concatenate([jnp.broadcast_to(part, (*batch, part.shape[-1])) for part in parts], -1)
        for parts in zip(per_mzi, (blank, mesh.screen, blank, blank), strict=True)
    ]


def _transmit(
    mesh: Mesh, beams: jax.Array, coupler_a: ArrayLike, coupler_b: ArrayLike, loss_db: ArrayLike
) -> jax.Array:
    circuit = mesh_circuit(mesh.size, mesh.topology)
    routing = route(circuit, np.arange(len(circuit)), len(circuit))

    @functools.partial(jnp.vectorize, signature="(n,k),(),(d),(d),(d),(d)->(n,k)")
    def one_mesh(beams: jax.Array, gain: jax.Array, *devices: jax.Array) -> jax.Array:
        return gain * propagate(device_coefficients(circuit, *devices), routing, beams)

    gain = field_gain(loss_db * mesh_columns(mesh.size, mesh.topology))
    operands = [beams, gain, *mesh_devices(mesh, coupler_a, coupler_b)]
    # Batch axes are matched explicitly, for callers who forbid rank promotion.
    ranks = [x.ndim - core for x, core in zip(operands, (2, 0, 1, 1, 1, 1), strict=True)]
    return one_mesh(
        *(x[(None,) * (max(ranks) - rank)] for x, rank in zip(operands, ranks, strict=True))
    )
