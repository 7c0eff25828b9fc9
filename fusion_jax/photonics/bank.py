"""All the cores of a model as one circuit, so that a few scans simulate the lot.

A scan for each mesh would take most of a minute to compile. One scan padded to the largest core
would waste most of its arithmetic. So cores are sorted into a few classes of like size.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from fusion_jax.photonics.circuit import ATTENUATOR, Circuit, side_by_side
from fusion_jax.photonics.core import core_circuit
from fusion_jax.photonics.mzi import attenuator_phi
from fusion_jax.photonics.propagation import Routing, device_coefficients, gather, propagate, route
from fusion_jax.photonics.tonn import CorePlan

# In updates of one field by one stage: what a further scan must save to be worth compiling, and
# what it costs to fetch a mode's coefficients.
_SCAN_COST = 30_000
_MODE_COST = 3


class _Scan(NamedTuple):
    routing: Routing
    port: np.ndarray  # The number of each mode within its own core.
    beams: int


@dataclasses.dataclass(frozen=True, eq=False)
class Bank:
    """Every copy of every core side by side. Devices run by core, then copy, then light order."""

    plans: tuple[CorePlan, ...]

    @functools.cached_property
    def circuit(self) -> Circuit:
        cores = [[core_circuit(p.rows, p.columns).lit] * p.copies for p in self.plans]
        return side_by_side([copy for copies in cores for copy in copies])

    @functools.cached_property
    def device_counts(self) -> list[int]:
        """The devices of each core, all its copies together."""
        return [len(core_circuit(p.rows, p.columns).lit) * p.copies for p in self.plans]

    def settings(self, parameters: jax.Array) -> tuple[jax.Array, jax.Array]:
        """θ and φ of every device, from the cores' phase vectors laid end to end."""
        index, start = [], 1
        for plan in self.plans:
            core = core_circuit(plan.rows, plan.columns)
            free = np.stack([core.has_theta, core.has_phi])
            number = start + np.cumsum(free).reshape(free.shape) - 1
            index.append(np.tile(np.where(free, number, 0), plan.copies))
            start += free.sum()
        theta, phi = gather(jnp.pad(parameters, (1, 0)), np.concatenate(index, 1))
        return theta, jnp.where(self.circuit.kind == ATTENUATOR, attenuator_phi(theta), phi)

    def matrices(
        self,
        theta: jax.Array,
        phi: jax.Array,
        coupler_a: ArrayLike = 0.0,
        coupler_b: ArrayLike = 0.0,
    ) -> list[jax.Array]:
        """The lossless matrices (copies, rows, columns) of each core, given every device."""
        coefficients = device_coefficients(self.circuit, theta, phi, coupler_a, coupler_b)
        scans, entries = self._scans
        fields = [
            propagate(coefficients, scan.routing, jax.nn.one_hot(scan.port, scan.beams)).ravel()
            for scan in scans
        ]
        # One gather and one split: the gradient of a slice for each core would pad each in full.
        flat = gather(jnp.concatenate(fields), np.concatenate([e.ravel() for e in entries]))
        parts = jnp.split(flat, np.cumsum([e.size for e in entries])[:-1])
        return [part.reshape(e.shape) for part, e in zip(parts, entries, strict=True)]

    @functools.cached_property
    def _scans(self) -> tuple[list[_Scan], list[np.ndarray]]:
        """The scans, and where each core's entries lie among their flattened fields."""
        first_device = np.cumsum([0, *self.device_counts])
        scans, entries, start = [], {}, 0
        for members in size_classes(self.plans):
            beams = max(_beams(self.plans[k]) for k in members)
            circuits, devices, backwards = [], [], []
            for k in members:
                rows, columns, copies, _ = self.plans[k]
                circuit = core_circuit(rows, columns).lit
                copy, mode, beam = np.indices((copies, circuit.modes, min(rows, columns)))
                entries[k] = start + (copy * circuit.modes + mode) * beams + beam
                start += copies * circuit.modes * beams
                # Light enters by the narrower side, so that it takes the fewest beams.
                if rows < columns:
                    circuit = dataclasses.replace(circuit, stage=circuit.stages - 1 - circuit.stage)
                    entries[k] = entries[k].swapaxes(1, 2)
                circuits += [circuit] * copies
                devices.append(np.arange(first_device[k], first_device[k + 1]))
                backwards.append(np.full(self.device_counts[k], rows < columns))
            routing = route(
                side_by_side(circuits),
                np.concatenate(devices),
                first_device[-1],
                np.concatenate(backwards),
            )
            scans.append(
                _Scan(routing, np.concatenate([np.arange(c.modes) for c in circuits]), beams)
            )
        return scans, [entries[k] for k in range(len(self.plans))]


@functools.lru_cache(maxsize=32)
def bank_of(plans: tuple[CorePlan, ...]) -> Bank:
    return Bank(plans)


def scan_work(plans: Sequence[CorePlan]) -> int:
    """The field updates of one scan over these cores, padding included."""
    stages = max(plan.rows + plan.columns + 3 for plan in plans)
    modes = sum(max(plan.rows, plan.columns) * plan.copies for plan in plans)
    return stages * modes * (max(map(_beams, plans)) + _MODE_COST)


def size_classes(plans: Sequence[CorePlan]) -> list[list[int]]:
    """The numbers of the cores in each scan: the cheapest way to cut them, sorted by size."""

    def work_per_mode(k: int) -> int:
        return (plans[k].rows + plans[k].columns) * (_beams(plans[k]) + _MODE_COST)

    order = sorted(range(len(plans)), key=work_per_mode)
    alike = [list(run) for _, run in itertools.groupby(order, key=work_per_mode)]
    # Growing with the whole, so that a large model still compiles only a few scans.
    overhead = max(_SCAN_COST, sum(scan_work([plan]) for plan in plans) // 5)
    best: list[tuple[int, list[list[int]]]] = [(0, [])]
    for stop in range(1, len(alike) + 1):
        options = []
        for start, (cost, classes) in enumerate(best):
            members = [k for run in alike[start:stop] for k in run]
            cost += overhead + scan_work([plans[k] for k in members])
            options.append((cost, [*classes, members]))
        best.append(min(options))
    return best[-1][1]


def _beams(plan: CorePlan) -> int:
    return min(plan.rows, plan.columns)
