"""Our side of the accelerator's rows: one AdamW step of our layers, on generated inputs."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.speed import ours_training
from benchmarks.speed.job import Figures, Job, time_calls
from fusion_jax.config.types import Precision
from fusion_jax.layers import Encoded, TransformerBlock, TransformerShape, lstm_layer
from fusion_jax.noise import Noise
from fusion_jax.substrates import Substrate, weights
from fusion_jax.substrates.bound import BoundSubstrate
from fusion_jax.substrates.discovery import Probe


class _Layers(nn.Module):
    """Owns the parameters of whatever modules a function makes."""

    function: Callable[[Encoded, Substrate], jax.Array]

    @nn.compact
    def __call__(self, x: jax.Array, substrate: Substrate) -> jax.Array:
        return self.function(Encoded(x, jnp.ones(x.shape[:2], bool)), substrate)


def lstm(job: Job, rows: int, steps: int, width: int) -> Figures:
    """The scan that an accelerator runs, with the factors rounded as cuDNN rounds them."""

    def forward(x: Encoded, substrate: Substrate) -> jax.Array:
        return lstm_layer("lstm", x.steps, x.mask, width, substrate)

    return _step(job, _Layers(forward), (rows, steps, width), "tensorfloat32")


def transformer(job: Job, rows: int, steps: int, depth: int, **shape: Any) -> Figures:
    """The block of the translation model and of every pretrained one, in mixed precision."""

    def forward(x: Encoded, substrate: Substrate) -> jax.Array:
        for name in (f"block_{k}" for k in range(depth)):
            x = TransformerBlock(name, TransformerShape(**shape), name=name)(x, substrate, Noise())
        return x.steps

    job.save("step_settings", shape | {"depth": depth})
    return _step(job, _Layers(forward), (rows, steps, shape["width"]), "bfloat16")


def _step(job: Job, module: _Layers, shape: tuple[int, ...], precision: Precision) -> Figures:
    x, target = jax.device_put(np.random.default_rng(0).standard_normal((2, *shape), np.float32))
    probe, optimiser = Probe(), optax.adamw(1e-4)
    norms = jax.jit(lambda: module.init(jax.random.key(0), x, probe))().get("params", {})
    params = {"norms": norms, "layers": weights.draw(probe.layers, 0)}

    def forward(params: dict, x: jax.Array, precision: Precision = "float32") -> jax.Array:
        substrate = BoundSubstrate(probe.layers, params["layers"], precision=precision)
        return module.apply({"params": params["norms"]}, x, substrate)

    def update(params: dict, state: Any, x: jax.Array, target: jax.Array) -> tuple:
        gradients = jax.grad(lambda p: jnp.square(forward(p, x, precision) - target).mean())(params)
        updates, state = optimiser.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    with jax.default_matmul_precision("highest"):
        job.save("step_data", {"x": x, "target": target, "output": jax.jit(forward)(params, x)})
    job.save("step_weights", ours_training.flat(params))
    compiled, carried = (
        jax.jit(update, donate_argnums=(0, 1)),
        [params, jax.jit(optimiser.init)(params)],
    )

    def work() -> None:
        carried[:] = jax.block_until_ready(compiled(*carried, x, target))

    return time_calls(work, job.seconds)
