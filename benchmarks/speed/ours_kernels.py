"""Our side of the photonic and tensor-train rows: public functions under `jit`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.job import Arrays, Figures, Job, check_same, time_calls
from fusion_jax import photonics, tensor_train


def matmul_rate(job: Job) -> Figures:
    """The float32 rate of this machine, on the shape of a decoder's output projection."""
    rows, inner, columns = 1152, 256, 8000
    rng = np.random.default_rng(0)
    left, right = jax.device_put((_normal(rng, rows, inner), _normal(rng, inner, columns)))
    # Into the same memory each time, or page faults would hide much of the rate.
    product = jax.jit(lambda _, a, b: a @ b, donate_argnums=0, keep_unused=True)
    output = jnp.zeros((rows, columns))

    def multiply() -> None:
        nonlocal output
        output = product(output, left, right).block_until_ready()

    figures = time_calls(multiply, job.seconds)
    return figures | {"gflops": 2e-9 * rows * inner * columns / figures["seconds"]}


def mesh(job: Job, size: int) -> Figures:
    """A mesh's matrix, and the gradient of its distance from a target for every phase."""
    rng = np.random.default_rng(0)
    phases = _random_phases(rng, size)
    target = _normal(rng, 2, size, size) / size**0.5

    def loss(phases: Arrays, target: jax.Array) -> tuple[jax.Array, jax.Array]:
        unitary = photonics.mesh_unitary(photonics.Mesh(**phases))
        parts = jnp.stack([unitary.real, unitary.imag])
        return jnp.square(parts - target).sum(), parts

    figures, (gradients, output) = _time(job, jax.grad(loss, has_aux=True), phases, target)
    job.save("inputs", phases | _positions(size) | {"target": target})
    job.save("results", gradients | {"output": output})
    return figures


def block_layer(job: Job, inputs: int, outputs: int, rows: int, size: int) -> Figures:
    """A layer tiled with blocks Re(U diag(sin(a / 2)) V), and its gradient for every phase."""
    rng = np.random.default_rng(0)
    grid = math.ceil(outputs / size), math.ceil(inputs / size)
    phases = _random_phases(rng, size, 2, *grid)
    phases["attenuators"] = rng.uniform(0, math.pi, (*grid, size)).astype(np.float32)
    x, target = _normal(rng, rows, inputs), _normal(rng, rows, outputs)

    def loss(phases: Arrays, x: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
        u, v = photonics.mesh_unitary(
            photonics.Mesh(phases["theta"], phases["phi"], phases["screen"])
        )
        blocks = ((u * jnp.sin(phases["attenuators"] / 2)[..., None, :]) @ v).real
        y = x @ blocks.swapaxes(1, 2).reshape(grid[0] * size, -1)[:outputs, :inputs].T
        return jnp.square(y - target).mean(), y

    figures, (gradients, output) = _time(job, jax.grad(loss, has_aux=True), phases, x, target)
    job.save("inputs", phases | _positions(size) | {"x": x, "target": target})
    job.save("results", gradients | {"output": output})
    return figures


def decomposition(job: Job, count: int, size: int) -> Figures:
    """From unitaries on the host to their phases. We work in single precision, peers in double."""
    real, imaginary = np.random.default_rng(0).normal(size=(2, count, size, size))
    unitaries = np.linalg.qr(real + 1j * imaginary).Q
    given = unitaries[0] if count == 1 else unitaries
    figures = time_calls(
        lambda: jax.block_until_ready(photonics.clements_decompose(given)), job.seconds
    )
    rebuilt = photonics.mesh_unitary(photonics.clements_decompose(given)).reshape(unitaries.shape)
    check_same({"unitaries": rebuilt}, {"unitaries": unitaries})
    job.save("inputs", {"unitaries": unitaries})
    job.save("results", {"unitaries": rebuilt})
    return figures


def tt_layer(job: Job, modes: list[int], rank: int, rows: int) -> Figures:
    """A square TT layer's output, and the gradient of a squared error for each core."""
    rng = np.random.default_rng(0)
    shape = tensor_train.TTShape(modes, modes, (1, *[rank] * (len(modes) - 1), 1))
    cores = tensor_train.random_cores(rng, shape, 1 / shape.in_size)
    x, target = _normal(rng, 2, rows, shape.in_size)

    def loss(cores: list, x: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
        y = tensor_train.apply(cores, x)
        return jnp.square(y - target).mean(), y

    def named(arrays: list) -> Arrays:
        return {f"core_{k}": array for k, array in enumerate(arrays)}

    figures, (gradients, output) = _time(job, jax.grad(loss, has_aux=True), cores, x, target)
    job.save("inputs", named(cores) | {"x": x, "target": target})
    job.save("results", named(gradients) | {"output": output})
    return figures


def _time(job: Job, function: Callable, *arguments: Any) -> tuple[Figures, Any]:
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    figures = time_calls(lambda: jax.block_until_ready(compiled(*arguments)), job.seconds)
    return figures, compiled(*arguments)


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _random_phases(rng: np.random.Generator, size: int, *batch: int) -> Arrays:
    mzis = size * (size - 1) // 2
    return {
        name: rng.uniform(0, math.tau, (*batch, count)).astype(np.float32)
        for name, count in {"theta": mzis, "phi": mzis, "screen": size}.items()
    }


def _positions(size: int) -> Arrays:
    return dict(zip(("column", "row"), photonics.mzi_positions(size), strict=True))
