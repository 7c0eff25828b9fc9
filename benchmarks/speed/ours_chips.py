"""Our side of the row that scores an outside MLP on noisy chips."""

import itertools

import jax
import numpy as np
from sklearn.datasets import load_digits

from benchmarks import outside_models
from benchmarks.speed.job import Figures, Job, time_calls
from fusion_jax import OutsideModel, photonics
from fusion_jax.hardware.chips import convert
from fusion_jax.studies.chip_eval import ChipEvaluator
from fusion_jax.studies.limits import plan_within_limits


def scores(job: Job, width: int, chips: int, tile: int, phase_error_rad: float) -> Figures:
    """From a trained MLP for the digits to its phases, and to its accuracy on each chip.

    The phases are all that errs, because TorchONN models no coupler, loss or detector.
    """
    digits, model = load_digits(), outside_models.Mlp(width)
    x, y = (digits.data / 16).astype(np.float32), digits.target
    params = outside_models.fit(model, *jax.device_put((x[:1000], y[:1000])), seed=0)
    test, spec = (x[1350:], y[1350:]), photonics.ChipSpec(phase_error_rad=phase_error_rad)
    outside = OutsideModel(model, params, test, valid=(x[1000:1350], y[1000:1350]))
    found, starts = [], itertools.count(step=chips)

    def work() -> None:
        workload = convert(plan_within_limits(outside.workload, None, tile, spec), outside.workload)
        evaluator, start = ChipEvaluator(workload, outside.study_data()), next(starts)
        sampled = evaluator.sample(spec, range(start, start + chips), "calibrated")
        found[:] = evaluator.scores(evaluator.data.scored, sampled, spec, {})

    figures = time_calls(work, job.seconds, fewest=3)
    # Flax numbers the layers as they are made, which is from the outside in.
    layers = params["params"]["Dense_1"], params["params"]["Dense_0"]
    job.save(
        "mlp", {f"{k}/{name}": a for k, layer in enumerate(layers) for name, a in layer.items()}
    )
    job.save("mlp_rows", {"x": test[0], "y": test[1], "logits": model.apply(params, test[0])})
    return figures | {"mean_accuracy": float(np.mean(found))}
