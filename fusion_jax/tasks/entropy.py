"""Losses on logits, one term for each (...) of (..., classes)."""

import functools

import jax
import jax.numpy as jnp
import optax

_TEMPERATURE = 2.0


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def cross_entropy(logits: jax.Array, targets: jax.Array, smoothing: float) -> jax.Array:
    """With label smoothing. A vocabulary makes passes costly, so the gradient takes only one."""
    return _forward(logits, targets, smoothing)[0]


def _forward(logits: jax.Array, targets: jax.Array, smoothing: float) -> tuple[jax.Array, tuple]:
    normaliser = jax.nn.logsumexp(logits, axis=-1)
    wanted = jnp.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    loss = normaliser - (1 - smoothing) * wanted - smoothing * logits.mean(axis=-1)
    return loss, (logits, normaliser, targets)


def _backward(smoothing: float, kept: tuple, gradient: jax.Array) -> tuple[jax.Array, None]:
    logits, normaliser, targets = kept
    classes = logits.shape[-1]
    wanted = (1 - smoothing) * jax.nn.one_hot(targets, classes) + smoothing / classes
    return (jnp.exp(logits - normaliser[..., None]) - wanted) * gradient[..., None], None


cross_entropy.defvjp(_forward, _backward)


def softened_divergence(logits: jax.Array, teacher: jax.Array) -> jax.Array:
    """Distillation as in Hinton et al. (2015): KL(teacher ‖ student) at a raised temperature."""
    softened = (jax.nn.log_softmax(x / _TEMPERATURE) for x in (logits, teacher))
    return _TEMPERATURE**2 * optax.losses.kl_divergence_with_log_targets(*softened)
