"""Light through a lossless circuit: one scan, whose step is `own * x + other * x[partner]`.

Such a circuit is unitary, so its gradient stores no stage. It sends the conjugate output back
through the circuit next to the cotangent, and reads each phase's slope from how the two interfere
(the adjoint method). That gives reverse-mode derivatives only.

Devices are (devices, ...) and fields (modes, beams, ...). Batch axes go last, where they vectorise.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from fusion_jax.photonics.circuit import MZI, Circuit
from fusion_jax.photonics.mzi import EVEN_SPLIT_RAD, entries_of_phasors, phasor, rational_phasor

_IDLE, _SHIFTED, _TOP, _BOTTOM = range(4)
# XLA's CPU code unrolls a shorter row of beams instead of vectorising it, which takes longer.
_VECTOR_BEAMS = 16


class Settings(NamedTuple):
    """The angles of each device, or their phasors. A shifter uses only its φ."""

    theta: jax.Array
    phi: jax.Array
    coupler_a: jax.Array
    coupler_b: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class Routing:
    """A circuit of MZIs and shifters, as tables."""

    # For each (stage, mode): its device, its part in that device, and the mode that it meets.
    device: np.ndarray
    role: np.ndarray
    partner: np.ndarray
    ports: np.ndarray  # (2, devices): the flat (stage, mode) numbers of each top and bottom.
    is_mzi: np.ndarray
    transposed: np.ndarray  # Whether light meets the device's φ last, as it does a shifter's.


class _Slopes(NamedTuple):
    """The Hermitian S of two modes, for which dL = Σ K·S when their fields change by iK·fields."""

    top: jax.Array
    bottom: jax.Array
    cross: jax.Array

    def before_coupler(self, phasor: jax.Array) -> "_Slopes":
        """S on the near side of a coupler. `phasor` holds its bar and cross amplitudes."""
        bar, cross = phasor.real, phasor.imag
        top = bar**2 * self.top + cross**2 * self.bottom + 2 * bar * cross * self.cross.imag
        turned = (bar**2 - cross**2) * self.cross.imag - bar * cross * (self.top - self.bottom)
        return _Slopes(top, self.top + self.bottom - top, jax.lax.complex(self.cross.real, turned))

    def before_shifter(self, phasor: jax.Array) -> "_Slopes":
        """S on the near side of a phase shift of the top mode."""
        return self._replace(cross=phasor * self.cross)


def route(circuit: Circuit, transposed: np.ndarray | bool = False) -> Routing:
    """A `transposed` device has T01 and T10 exchanged, as for light that runs backwards."""
    shape, is_mzi = (circuit.stages, circuit.modes), circuit.kind == MZI
    modes = np.stack([circuit.mode, circuit.mode + is_mzi])
    device, role = np.zeros(shape, np.int32), np.full(shape, _IDLE, np.int8)
    partner = np.tile(np.arange(circuit.modes, dtype=np.int32), (circuit.stages, 1))
    device[circuit.stage, modes] = np.arange(len(circuit))
    role[circuit.stage, modes] = np.where(is_mzi, [[_TOP], [_BOTTOM]], _SHIFTED)
    partner[circuit.stage, modes] = modes[::-1]
    ports = (circuit.stage * circuit.modes + modes).astype(np.int32)
    return Routing(device, role, partner, ports, is_mzi, transposed | ~is_mzi)


def propagate(routing: Routing, settings: Settings, fields: jax.Array) -> jax.Array:
    """Send `fields` through every stage. A coupler error may be one number for all devices."""
    dtype = jnp.result_type(fields, *settings, jnp.complex64)
    angles = Settings(*(x.astype(jnp.finfo(dtype).dtype) for x in settings))
    return _propagate(routing, angles, fields.astype(dtype))


def gather(values: jax.Array, index: ArrayLike) -> jax.Array:
    """`values[index]` without the bounds checks, which tables built here do not need."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _propagate(routing: Routing, angles: Settings, fields: jax.Array) -> jax.Array:
    return _forward(routing, angles, fields)[0]


def _forward(routing: Routing, angles: Settings, fields: jax.Array) -> tuple[jax.Array, tuple]:
    theta, phi, *errors = angles
    shifts = theta, phi, *(EVEN_SPLIT_RAD + error for error in errors)
    phasors = Settings(*(rational_phasor(x) if x.ndim else phasor(x) for x in shifts))
    own, other = _coefficients(routing, phasors)

    def cross_stage(fields: jax.Array, stage: tuple) -> tuple[jax.Array, None]:
        own, other, partner = stage
        return own[:, None] * fields + other[:, None] * gather(fields, partner), None

    beams = fields.shape[1]
    if fields.ndim == 2 and _VECTOR_BEAMS // 4 < beams < _VECTOR_BEAMS:
        fields = jnp.pad(fields, ((0, 0), (0, _VECTOR_BEAMS - beams)))
    fields = jax.lax.scan(cross_stage, fields, (own, other, routing.partner))[0][:, :beams]
    return fields, (phasors, own, other, fields)


