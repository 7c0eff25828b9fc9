"""One side of one row, in a process of its own: `python -m benchmarks.speed.worker REQUEST`."""

import importlib
import json
import resource
import sys
from pathlib import Path

from benchmarks.speed.job import Job


def peak_megabytes() -> float:
    # On Linux, ru_maxrss starts at the parent's peak, so the process's own record comes first.
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main(request: dict) -> None:
    module, function = request["entry"].split(":")
    side = getattr(importlib.import_module(module), function)
    if torch := sys.modules.get("torch"):
        # XLA does the same, and denormal numbers can slow a product many times over.
        torch.set_flush_denormal(True)
        torch.manual_seed(0)
    job = Job(Path(request["folder"]), request["threads"], request["seconds"], request["platform"])
    figures = side(job, **request["options"])
    Path(request["reply"]).write_text(json.dumps({"peak_mb": peak_megabytes()} | figures))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
