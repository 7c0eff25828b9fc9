"""`mosi:lmf` as a researcher would write it in PyTorch: `script_lmf MOSI.npz GLOVE.txt.gz`.

It reads the same files, trains the same layers for as many steps with the same noise, keeps the
best epoch on validation, scores the test rows and saves the weights.
"""

import copy
import gzip
import json
import re
import sys
import tempfile

import numpy as np
import torch
from torch import Tensor, nn

_EPOCHS, _BATCH, _RATE, _DECAY, _RANK = 25, 32, 4e-3, 0.3, 4


class Lmf(nn.Module):
    def __init__(self, vectors: Tensor, audio_width: int) -> None:
        super().__init__()
        self.vectors = vectors
        self.projection = nn.Sequential(nn.Dropout(0.3), nn.Linear(vectors.shape[1], 16))
        self.lstm, self.pooling = nn.LSTM(16, 32, batch_first=True), nn.Linear(32, 1, bias=False)
        self.text = nn.Sequential(
            nn.Dropout(0.3), nn.Linear(32, 32), nn.Dropout(0.1), nn.Linear(32, _RANK)
        )
        self.audio = nn.Sequential(
            *(nn.Dropout(0.3), nn.Linear(audio_width, 8), nn.ReLU(), nn.Dropout(0.3)),
            *(nn.Linear(8, 4), nn.Dropout(0.1), nn.Linear(4, _RANK)),
        )
        for factor in (self.text[-1], self.audio[-1]):
            nn.init.ones_(factor.bias)
        self.rank_weights = nn.Parameter(torch.full((_RANK,), 1 / _RANK))
        self.bias = nn.Parameter(torch.tensor(-1.0))

    def forward(self, words: Tensor, audio: Tensor) -> Tensor:
        words = words[:, : (words > 0).sum(1).max()]
        is_padding = words == 0
        if self.training:
            words, audio = (
                words * (torch.rand(words.shape) > 0.1),
                audio + 2 * torch.randn_like(audio),
            )
        states = self.lstm(self.projection(self.vectors[words]))[0]
        shares = self.pooling(states)[..., 0].masked_fill(is_padding, -1e30).softmax(1)
        text = self.text((shares[:, None] @ states)[:, 0])
        return (text * self.audio(audio)) @ self.rank_weights + self.bias


def acc2_nonzero(outputs: Tensor, labels: Tensor) -> float:
    return 100 * ((outputs > 0) == (labels > 0))[labels != 0].float().mean().item()


def main(data: str, word_vectors: str) -> None:
    arrays = dict(np.load(data))
    sentences = [re.findall(r"\w+|[^\w\s]", text.lower()) for text in arrays["text"]]
    wanted = {word for sentence in sentences for word in sentence}
    with gzip.open(word_vectors, "rt", encoding="utf-8") as file:
        pairs = (line.split(" ", 1) for line in file)
        table = {word: np.array(rest.split(), "f") for word, rest in pairs if word in wanted}
    numbers = {word: number for number, word in enumerate(table, 2)}
    vectors = nn.functional.pad(torch.tensor(np.stack([*table.values()])), (0, 0, 2, 0))
    encoded = [torch.tensor([numbers.get(word, 1) for word in x]) for x in sentences]
    words = nn.utils.rnn.pad_sequence(encoded, batch_first=True)
    train, valid, test = (np.flatnonzero(arrays["split"] == x) for x in ("train", "valid", "test"))
    audio, labels = (torch.tensor(arrays[name]).float() for name in ("audio", "label"))
    audio = (audio - audio[train].mean(0)) / audio[train].std(0).clamp(min=1e-6)

    model, best, kept = Lmf(vectors, audio.shape[1]), np.inf, {}
    optimiser = torch.optim.AdamW(model.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    steps = _EPOCHS * -(-len(train) // _BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, steps, pct_start=0.05)
    for _ in range(_EPOCHS):
        model.train()
        for rows in torch.tensor(train)[torch.randperm(len(train))].split(_BATCH):
            nn.functional.l1_loss(model(words[rows], audio[rows]), labels[rows]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        with torch.no_grad():
            error = (model.eval()(words[valid], audio[valid]) - labels[valid]).abs().mean()
        if error < best:
            best, kept = error, copy.deepcopy(model.state_dict())
    model.load_state_dict(kept)
    with tempfile.TemporaryFile() as file:
        torch.save(kept, file)
    scores = [acc2_nonzero(model(words[x], audio[x]), labels[x]) for x in (valid, test)]
    weights = sum(x.numel() for x in model.parameters() if x.ndim > 1)
    print(json.dumps({"acc2_nonzero": scores[0], "test": scores[1], "weights": weights}))


if __name__ == "__main__":
    torch.manual_seed(0)
    # Its operations are too small for a second thread to help.
    torch.set_num_threads(1)
    main(*sys.argv[1:])
