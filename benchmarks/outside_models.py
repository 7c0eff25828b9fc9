"""Trains a Flax MLP and a small CNN on scikit-learn's digits, and studies them on chips.

python benchmarks/outside_models.py
"""

import argparse
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

import fusion_jax


class Mlp(nn.Module):
    width: int = 32

    @nn.compact
    def __call__(self, x):
        return nn.Dense(10)(nn.relu(nn.Dense(self.width)(x.reshape(len(x), -1))))


class Cnn(nn.Module):
    @nn.compact
    def __call__(self, x):
        for features in (8, 16):
            x = nn.avg_pool(nn.relu(nn.Conv(features, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(10)(x.reshape(len(x), -1))


def fit(model, x, y, seed, steps=600):
    optimiser = optax.adamw(1e-2)

    def loss(params, rows):
        logits = model.apply(params, x[rows])
        return optax.softmax_cross_entropy_with_integer_labels(logits, y[rows]).mean()

    @jax.jit
    def step(params, state, rows):
        updates, state = optimiser.update(jax.grad(loss)(params, rows), state, params)
        return optax.apply_updates(params, updates), state

    params = jax.jit(model.init)(jax.random.key(seed), x[:1])
    state = optimiser.init(params)
    for rows in np.random.default_rng(seed).integers(len(y), size=(steps, 32)):
        params, state = step(params, state, rows)
    return params


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/outside"))
    parser.add_argument("--seeds", type=int, default=3)
    flags, digits = parser.parse_args(), load_digits()
    x, y = (digits.images[..., None] / 16).astype(np.float32), digits.target
    order = np.random.default_rng(0).permutation(len(y))
    train, valid, test = ((x[rows], y[rows]) for rows in np.split(order, [1000, 1350]))
    for model in (Mlp(), Cnn()):
        name, each = type(model).__name__, []
        for seed in range(flags.seeds):
            params, folder = fit(model, *jax.device_put(train), seed), flags.out / f"{name}{seed}"
            asked = {"valid": valid, "sweeps": False, "output": folder}
            found = fusion_jax.study_model(model, params, test, **asked).results
            scores, corrected = found["scores"], found["scores"]["corrected"]
            each.append(
                {key: scores[key] for key in ("trained", "digital_dense")}
                | {"calibrated": scores["calibrated"]["mean"], "corrected": corrected["mean"]}
                | {"yield": corrected["yield"], "digital_nj": found["digital"]["dense_nj"]}
                | {key: found[key] for key in ("works", "mzis", "system_energy_nj")}
            )
        print(name, {key: round(float(np.mean([x[key] for x in each])), 2) for key in each[0]})


if __name__ == "__main__":
    main()
