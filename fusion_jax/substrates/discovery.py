"""Finding a model's layers by tracing it, so that nobody has to declare them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from fusion_jax.substrates.interface import Substrate
from fusion_jax.substrates.layer import Layer, Product, plain_shape


class Probe(Substrate):
    """Notes each operation. Its results have the right shape and no meaning."""

    def __init__(self) -> None:
        self.layers: dict[str, Layer] = {}
        self.products: dict[str, Product] = {}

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
        shape = plain_shape(x.shape[-1], features)
        per_token = x.ndim > 2 or step is not None
        layer = Layer(
            name, x.shape[-1], features, shape, "dense", bias, gain, blocks, per_token=per_token
        )
        if self.layers.setdefault(name, layer) != layer:
            raise ValueError(f"Two different layers are named {name}.")
        return jnp.broadcast_to(checkpoint_name(x[..., :1], name), (*x.shape[:-1], features))

    def product(self, name: str, factors: Sequence[jax.Array]) -> jax.Array:
        self.products[name] = Product(name, len(factors), factors[0].shape[-1])
        return checkpoint_name(sum(factors[1:], factors[0]), name)


def discover(forward: Callable[[Substrate], Any]) -> tuple[dict[str, Layer], dict[str, Product]]:
    """The layers, all dense, and the products that `forward` uses, each with what feeds it."""
    probe = Probe()
    feeds = _feeds(jax.make_jaxpr(lambda: forward(probe))().jaxpr)
    return (
        {name: dataclasses.replace(x, after=feeds[name]) for name, x in probe.layers.items()},
        {name: dataclasses.replace(x, after=feeds[name]) for name, x in probe.products.items()},
    )


def _feeds(jaxpr: core.Jaxpr) -> dict[str, tuple[str, ...]]:
    """For each marked value, the nearest marked values from which it is computed."""
    feeds: dict[str, tuple[str, ...]] = {}
    sources: dict[core.Var, set[str]] = {}
    for equation in jaxpr.eqns:
        inputs = [var for var in equation.invars if isinstance(var, core.Var)]
        nearest = set().union(*(sources.get(var, ()) for var in inputs))
        marks = set(_marks(equation))
        for mark in marks:
            feeds.setdefault(mark, tuple(sorted(nearest)))
        sources |= dict.fromkeys(equation.outvars, marks or nearest)
    return feeds


def _marks(equation: core.JaxprEqn) -> Iterator[str]:
    if equation.primitive.name == "name":
        yield equation.params["name"]
    for inner in core.jaxprs_in_params(equation.params):
        for nested in inner.eqns:
            yield from _marks(nested)
