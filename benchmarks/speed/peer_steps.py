"""Plain PyTorch on the accelerator's rows. It needs no library but PyTorch and NumPy."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from benchmarks.speed import peer_training, transformer_weights
from benchmarks.speed.job import BenchmarkError, Figures, Job, check_same, time_calls
from benchmarks.speed.peer_transformer import layer_like


def lstm(job: Job) -> Figures:
    model = peer_training.lstm_like(job.load("step_weights"), "lstm")
    model.batch_first = True
    return _step(job, model, lambda x: model(x)[0], autocast=False)


def transformer(job: Job) -> Figures:
    weights, shape = job.load("step_weights"), peer_training.load_settings(job, "step_settings")
    options = {"norm_first": shape.pre_norm, "activation": shape.activation}
    blocks = (transformer_weights.block(weights, f"block_{k}/") for k in range(shape.depth))
    model = nn.Sequential(*(layer_like(block, shape.heads, **options) for block in blocks))
    return _step(job, model, model, autocast=True)


def mesh(job: Job) -> Figures:
    """Time a mesh's matrix, built a column of MZIs at a time, and its gradient by autograd."""
    given = _load(job, "inputs")
    phases = {name: given[name].requires_grad_() for name in ("theta", "phi", "screen")}
    size, target = len(phases["screen"]), given["target"]
    columns = [(given["column"] == k).nonzero()[:, 0] for k in range(size)]
    tops = [int(given["row"][mzis[0]]) for mzis in columns]

    def work() -> dict[str, Tensor]:
        inner, outer = (torch.exp(1j * phases[name]) for name in ("theta", "phi"))
        entries = (inner - 1) * outer, 1j * (inner + 1), 1j * (inner + 1) * outer, 1 - inner
        matrices = torch.stack(entries, -1).view(-1, 2, 2) / 2
        fields = torch.eye(size, dtype=matrices.dtype, device=target.device)
        for mzis, top in zip(columns, tops, strict=True):
            above, pairs, below = fields.tensor_split([top, top + 2 * len(mzis)])
            fields = torch.cat(
                [above, (matrices[mzis] @ pairs.view(-1, 2, size)).flatten(0, 1), below]
            )
        unitary = torch.exp(1j * phases["screen"])[:, None] * fields
        output = torch.stack([unitary.real, unitary.imag])
        gradients = torch.autograd.grad((output - target).square().sum(), [*phases.values()])
        _wait(target)
        return dict(zip(phases, gradients, strict=True)) | {"output": output.detach()}

    difference = check_same({name: x.cpu() for name, x in work().items()}, job.load("results"))
    return time_calls(work, job.seconds) | {"difference": difference}


def _step(
    job: Job, model: nn.Module, forward: Callable[[Tensor], Tensor], autocast: bool
) -> Figures:
    x, target, _ = _load(job, "step_data").values()
    model.to(x.device)
    # cuDNN's LSTM rounds its factors, which the tolerance allows for.
    found = {"output": forward(x).detach().cpu()}
    difference = check_same(found, job.load("step_data"), tolerance=1e-2)
    optimiser = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], 1e-4, fused=True
    )

    def work() -> None:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
            loss = (forward(x) - target).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        _wait(x)

    return time_calls(work, job.seconds) | {"difference": difference}


def _load(job: Job, name: str) -> dict[str, Tensor]:
    if job.platform == "gpu" and not torch.cuda.is_available():
        raise BenchmarkError("This PyTorch sees no GPU: give --torch one that is built for it.")
    device = "cuda" if job.platform == "gpu" else "cpu"
    return {key: torch.tensor(x, device=device) for key, x in job.load(name).items()}


def _wait(x: Tensor) -> None:
    if x.is_cuda:
        torch.cuda.synchronize()
