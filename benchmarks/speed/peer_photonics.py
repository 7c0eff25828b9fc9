"""neurophox and interferometer on the photonic rows.

neurophox puts its screen first and each φ after its MZI. That is our mesh run backwards, whose
matrix is Uᵀ. It multiplies row vectors, so from the identity it gives our U, from our own phases.
"""

from collections.abc import Callable

import numpy as np
import torch

from benchmarks.speed.job import Arrays, Figures, Job, check_same
from benchmarks.speed.peer_tools import stand_in, time_best_threads

stand_in("tensorflow")
# The release still names an alias that NumPy has dropped.
vars(np)["complex"] = complex

import interferometer  # noqa: E402
from neurophox.helpers import clements_decomposition  # noqa: E402
from neurophox.meshmodel import MeshModel  # noqa: E402
from neurophox.torch import MeshTorchLayer  # noqa: E402

_PHASES = ("theta", "phi", "screen")


class _Packed:
    """Any number of our meshes, side by side in one neurophox layer."""

    def __init__(self, phases: Arrays, column: np.ndarray, row: np.ndarray) -> None:
        self.shapes = {name: phases[name].shape for name in _PHASES}
        size, modes = phases["screen"].shape[-1], phases["screen"].size
        offsets = np.arange(0, modes, size)[:, None]
        self.layer_of = size - 1 - column
        self.slot_of = np.zeros((len(offsets), len(row)), int)
        # A layer couples neighbours from the top, so each order starts with the coupled modes.
        orders, counts = [np.arange(modes)], []
        for layer in range(size):
            here = self.layer_of == layer
            tops = offsets + row[here]
            self.slot_of[:, here] = np.arange(tops.size).reshape(tops.shape)
            coupled = np.stack([tops, tops + 1], -1).ravel()
            orders.append(np.concatenate([coupled, np.setdiff1d(orders[0], coupled)]))
            counts.append(tops.size)
        moves = [np.argsort(a)[b] for a, b in zip(orders, orders[1:] + orders[:1], strict=True)]
        model = MeshModel(np.stack(moves), num_tunable=np.array(counts), basis="sm")
        self.layer = MeshTorchLayer(model)
        for name, parameter in self._parameters().items():
            parameter.data[self._place(name)] = torch.tensor(phases[name]).view(len(offsets), -1)
        eye = torch.eye(size).repeat(1, len(offsets))
        self.identity = torch.stack([eye, torch.zeros_like(eye)])

    def gradients(self) -> Arrays:
        return {
            name: parameter.grad[self._place(name)].reshape(self.shapes[name]).numpy()
            for name, parameter in self._parameters().items()
        }

    def _parameters(self) -> dict[str, torch.Tensor]:
        return dict(zip(_PHASES, (self.layer.theta, self.layer.phi, self.layer.gamma), strict=True))

    def _place(self, name: str) -> tuple[np.ndarray, ...]:
        if name == "screen":
            return np.array(0), np.arange(self.layer.units).reshape(len(self.slot_of), -1)
        return self.layer_of[None], self.slot_of


def mesh(job: Job) -> Figures:
    given = job.load("inputs")
    packed = _Packed(given, given["column"], given["row"])
    target = torch.tensor(given["target"])

    def step() -> torch.Tensor:
        packed.layer.zero_grad()
        output = packed.layer(packed.identity)
        (output - target).square().sum().backward()
        return output.detach()

    return _check_and_time(job, step, {"output": step()} | packed.gradients())


def block_layer(job: Job, in_series: bool) -> Figures:
    """Every U and V in one mesh, or all the Us in one whose light goes on through all the Vs."""
    given = job.load("inputs")
    x, target = torch.tensor(given["x"]), torch.tensor(given["target"])
    attenuators = torch.tensor(given["attenuators"], requires_grad=True)
    down, across, size = attenuators.shape
    halves = [slice(0, 1), slice(1, 2)] if in_series else [slice(0, 2)]
    meshes = [
        _Packed({name: given[name][half] for name in _PHASES}, given["column"], given["row"])
        for half in halves
    ]

    def blocks() -> torch.Tensor:
        """With the axes (block row, row, block column, column)."""
        light, gains = meshes[0].layer(meshes[0].identity), torch.sin(attenuators / 2)
        if in_series:
            real = meshes[1].layer(light * gains.flatten())[0]
            return real.view(size, down, across, size).transpose(0, 1)
        u, v = light.view(2, size, 2, down, across, size).unbind(2)
        return torch.einsum("piabk,pkabj->aibj", u * gains, torch.stack([v[0], -v[1]]))

    def step() -> torch.Tensor:
        attenuators.grad = None
        for packed in meshes:
            packed.layer.zero_grad()
        y = x @ blocks().reshape(down * size, -1)[: target.shape[1], : x.shape[1]].T
        torch.nn.functional.mse_loss(y, target).backward()
        return y.detach()

    found = {"output": step(), "attenuators": attenuators.grad}
    gradients = [packed.gradients() for packed in meshes]
    found |= {name: np.concatenate([part[name] for part in gradients]) for name in _PHASES}
    return _check_and_time(job, step, found)


def interferometer_decomposition(job: Job) -> Figures:
    unitaries = job.load("inputs")["unitaries"]

    def step() -> list:
        return [interferometer.square_decomposition(unitary) for unitary in unitaries]

    rebuilt = [found.calculate_transformation() for found in step()]
    return _check_and_time(job, step, {"unitaries": rebuilt})


def neurophox_decomposition(job: Job) -> Figures:
    """It stops before moving the diagonal to the output, so it does less than the others.

    Its phases then fit none of its own meshes, so the check is that it left a diagonal matrix.
    """
    unitaries = job.load("inputs")["unitaries"]

    def step() -> list:
        return [clements_decomposition(unitary) for unitary in unitaries]

    moduli = abs(np.array([diagonal for _, _, diagonal in step()]))
    check_same({"diagonal": moduli}, {"diagonal": np.ones_like(moduli)})
    return time_best_threads(job, step)


def _check_and_time(job: Job, step: Callable[[], object], found: dict) -> Figures:
    return {"difference": check_same(found, job.load("results"))} | time_best_threads(job, step)
