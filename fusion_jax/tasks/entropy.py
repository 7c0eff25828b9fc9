"""Losses on logits, one term for each (...) of (..., classes)."""

import jax
import jax.numpy as jnp
import optax

_TEMPERATURE = 2.0


def cross_entropy(logits: jax.Array, targets: jax.Array, smoothing: float) -> jax.Array:
    """With label smoothing. It forms no log-probabilities, which a vocabulary makes costly."""
    classes = logits.shape[-1]
    wanted = (1 - smoothing) * jax.nn.one_hot(targets, classes) + smoothing / classes
    return jax.nn.logsumexp(logits, axis=-1) - jnp.sum(wanted * logits, axis=-1)


def softened_divergence(logits: jax.Array, teacher: jax.Array) -> jax.Array:
    """Distillation as in Hinton et al. (2015): KL(teacher ‖ student) at a raised temperature."""
    softened = (jax.nn.log_softmax(x / _TEMPERATURE) for x in (logits, teacher))
    return _TEMPERATURE**2 * optax.losses.kl_divergence_with_log_targets(*softened)
