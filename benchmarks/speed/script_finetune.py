"""Fine-tune a text model on MOSI up to a validation score: `script_finetune MOSI.npz MODEL SCORE`.

It runs in bfloat16, with frozen embeddings and batches of like length, and stops after the first
epoch that reaches the score.
"""

import json
import sys

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from benchmarks.speed.script_lmf import acc2_nonzero

_EPOCHS, _BATCH, _RATE, _HEAD_RATE = 3, 32, 4e-5, 5e-4


def main(data: str, source: str, wanted: str) -> None:
    arrays = dict(np.load(data))
    tokeniser = transformers.AutoTokenizer.from_pretrained(source)
    tokens = tokeniser([text.lower() for text in arrays["text"]])["input_ids"]
    labels, rng = torch.tensor(arrays["label"]).float(), np.random.default_rng(0)
    model = transformers.AutoModel.from_pretrained(source, add_pooling_layer=False)
    model.embeddings.requires_grad_(False)
    head = nn.Linear(model.config.hidden_size, 1)

    def batches(split: str) -> list[np.ndarray]:
        rows = rng.permutation(np.flatnonzero(arrays["split"] == split))
        rows = rows[np.argsort([len(tokens[row]) for row in rows], stable=True)]
        return np.split(rows, range(_BATCH, len(rows), _BATCH))

    def forward(rows: np.ndarray) -> Tensor:
        batch = tokeniser.pad({"input_ids": [tokens[row] for row in rows]}, return_tensors="pt")
        with torch.autocast("cpu", torch.bfloat16):
            states = model(**batch).last_hidden_state
        mask = batch["attention_mask"][..., None]
        return head((states.float() * mask).sum(1) / mask.sum(1))[:, 0]

    tuned = [x for x in model.parameters() if x.requires_grad]
    groups = [{"params": tuned}, {"params": head.parameters(), "lr": _HEAD_RATE}]
    optimiser, valid = torch.optim.AdamW(groups, _RATE, fused=True), batches("valid")
    steps = _EPOCHS * len(batches("train"))
    schedule = transformers.get_cosine_schedule_with_warmup(optimiser, steps // 10, steps)
    epochs, score = 0, 0.0
    while epochs < _EPOCHS and score < float(wanted):
        model.train()
        for rows in sorted(batches("train"), key=lambda _: rng.random()):
            nn.functional.l1_loss(forward(rows), labels[rows]).backward()
            nn.utils.clip_grad_norm_(tuned, 1.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        model.eval()
        with torch.no_grad():
            outputs = torch.cat([forward(rows) for rows in valid])
        epochs, score = epochs + 1, acc2_nonzero(outputs, labels[np.concatenate(valid)])
    print(json.dumps({"acc2_nonzero": score, "epochs": epochs}))


if __name__ == "__main__":
    torch.manual_seed(0)
    main(*sys.argv[1:])
