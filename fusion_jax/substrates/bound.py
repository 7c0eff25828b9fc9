"""The substrate with weights in it: ideal, or on one imperfect chip."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fusion_jax import photonics, tensor_train
from fusion_jax.matmul import Precision, apply_matrix, as_factor
from fusion_jax.noise import name_number
from fusion_jax.substrates import weights as layer_weights
from fusion_jax.substrates.interface import Substrate
from fusion_jax.substrates.layer import Layer, Product, exact_product


class ProgrammedChip(NamedTuple):
    """A chip with a model's phases set on it.

    `ranges` holds each ADC's full scale. Without it they are taken from each batch, as in training.
    """

    chip: photonics.Chip
    layers: dict[str, photonics.RealisedLayer]
    ranges: Mapping[str, jax.Array] | None = None


def sample_chip(
    key: jax.Array,
    spec: photonics.ChipSpec,
    layers: Mapping[str, Layer],
    products: Mapping[str, Product],
) -> photonics.Chip:
    """A chip for the photonic ones among these layers and products."""
    sizes = {name: (p.factors, p.width) for name, p in products.items() if p.kind == "photonic"}
    return photonics.sample_chip(key, spec, layer_weights.photonic_shapes(layers), sizes)


def program(
    chip: photonics.Chip,
    layers: Mapping[str, Layer],
    weights: Mapping[str, layer_weights.Weights],
    correct: bool = False,
    tuning_key: jax.Array | None = None,
) -> ProgrammedChip:
    """Set the layers' phases on the chip. Given a key for its probes, the chip is also tuned."""
    phases, shapes = layer_weights.phases_of(layers, weights), layer_weights.photonic_shapes(layers)
    trims = None
    if tuning_key is not None:
        trims = photonics.tune_chip(phases, shapes, chip, tuning_key, correct=correct)
    realised = photonics.realise_layers(phases, shapes, chip, correct=correct, trims=trims)
    # Padding has no modulators and no detectors.
    cropped = {
        name: dataclasses.replace(layer, transfer=layers[name].crop(layer.transfer))
        for name, layer in realised.items()
    }
    return ProgrammedChip(chip, cropped)


class BoundSubstrate(Substrate):
    """Serves one forward pass. Photonic parts run on `chip` if given, with noise from `key`."""

    def __init__(
        self,
        layers: Mapping[str, Layer],
        weights: Mapping[str, layer_weights.Weights],
        chip: ProgrammedChip | None = None,
        key: jax.Array | None = None,
        precision: Precision = "float32",
    ) -> None:
        self.precision = precision
        self._layers, self._weights, self._chip, self._key = layers, weights, chip, key
        ideal = {name: x for name, x in layers.items() if self.is_exact(name)}
        # Formed here, outside any scan. The compiler drops those that go unused.
        self._matrices = layer_weights.matrices(ideal, weights)
        self._factors = {
            name: as_factor(matrix, self._precision_of(name))
            for name, matrix in self._matrices.items()
            if layers[name].per_token
        }
        self._inputs: dict[str, jax.Array] = {}

    def linear(
        self,
        name: str,
        x: jax.Array,
        features: int,
        *,
        bias: float | None = 0.0,
        gain: float = 1.0,
        blocks: int = 1,
        step: jax.Array | None = None,
    ) -> jax.Array:
        layer = self._layers[name]
        if step is None:
            self.observe(name, x)
        if not self.is_exact(name):
            y = self._detect(name, x, step)
        elif step is None and self._contracts_cores(layer, x):
            ports = jnp.zeros((*x.shape[:-1], layer.shape.in_size), x.dtype)
            used = slice(layer.in_features) if layer.wiring is None else layer.in_ports
            cores = layer_weights.cores_of(layer, self._weights[name])
            y = layer.crop_outputs(tensor_train.matvec(cores, ports.at[..., used].set(x)))
        else:
            y = self._through_matrix(name, x, in_loop=step is not None and not step.ndim)
        return (
            y if layer.bias is None else y + jnp.broadcast_to(self._weights[name]["bias"], y.shape)
        )

    def product(self, name: str, factors: Sequence[jax.Array]) -> jax.Array:
        if self._chip and name in self._chip.chip.products:
            return photonics.homodyne_product(factors, self._chip.chip, name, self._noise_key(name))
        return exact_product(factors)

    def is_exact(self, name: str) -> bool:
        return not (self._chip and name in self._chip.layers)

    def observe(self, name: str, x: jax.Array) -> None:
        self._inputs[name] = x

    def detected_ranges(self) -> dict[str, jax.Array]:
        """The largest |y| / max|x| of each ideal photonic layer in this pass: its ADC's range."""
        ranges = {}
        for name in layer_weights.photonic_shapes(self._layers):
            x = self._inputs[name]
            peak = jnp.maximum(jnp.abs(x).max(axis=-1, keepdims=True), 1e-18)
            ranges[name] = jnp.abs(self._through_matrix(name, x / peak)).max()
        return ranges

    def _detect(self, name: str, x: jax.Array, step: jax.Array | None) -> jax.Array:
        if step is not None and step.ndim:
            return jax.vmap(functools.partial(self._detect, name))(x, step)
        assert self._chip
        chip, realised, ranges = self._chip
        key = self._noise_key(name, step)
        return photonics.detect(realised[name], x, chip.spec, key, ranges[name] if ranges else None)

    def _through_matrix(self, name: str, x: jax.Array, in_loop: bool = False) -> jax.Array:
        factor = self._factors[name] if in_loop else None
        return apply_matrix(x, self._matrices[name], self._precision_of(name), factor)

    def _precision_of(self, name: str) -> Precision:
        # An ideal chip is the reference for errors of 1e-3, which a GPU's default would hide.
        return "highest" if self._layers[name].kind == "photonic" else self.precision

    def _contracts_cores(self, layer: Layer, x: jax.Array) -> bool:
        rows = math.prod(x.shape[:-1])
        return layer.kind == "tensor_train" and tensor_train.matvec_is_cheaper(layer.shape, rows)

    def _noise_key(self, name: str, step: jax.Array | None = None) -> jax.Array | None:
        if self._key is None:
            return None
        key = jax.random.fold_in(self._key, name_number(name))
        return key if step is None else jax.random.fold_in(key, step)