def _backward(routing: Routing, saved: tuple, cotangent: jax.Array) -> tuple[Settings, jax.Array]:
    phasors, own, other, fields = saved
    beams = fields.shape[1]

    def cross_back(light: jax.Array, stage: tuple) -> tuple[jax.Array, jax.Array]:
        own, other, partner = stage
        # The transposed stage undoes the conjugate fields, and pulls the cotangent back.
        reading = _interfere(light[:, :beams], light[:, beams:], partner)
        return own[:, None] * light + gather(other[:, None] * light, partner), reading

    light = jnp.concatenate([fields.conj(), cotangent], 1)
    light, readings = jax.lax.scan(cross_back, light, (own, other, routing.partner), reverse=True)
    readings = readings.reshape(-1, *readings.shape[2:])
    top, bottom = (gather(readings, ports) for ports in routing.ports)
    cross = jax.lax.complex(top.imag + bottom.imag, top.imag - bottom.imag) / 4
    slopes = _gradients(routing, phasors, _Slopes(top.real, bottom.real, cross))
    totals = (slope if x.ndim else slope.sum() for slope, x in zip(slopes, phasors, strict=True))
    return Settings(*totals), light[:, beams:]


_propagate.defvjp(_forward, _backward)


def _coefficients(routing: Routing, phasors: Settings) -> tuple[jax.Array, jax.Array]:
    """`own` and `other` of each (stage, mode)."""
    met = Settings(*(gather(x, routing.device) if x.ndim else x for x in phasors))
    t00, t01, t10, t11 = entries_of_phasors(*met)
    role = _batched(routing.role, t00)
    takes_t01 = _batched((routing.role == _TOP) != routing.transposed[routing.device], t00)
    own = jnp.where(role == _TOP, t00, jnp.where(role == _BOTTOM, t11, 1))
    other = jnp.where(takes_t01, t01, t10)
    return jnp.where(role == _SHIFTED, met.phi, own), jnp.where(role >= _TOP, other, 0)


def _interfere(conjugate: jax.Array, cotangent: jax.Array, partner: jax.Array) -> jax.Array:
    """For each mode m with partner p: S[m, m] + 2i (Re S[m, p] + Im S[m, p]).

    S is Hermitian, so the two readings of an MZI hold all of it, for one sum a mode.
    """
    own = (conjugate * cotangent.conj()).imag
    cross = cotangent * gather(conjugate, partner).conj()
    cross -= conjugate * gather(cotangent, partner).conj()
    terms = jax.lax.complex(own, cross.real - cross.imag)
    if terms.ndim > 2:
        return terms.sum(1)
    # XLA does not vectorise a short sum along the last axis, but it does this product.
    return jnp.matmul(terms, jnp.ones(terms.shape[1], terms.dtype), precision="highest")


def _gradients(routing: Routing, phasors: Settings, outputs: _Slopes) -> Settings:
    """Each angle's slope, by carrying S from its device's outputs back through its parts.

    A phase shift has K = diag(1, 0), and a coupler has K = [[0, 1], [1, 0]].
    """
    transposed, is_mzi = (_batched(x, outputs.top) for x in (routing.transposed, routing.is_mzi))
    last_coupler = outputs.before_shifter(jnp.where(transposed, phasors.phi, 1))
    arms = last_coupler.before_coupler(jnp.where(transposed, phasors.coupler_a, phasors.coupler_b))
    first_coupler = arms.before_shifter(phasors.theta)
    inputs = first_coupler.before_coupler(phasors.coupler_a)
    first, last = 2 * first_coupler.cross.real, 2 * last_coupler.cross.real
    return Settings(
        theta=jnp.where(is_mzi, arms.top, 0),
        phi=jnp.where(transposed, outputs.top, inputs.top),
        coupler_a=jnp.where(is_mzi, jnp.where(transposed, last, first), 0),
        coupler_b=jnp.where(is_mzi, jnp.where(transposed, first, last), 0),
    )


def _batched(table: np.ndarray, like: jax.Array) -> np.ndarray:
    return table.reshape(table.shape + (1,) * (like.ndim - table.ndim))
