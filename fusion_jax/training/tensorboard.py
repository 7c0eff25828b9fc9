"""Each epoch's figures as TensorBoard events, with the `tensorboard` extra."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fusion_jax.errors import UserError


def check_installed() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise UserError("train.tensorboard needs tensorboardX: pip install tensorboardX.")


class Board:
    """One stage's events. Any that a killed run left from `first_epoch` on are superseded."""

    def __init__(self, folder: Path, first_epoch: int) -> None:
        from tensorboardX import SummaryWriter

        self._writer = SummaryWriter(str(folder.absolute()), purge_step=first_epoch)

    def log_epoch(self, record: Mapping[str, Any]) -> None:
        for side in ("train", "valid"):
            for name, value in record[side].items():
                self._writer.add_scalar(f"{side}/{name}", value, record["epoch"])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
