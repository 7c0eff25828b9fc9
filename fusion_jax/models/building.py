"""Making a model from a config: afresh, or from one that is trained already."""

import dataclasses
import functools
import logging
import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from fusion_jax.config import Config
from fusion_jax.data.batching import Padded
from fusion_jax.data.dataset import Kind
from fusion_jax.data.featurisers import Featuriser, Vocabulary
from fusion_jax.data.pixels import Pixels, first_backbone
from fusion_jax.errors import UserError, listing, suggest
from fusion_jax.fusion import METHODS
from fusion_jax.models.embeddings import enlargement
from fusion_jax.models.model import Model, Trained, Variables
from fusion_jax.models.network import Input, encoder_name, has_fixed_vectors
from fusion_jax.noise import Noise
from fusion_jax.substrates import Layer, Substrate, planning, weights
from fusion_jax.substrates.discovery import Probe, discover
from fusion_jax.tasks import Task

logger = logging.getLogger(__name__)


def describe_input(name: str, featuriser: Featuriser, lengths: np.ndarray) -> Input:
    steps = float(lengths.mean())
    if isinstance(featuriser, Vocabulary):
        width = 0 if featuriser.vectors is None else featuriser.vectors.shape[1]
        return Input(name, "text", width, featuriser.size, steps)
    if isinstance(featuriser, Pixels):
        *grid, width = featuriser.features
        kind: Kind = "sequence" if grid else "vector"
        return Input(name, kind, width, 0, steps * math.prod(grid), featuriser.layer)
    return Input(name, featuriser.kind, featuriser.width, mean_steps=steps)


def plan_model(
    config: Config, inputs: tuple[Input, ...], task: Task, source: Model | None = None
) -> Model:
    """The model's layers with their shapes, as they will be when it starts from `source`."""
    keeps_rank = source is not None and source.config.fusion.rank == config.fusion.rank
    rank = source.fusion_rank if source and keeps_rank else config.fusion.rank
    model = Model(config, inputs, task, rank)
    layers, products = discover(functools.partial(_init_electronic, model, 0))
    for name, layer in layers.items():
        earlier = _counterpart(layer, source)
        origin = (earlier, source.config.substrate) if source and earlier else None
        layer = planning.plan_layer(layer, config.substrate, origin)
        layers[name] = dataclasses.replace(layer, uses=_uses(layer, model))
    for name, product in products.items():
        kind = planning.layer_config(config.substrate, name).kind or config.substrate.kind
        products[name] = dataclasses.replace(product, kind=kind)
    return dataclasses.replace(model, layers=layers, products=products)


def check_names(model: Model, modalities: Collection[str]) -> None:
    """Refuse settings for a modality or layer that does not exist, as they would do nothing.

    Those for one that the config has switched off are fine, so that one field can be varied.
    """
    config = model.config
    for name in config.encoders:
        if name not in modalities:
            raise UserError(f"encoders.{name} names no modality: {suggest(name, modalities)}")
    unused = {*modalities} - {x.name for x in model.inputs}
    switched_off = {*unused, *(f"{part}_{name}" for name in unused for part in ("factor", "unit"))}
    switched_off |= METHODS.keys() - {config.fusion.method}
    names = [*model.layers, *model.products]
    for pattern in config.substrate.layers:
        is_used = any(planning.matches(name, pattern) for name in names)
        if not is_used and switched_off.isdisjoint(pattern.split("/")):
            raise UserError(f"substrate.layers has no layer {pattern}: {suggest(pattern, names)}")


def initialise(
    model: Model, featurisers: Mapping[str, Featuriser], source: Trained | None = None
) -> Trained:
    """First values. Whatever has a counterpart in `source` takes its value, converted."""
    config = model.config
    electronic = traverse_util.flatten_dict(jax.device_get(_draw_electronic(model, config.seed)))
    fixed = fixed_vectors(model, featurisers)
    for name, vectors in _word_vectors(featurisers).items():
        if name not in fixed:
            electronic[encoder_name(name), "embedding"] = vectors / enlargement(vectors.shape[1])
    layers = dict(model.layers)
    layer_weights: dict[str, weights.Weights] = {}
    if source:
        for path, value in traverse_util.flatten_dict(
            source.variables.params["electronic"]
        ).items():
            if path in electronic and np.shape(value) == electronic[path].shape:
                electronic[path] = value
        shared = {name: x for name, x in layers.items() if _counterpart(x, source.model)}
        rewired = [n for n in shared if planning.layer_config(config.substrate, n).learn_wiring]
        shared, layer_weights = weights.convert(
            shared, source.model.layers, source.variables.params["layers"], rewired, config.seed
        )
        layers |= shared
    fresh = {name: layer for name, layer in layers.items() if name not in layer_weights}
    if source and fresh:
        logger.info("Starting afresh, for want of a layer of the same size: %s.", listing(fresh))
    params = {
        "layers": layer_weights | weights.draw(fresh, config.seed),
        "electronic": traverse_util.unflatten_dict(electronic),
    }
    if pictured := [x.name for x in model.inputs if x.backbone]:
        params["backbones"] = (
            source.variables.params["backbones"]
            if source
            else dict.fromkeys(pictured, first_backbone(config.data.media))
        )
    return Trained(dataclasses.replace(model, layers=layers), Variables(params, fixed))


def fixed_vectors(model: Model, featurisers: Mapping[str, Featuriser]) -> dict[str, np.ndarray]:
    vectors = _word_vectors(featurisers)
    return {x.name: vectors[x.name] for x in model.inputs if has_fixed_vectors(x, model.config)}


def _word_vectors(featurisers: Mapping[str, Featuriser]) -> dict[str, np.ndarray]:
    return {
        name: featuriser.vectors
        for name, featuriser in featurisers.items()
        if isinstance(featuriser, Vocabulary) and featuriser.vectors is not None
    }


def _counterpart(layer: Layer, source: Model | None) -> Layer | None:
    earlier = source.layers.get(layer.name) if source else None
    sizes = ("in_features", "out_features", "blocks")
    fits = earlier and all(getattr(earlier, size) == getattr(layer, size) for size in sizes)
    return earlier if fits else None


def _uses(layer: Layer, model: Model) -> float:
    if not layer.per_token:
        return 1.0
    steps = {x.name: x.mean_steps for x in model.inputs}
    return steps.get(layer.name.rpartition("/")[0], model.task.target_steps)


def _init_electronic(model: Model, seed: jax.Array | int, substrate: Substrate) -> dict[str, Any]:
    inputs = {}
    for x in model.inputs:
        if x.kind == "text" and not has_fixed_vectors(x, model.config):
            values = jnp.zeros((1, 2), jnp.int32)
        else:
            values = jnp.zeros((1, x.width) if x.kind == "vector" else (1, 2, x.width))
        inputs[x.name] = Padded(values, jnp.ones(1, jnp.int32))
    target = Padded(jnp.zeros((1, 2), jnp.int32), jnp.ones(1, jnp.int32))
    variables = model.network.init(jax.random.key(seed), inputs, target, substrate, Noise())
    return dict(variables.get("params", {}))


@functools.partial(jax.jit, static_argnums=0)
def _draw_electronic(model: Model, seed: jax.Array) -> dict[str, Any]:
    return _init_electronic(model, seed, Probe())
