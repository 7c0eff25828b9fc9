"""One Mach-Zehnder interferometer (MZI). Fields are column vectors, and |E|² is power.

    top    ──[φ]──╮ ╭──[θ]──╮ ╭──  top
                   a         b
    bottom ───────╯ ╰───────╯ ╰──  bottom

    T = g · B(b) P(θ) B(a) P(φ)
    B(a) = [[cos(π/4 + a), i sin(π/4 + a)], [i sin(π/4 + a), cos(π/4 + a)]]
    P(x) = diag(exp(ix), 1)

θ = 0 is the cross state and θ = π the bar state.
"""

import math
from types import ModuleType

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Entries = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def mzi_entries(
    theta: ArrayLike,
    phi: ArrayLike,
    coupler_a: ArrayLike = 0.0,
    coupler_b: ArrayLike = 0.0,
    xp: ModuleType = jnp,
) -> Entries:
    """T00, T01, T10 and T11 of lossless MZIs, computed by `xp` (jax.numpy or NumPy)."""
    inner, outer = phasor(theta, xp), phasor(phi, xp)
    bar_a, cross_a = xp.cos(math.pi / 4 + coupler_a), xp.sin(math.pi / 4 + coupler_a)
    bar_b, cross_b = xp.cos(math.pi / 4 + coupler_b), xp.sin(math.pi / 4 + coupler_b)
    return (
        (bar_a * bar_b * inner - cross_a * cross_b) * outer,
        1j * (cross_a * bar_b * inner + bar_a * cross_b),
        1j * (bar_a * cross_b * inner + cross_a * bar_b) * outer,
        bar_a * bar_b - cross_a * cross_b * inner,
    )


def mzi_matrix(
    theta: ArrayLike,
    phi: ArrayLike,
    coupler_a: ArrayLike = 0.0,
    coupler_b: ArrayLike = 0.0,
    loss_db: ArrayLike = 0.0,
) -> jax.Array:
    """The transfer matrices (..., 2, 2) of MZIs. Phases and coupler errors are in radians.

    With s = sin(θ/2) and c = cos(θ/2), an ideal MZI is
    i exp(iθ/2) [[exp(iφ) s, c], [exp(iφ) c, −s]].
    """
    entries = jnp.stack(jnp.broadcast_arrays(*mzi_entries(theta, phi, coupler_a, coupler_b)), -1)
    matrix = entries.reshape(*entries.shape[:-1], 2, 2)
    return jnp.multiply(*jnp.broadcast_arrays(matrix, field_gain(loss_db)[..., None, None]))


def attenuator_phi(theta: jax.Array) -> jax.Array:
    """The φ with which an MZI multiplies its top mode by the real number sin(θ/2)."""
    return -math.pi / 2 - theta / 2


def field_gain(loss_db: ArrayLike) -> jax.Array:
    """The factor by which a loss of power shrinks a field."""
    return 10.0 ** (-jnp.asarray(loss_db) / 20)


def phasor(phase: ArrayLike, xp: ModuleType = jnp) -> jax.Array:
    """exp(i · phase), without the real exponential that a complex `exp` would evaluate."""
    return xp.cos(phase) + 1j * xp.sin(phase)
