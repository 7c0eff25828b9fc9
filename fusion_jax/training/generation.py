"""Translating rows with one model or several, and measuring the gates of a decoder."""

import functools
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from fusion_jax.data.batching import Batch, Examples, Padded, Prepared, prepare_sentences
from fusion_jax.data.featurisers import PADDING
from fusion_jax.decoders import Hypotheses
from fusion_jax.decoders.decoding import Translator, search, teacher_forced
from fusion_jax.models.model import Model, Trained, Variables
from fusion_jax.models.tracing import TARGET
from fusion_jax.noise import Noise
from fusion_jax.substrates.bound import BoundSubstrate
from fusion_jax.tasks.translation import Translation
from fusion_jax.training import distributed
from fusion_jax.training.evaluation import Scorer

Inputs = dict[str, Prepared]


def translate(members: Sequence[Trained], inputs: Sequence[Inputs], rows: np.ndarray) -> Hypotheses:
    """Search with the mean of the members' probabilities at each step.

    Args:
      members: Translation models with one target vocabulary. The first sets the search.
      inputs: Each member's own columns, for the same N or more rows.
      rows: The [N] rows to translate.

    Returns:
      The [N, K, T] tokens and [N, K] scores of each row's K sentences, the best first.
    """
    models, variables = zip(*members, strict=True)
    columns = {_key(k, name): x for k, own in enumerate(inputs) for name, x in own.items()}
    scorer = Scorer(models[0], Examples(columns), rows)
    found = scorer.outputs(
        functools.partial(_search, models, distributed.replicate(variables)), in_any_order=True
    )
    return Hypotheses(found[0].swapaxes(0, 1), found[1])


def gate_openings(
    trained: Trained, examples: Examples, rows: np.ndarray, outputs: np.ndarray
) -> dict[str, float]:
    """The mean opening of each of a decoder's gates, from 0 to 1, under the key `gate_NAME`.

    The mean is over the tokens of the model's own translations, in the rows that have the modality.

    Args:
      trained: Any model. One with no gates gives an empty result.
      examples: The data set's inputs.
      rows: The [N] rows that were translated.
      outputs: The [N, T] tokens of their translations.
    """
    if not (trained.model.task.is_generative and trained.model.config.decoder.gated_attention):
        return {}
    sentences = [outputs[0, :0]] * len(examples.columns[0].lengths)
    for row, tokens in zip(rows, outputs, strict=True):
        sentences[row] = tokens[tokens != PADDING]
    columns = {**examples.inputs, TARGET: prepare_sentences(sentences, PADDING)}
    scorer, variables = Scorer(trained.model, Examples(columns), rows), trained.variables
    each = scorer.outputs(
        functools.partial(_openings, trained.model, distributed.replicate(variables))
    )
    sums = {name: x.sum(axis=0) for name, x in each.items()}
    return {f"gate_{name}": float(total / count) for name, (total, count) in sums.items() if count}


def _key(member: int, name: str) -> str:
    """The first member's columns keep their names, by which a `Scorer` sizes the batches."""
    return f"{member}.{name}" if member else name


@functools.partial(jax.jit, static_argnums=0)
def _search(models: tuple[Model, ...], variables: tuple[Variables, ...], batch: Batch) -> tuple:
    """The [K, B, T] tokens and [B, K] scores, which have their rows where a `Scorer` joins them."""
    translators = [
        _translator(model, own, {x.name: batch.inputs[_key(k, x.name)] for x in model.inputs})
        for k, (model, own) in enumerate(zip(models, variables, strict=True))
    ]
    with jax.default_matmul_precision("highest"):
        tokens, scores = search(translators)
    return tokens.swapaxes(0, 1), scores


@functools.partial(jax.jit, static_argnums=0)
def _openings(model: Model, variables: Variables, batch: Batch) -> dict[str, jax.Array]:
    """For each gate, [B, 2]: the sum of each row's openings, and their number."""
    inputs = dict(batch.inputs)
    target = inputs.pop(TARGET)
    decoder, source, substrate, _ = _translator(model, variables, inputs)
    module, own = decoder.unbind()
    arguments = target, source, substrate, Noise()
    sown = module.apply(own, *arguments, method=teacher_forced, mutable=["intermediates"])[1]
    mask, sums = target.mask(jnp.shape(target.values)[1]), dict[str, jax.Array]()
    for (*_, name), (opening,) in traverse_util.flatten_dict(sown).items():
        counts = mask & ~jnp.isnan(opening)
        pair = jnp.stack([opening.sum(axis=1, where=counts), counts.sum(axis=1)], axis=-1)
        sums[name] = sums.get(name, 0) + pair
    return sums


def _translator(model: Model, variables: Variables, inputs: dict[str, Padded]) -> Translator:
    """Encode and fuse one batch, and bind the model's decoder to its variables."""
    task, substrate = (
        cast(Translation, model.task),
        BoundSubstrate(model.layers, variables.params["layers"]),
    )
    source = model.apply(variables, Batch.of(inputs), substrate, with_head=False)[0].source
    assert source is not None
    electronic = {
        "params": variables.params["electronic"],
        "frozen": variables.frozen.get("electronic", {}),
    }
    own = {
        name: x["decoder"] for name, x in (electronic | variables.state).items() if "decoder" in x
    }
    return Translator(task.decoder(source, model.config).bind(own), source, substrate, task.longest)
