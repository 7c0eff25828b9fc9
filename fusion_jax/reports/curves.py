"""Learning curves from the records of `history.jsonl`: a run's, and a comparison's members'."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fusion_jax.reports import charts
from fusion_jax.reports.charts import Axis, Series
from fusion_jax.reports.markup import Markup, join, tag
from fusion_jax.reports.page import note, panels

History = Sequence[Mapping[str, Any]]

_ACCURACY = "discriminator_accuracy"
_CHANCE = "At the dashed 50% it cannot tell generated from real, which is the generator's aim."


def of_run(history: History, metric: str, best_epochs: Mapping[str, int]) -> Markup:
    """A row of charts for each stage."""
    stages = list(dict.fromkeys(record["stage"] for record in history))
    parts = []
    for stage in stages:
        own = [record for record in history if record["stage"] == stage]
        parts += [tag("h3", f"Stage {stage}")] * (len(stages) > 1)
        parts.append(panels(_of_stage(own, metric, best_epochs.get(stage))))
    return join(parts) or note("No epoch has been logged yet.")


def of_members(histories: Mapping[str, Sequence[History]], metric: str) -> Markup:
    """For each model a chart with a line for each of its runs, all on one scale."""

    def draw(part: str, key: str, level: float | None = None) -> Markup:
        models = {
            name: [line for x in runs if (line := _series(_end_to_end(x), part, key))]
            for name, runs in histories.items()
        }
        every = [line for lines in models.values() for line in lines]
        x = Axis.around((line.x for line in every), whole_numbers=True)
        y = Axis(0, 100) if level else Axis.around(line.y for line in every)
        return panels(
            charts.figure(name, charts.lines(own, x=x, y=y, level=level, faint=len(own) > 1))
            for name, own in models.items()
            if own
        )

    scores, game = draw("valid", metric), draw("train", _ACCURACY, 50)
    if not scores:
        return note("The members' folders are gone, and with them their curves.")
    remark = f"Validation {metric}, with a line for each seed and fold. Stages follow each other."
    heading = [tag("h3", "The discriminator's accuracy, %"), note(_CHANCE)] if game else None
    return join(note(remark), scores, heading, game)


def _of_stage(history: History, metric: str, best_epoch: int | None) -> Iterator[Markup]:
    x = Axis.around([[record["epoch"] for record in history]], whole_numbers=True)
    if scores := _series(history, "valid", metric):
        remark = None if best_epoch is None else f"The dashed epoch, {best_epoch}, was kept."
        chart = charts.lines([scores], x=x, epoch=best_epoch)
        yield charts.figure(f"Validation {metric}", chart, remark=remark)
    both = (
        _series(history, "train", "task", "training", charts.RED),
        _series(history, "valid", "loss", "validation"),
    )
    if losses := [line for line in both if line]:
        yield charts.figure("Task loss", charts.lines(losses, x=x), charts.legend(losses))
    if game := _series(history, "train", _ACCURACY):
        chart = charts.lines([game], x=x, y=Axis(0, 100), level=50)
        yield charts.figure("The discriminator's accuracy, %", chart, remark=_CHANCE)
    # Each has a chart of its own, as their scales have nothing in common.
    for name in dict.fromkeys(name for record in history for name in record["train"]):
        if name not in ("task", "model", _ACCURACY) and (line := _series(history, "train", name)):
            yield charts.figure(f"Training loss: {name}", charts.lines([line], x=x))


def _series(
    history: History, part: str, key: str, name: str = "", colour: str = charts.BLUE
) -> Series | None:
    logged = [record for record in history if key in record[part]]
    epochs, values = [x["epoch"] for x in logged], [x[part][key] for x in logged]
    return Series(name, epochs, values, colour) if logged else None


def _end_to_end(history: History) -> History:
    """With the epochs counted on through the stages, each of which starts at 0."""
    records, done = [], 0
    for record in history:
        done += record["epoch"] > 0
        records.append({**record, "epoch": done})
    return records
