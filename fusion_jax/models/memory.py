"""How many rows fit in a batch, where attention or a tensor product makes each one large."""

import numpy as np

from fusion_jax.config.edit import encoder_config
from fusion_jax.data.batching import Examples
from fusion_jax.errors import UserError
from fusion_jax.models.model import Model

# Entries of one array of a batch. Training holds about four such: 8 GB at this size.
MAX_ENTRIES = 2**29
# A model has several layers as wide as its widest.
_WIDE_ARRAYS = 4


def rows_that_fit(model: Model, examples: Examples, rows: np.ndarray) -> tuple[int, str]:
    """The largest batch of such rows, and what it is that takes the memory."""
    sizes = {f"the input of {name}": layer.in_features for name, layer in model.layers.items()}
    for x in model.inputs:
        config = encoder_config(model.config, x.name)
        if config.kind == "attention" and config.depth:
            steps = int(examples.inputs[x.name].lengths[rows].max())
            sizes[f"attention over {steps} steps of {x.name}"] = config.heads * steps**2
    largest = max(sizes, key=sizes.__getitem__)
    return MAX_ENTRIES // sizes[largest], largest


def batches_that_fit(model: Model, examples: Examples, rows: np.ndarray) -> int:
    """How many training batches can be held at once, with every step's gates or logits."""
    steps = int(examples.lengths(rows).max())
    widths = [layer.out_features for layer in model.layers.values() if layer.per_token]
    entries = max(steps, 1) * max([*widths, model.task.outputs])
    fits = min(rows_that_fit(model, examples, rows)[0], MAX_ENTRIES // (_WIDE_ARRAYS * entries))
    return fits // model.config.train.batch_size


def check_batch_fits(model: Model, examples: Examples, training_rows: np.ndarray) -> None:
    fits, what = rows_that_fit(model, examples, training_rows)
    if fits < min(model.config.train.batch_size, len(training_rows)):
        mend = f"set train.batch_size to {fits} or less" if fits else "use the bilstm encoder"
        raise UserError(f"A batch is too large for memory, because of {what}: {mend}.")
