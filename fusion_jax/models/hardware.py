"""A model on an imperfect chip."""

import dataclasses
from collections.abc import Mapping

import jax

from fusion_jax import photonics
from fusion_jax.errors import UserError, suggest
from fusion_jax.models.model import Model, Variables
from fusion_jax.substrates import bound


def chip_spec(preset: str, errors: Mapping[str, float] | None = None) -> photonics.ChipSpec:
    """A preset, with some of its fields changed."""
    if preset not in photonics.PRESETS:
        raise UserError(f"There is no chip preset {preset!r}: {suggest(preset, photonics.PRESETS)}")
    fields = [field.name for field in dataclasses.fields(photonics.ChipSpec)]
    for name in (errors or {}).keys() - fields:
        raise UserError(f"A chip has no setting {name}: {suggest(name, fields)}")
    return dataclasses.replace(photonics.PRESETS[preset], **(errors or {}))  # type: ignore[arg-type]


def on_random_chip(
    model: Model,
    variables: Variables,
    spec: photonics.ChipSpec,
    key: jax.Array,
    *,
    correct: bool = False,
) -> bound.ProgrammedChip:
    """The model's phases, set on the chip that `key` draws."""
    chip = bound.sample_chip(key, spec, model.layers, model.products)
    return bound.program(chip, model.layers, variables.params["layers"], correct=correct)
