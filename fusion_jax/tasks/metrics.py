"""Scores, on the host. Truth always comes first, and rates are in %."""

from typing import Any

import numpy as np

LOWER_IS_BETTER = ("loss", "mae", "rmse")


def merit(metric: str, score: float) -> float:
    """The score, signed so that higher is better."""
    return -score if metric in LOWER_IS_BETTER else score


def within_range(metric: str, score: float) -> float:
    """The nearest value that the metric can take."""
    ranges = {"pearson": (-1, 1)} | dict.fromkeys(LOWER_IS_BETTER, (0, np.inf))
    return float(np.clip(score, *ranges.get(metric, (0, 100))))


def class_metrics(truth: np.ndarray, predicted: np.ndarray, classes: int) -> dict[str, Any]:
    """Scores of class numbers. The confusion matrix has a row for each true class.

    As in scikit-learn, macro averages run over the classes that occur or are predicted, and `uar`,
    the unweighted average recall, over those that occur.
    """
    pairs = truth.astype(np.int64) * classes + predicted
    confusion = np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
    hits, support, guesses = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    rates = _rates(hits, support, guesses)
    seen = support + guesses > 0
    return {
        "accuracy": float(100 * hits.sum() / len(truth)),
        "uar": float(rates["recall"][support > 0].mean()),
        **{f"macro_{name}": float(rate[seen].mean()) for name, rate in rates.items()},
        **{f"weighted_{name}": _weighted(rate, support) for name, rate in rates.items()},
        "confusion": confusion.tolist(),
    }


def multilabel_metrics(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Scores of (N, labels) booleans. `accuracy` counts the rows with every label right.

    `label_weighted_f1` is what the LMF and TOMFN papers report for each emotion: the F1 of "yes"
    and of "no", weighted by support. It flatters, so that of the commoner answer stands beside it.
    """
    hits, support, guesses = (x.sum(axis=0) for x in (truth & predicted, truth, predicted))
    rates = _rates(hits, support, guesses)
    commoner = np.broadcast_to(2 * support > len(truth), truth.shape)
    return {
        "accuracy": float(100 * (truth == predicted).all(axis=1).mean()),
        **{f"macro_{name}": float(rate.mean()) for name, rate in rates.items()},
        **{f"weighted_{name}": _weighted(rate, support) for name, rate in rates.items()},
        "micro_f1": float(_rates(hits.sum(), support.sum(), guesses.sum())["f1"]),
        "label_accuracy": (100 * (truth == predicted).mean(axis=0)).tolist(),
        "label_f1": rates["f1"].tolist(),
        "label_weighted_f1": _yes_no_f1(truth, predicted),
        "constant_label_weighted_f1": _yes_no_f1(truth, commoner),
    }


def regression_metrics(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Scores of (N, targets) numbers, averaged over targets. A constant correlates at 0."""
    error = predicted - truth
    truth, predicted = truth - truth.mean(axis=0), predicted - predicted.mean(axis=0)
    spread = np.sqrt((truth**2).sum(axis=0) * (predicted**2).sum(axis=0))
    return {
        "mae": float(np.abs(error).mean()),
        "rmse": float(np.sqrt((error**2).mean(axis=0)).mean()),
        "pearson": float(_ratio((truth * predicted).sum(axis=0), spread).mean()),
    }


def sentiment_metrics(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """The MOSI conventions for scores from −3 to 3: zeros kept as positive, and zeros dropped."""
    same_level = np.clip(truth, -3, 3).round() == np.clip(predicted, -3, 3).round()
    kept = class_metrics(truth >= 0, predicted >= 0, 2)
    scores = {
        "acc7": float(100 * same_level.mean()),
        "acc2": kept["accuracy"],
        "f1": kept["weighted_f1"],
    }
    if (nonzero := truth != 0).any():
        dropped = class_metrics(truth[nonzero] > 0, predicted[nonzero] > 0, 2)
        scores |= {"acc2_nonzero": dropped["accuracy"], "f1_nonzero": dropped["weighted_f1"]}
    return scores


def _yes_no_f1(truth: np.ndarray, predicted: np.ndarray) -> list[float]:
    columns = zip(truth.T, predicted.T, strict=True)
    return [class_metrics(*column, 2)["weighted_f1"] for column in columns]


def _rates(hits: np.ndarray, support: np.ndarray, guesses: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "precision": 100 * _ratio(hits, guesses),
        "recall": 100 * _ratio(hits, support),
        "f1": 100 * _ratio(2 * hits, support + guesses),
    }


def _weighted(rate: np.ndarray, support: np.ndarray) -> float:
    return float(_ratio(rate @ support, support.sum()))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, np.zeros(np.shape(top)), where=bottom > 0)
