"""Learning a model's TT ranks and its fusion rank, and cutting what the prior emptied."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fusion_jax import tensor_train
from fusion_jax.errors import UserError
from fusion_jax.models.model import Model, Trained
from fusion_jax.substrates import Layer, weights
from fusion_jax.tensor_train import TTShape


def check_has_ranks(model: Model) -> None:
    if not _trains(model) and not _factors(model):
        raise UserError(
            "train.rank_prior is set, but the model has no rank to learn: use it with "
            "substrate.kind=tensor_train (in a stage before a photonic one), or low_rank fusion."
        )


def rank_variances(model: Model, params: dict[str, Any]) -> dict[str, Any]:
    """The prior's variance for each slice of each rank."""
    bonds = {
        layer.name: tensor_train.bond_variances(_cores(layer, params)) for layer in _trains(model)
    }
    slices = _fusion_slices(model, params)
    return {"bonds": bonds, "fusion": tensor_train.slice_variances(slices) if slices else None}


def rank_penalty(model: Model, params: dict[str, Any], variances: dict[str, Any]) -> jax.Array:
    penalty = jnp.zeros(())
    for layer in _trains(model):
        penalty += tensor_train.bond_penalty(_cores(layer, params), variances["bonds"][layer.name])
    if slices := _fusion_slices(model, params):
        penalty += tensor_train.slice_penalty(slices, variances["fusion"])
    return penalty


def prune(trained: Trained) -> Trained:
    """The model with smaller cores and a lower fusion rank, computing nearly the same."""
    model, params = trained.model, jax.tree.map(np.asarray, trained.variables.params)
    layers, rank = dict(model.layers), model.fusion_rank
    cores = {layer.name: _cores(layer, params) for layer in (*_trains(model), *_factors(model))}
    if slices := _fusion_slices(model, params):
        kept = tensor_train.kept_slices(tensor_train.slice_variances(slices))
        rank, fusion = len(kept), params["electronic"]["fusion"]
        fusion["rank_weights"] = fusion["rank_weights"][kept]
        for layer in _factors(model):
            first, own = cores[layer.name][0], params["layers"][layer.name]
            first = first.reshape(layer.blocks, -1)[kept].reshape(1, -1, *first.shape[2:])
            cores[layer.name][0] = first
            own["bias"] = own["bias"].reshape(layer.blocks, -1)[kept].ravel()
            layers[layer.name] = dataclasses.replace(
                layer, blocks=rank, out_features=len(own["bias"])
            )
    cores = {name: tensor_train.prune_cores(chain) for name, chain in cores.items()}
    smaller = {n: dataclasses.replace(layers[n], shape=TTShape.of(cores[n])) for n in cores}
    for name, pruned in weights.from_cores(smaller, cores).items():
        params["layers"][name] |= pruned
    products = {
        name: dataclasses.replace(product, width=product.width * rank // model.fusion_rank)
        for name, product in model.products.items()
    }
    model = dataclasses.replace(model, fusion_rank=rank, layers=layers | smaller, products=products)
    return Trained(model, trained.variables._replace(params=params))


def _cores(layer: Layer, params: dict[str, Any]) -> list[Any]:
    return weights.cores_of(layer, params["layers"][layer.name])


def _trains(model: Model) -> list[Layer]:
    layers = model.layers.values()
    return [x for x in layers if x.kind == "tensor_train" and len(x.shape.in_modes) > 1]


def _factors(model: Model) -> list[Layer]:
    """Low-rank fusion's factors, provided that in all of them a rank is a slice of real weights."""
    factors = [layer for layer in model.layers.values() if layer.blocks > 1]
    can_slice = all(
        x.kind != "photonic" and (x.has_block_mode or x.shape.out_modes == (x.out_features,))
        for x in factors
    )
    return factors if can_slice else []


def _fusion_slices(model: Model, params: dict[str, Any]) -> list[Any]:
    """Everything that the fusion rank indexes, with that rank as its leading axis."""
    slices = [
        part.reshape(layer.blocks, -1)
        for layer in _factors(model)
        for part in (_cores(layer, params)[0], params["layers"][layer.name]["bias"])
    ]
    return [*slices, params["electronic"]["fusion"]["rank_weights"]] if slices else []
