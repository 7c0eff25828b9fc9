"""The circuit of one m × n core, `gain · U diag(σ / gain) Vᴴ`.

    n inputs ─ mesh Vᴴ ─ min(m, n) attenuators ─ mesh U ─ m outputs

The attenuators join the top modes of the two meshes.
"""

import functools
from typing import NamedTuple

import numpy as np

from fusion_jax.photonics.circuit import ATTENUATOR, MZI, SHIFTER, Circuit, column_of, in_series
from fusion_jax.photonics.mesh import mesh_circuit, mesh_mzis


class CoreCircuit(NamedTuple):
    """A core's devices in light order: stage by stage, and from the top within a stage.

    In the wider mesh of an oblong core, some devices lie on no path from an input to an output.
    They are `built`, but not `lit`: they have no parameters and are not simulated.
    """

    built: Circuit
    is_lit: np.ndarray
    lit: Circuit

    @property
    def has_theta(self) -> np.ndarray:
        return self.lit.kind != SHIFTER

    @property
    def has_phi(self) -> np.ndarray:
        """An attenuator's φ follows from its θ, so it is no parameter."""
        return self.lit.kind != ATTENUATOR


@functools.cache
def core_circuit(rows: int, columns: int) -> CoreCircuit:
    shared = min(rows, columns)
    first, second = mesh_circuit(columns), mesh_circuit(rows)
    built = in_series([first, column_of(ATTENUATOR, shared), second])
    is_lit = np.concatenate(
        [
            _light_cone(first, first.by_stage[::-1], shared),
            np.ones(shared, bool),
            _light_cone(second, second.by_stage, shared),
        ]
    )
    return CoreCircuit(built, is_lit, built.select(is_lit))


def core_mzis(rows: int, columns: int) -> int:
    """The MZIs of both meshes, and the attenuators."""
    return mesh_mzis(rows) + mesh_mzis(columns) + min(rows, columns)


def core_stages(rows: int, columns: int) -> int:
    """The MZIs, or dummies of equal loss, on every path through the core."""
    return rows + columns + 1


def _light_cone(mesh: Circuit, stages: list[np.ndarray], ports: int) -> np.ndarray:
    """The devices that light from the top `ports` modes can reach, crossing `stages` in order."""
    reached = np.zeros(len(mesh), bool)
    for devices in stages:
        devices = devices[mesh.mode[devices] < ports]
        reached[devices] = True
        ports = (mesh.mode[devices] + 1 + (mesh.kind[devices] == MZI)).max(initial=ports)
    return reached
