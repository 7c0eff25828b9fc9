"""Photonic meshes and tensorized layers: their phases, their errors and their cost."""

from fusion_jax.photonics.decomposition import clements_decompose, reck_decompose
from fusion_jax.photonics.layers import (
    LayerPhases,
    ideal_cores,
    ideal_matrices,
    phase_count,
    program_layers,
)
from fusion_jax.photonics.mesh import Mesh, apply_mesh, mesh_unitary, mzi_positions
from fusion_jax.photonics.mzi import mzi_matrix

__all__ = [
    "LayerPhases",
    "Mesh",
    "apply_mesh",
    "clements_decompose",
    "ideal_cores",
    "ideal_matrices",
    "mesh_unitary",
    "mzi_matrix",
    "mzi_positions",
    "phase_count",
    "program_layers",
    "reck_decompose",
]
