"""Where trials run, and how many at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from cgl_ext._errors import require
from cgl_ext.experiment.trial import Trial
from cgl_ext.learner.device import pick_device, usable_gpus

_MOST_ON_ONE_GPU = 8
_BYTES_A_PROCESS = 1e9  # This covers a CUDA context and the libraries' workspaces.


@dataclass(frozen=True)
class Placement:
    """Trials run on `devices` of this machine, `jobs` at once, or on the cluster at `ray`."""

    devices: list[str]
    jobs: int | None
    threads: int
    ray: str | None

    @property
    def kind(self) -> str:
        """The type of the devices."""
        return self.devices[0].partition(":")[0]

    def slots(self, trials: Sequence[Trial]) -> list[str]:
        """A device for each trial that runs at once. Without `jobs`, as many as fit."""
        jobs = self.jobs or max(torch.get_num_threads() // self.threads, 1)
        if self.jobs is None and self.kind == "cuda":
            free = min(torch.cuda.mem_get_info(device)[0] for device in self.devices)
            gpus = len(self.devices)
            jobs = max(min(jobs, gpus * trials_on_one_gpu(trials, free)), gpus)
        return [self.devices[slot % len(self.devices)] for slot in range(min(jobs, len(trials)))]


def place(device: str, jobs: int | None, threads: int, ray: str | None) -> Placement:
    """Check the request, and find its devices."""
    for name, count in (("jobs", 1 if jobs is None else jobs), ("threads", threads)):
        require(type(count) is int and count > 0, f"{name} must be at least 1, not {count!r}")
    if ray is not None and device == "cuda":  # The cluster has the GPUs, and hands them out.
        return Placement([device], jobs, threads, ray)
    found = pick_device(device)
    any_gpu = found.type == "cuda" and ":" not in str(device) and jobs != 1
    return Placement([*map(str, usable_gpus() if any_gpu else [found])], jobs, threads, ray)


def trials_on_one_gpu(trials: Sequence[Trial], free_bytes: float) -> int:
    """How many of these trials should share a GPU. One alone leaves it idle between launches."""
    return min(max(int(free_bytes / max(map(_gpu_bytes, trials))), 1), _MOST_ON_ONE_GPU)


def _gpu_bytes(trial: Trial) -> float:
    """A generous guess at a trial's peak: copies of the features, edges, weights and states."""
    dataset = trial.dataset
    nodes, width = dataset.num_nodes, dataset.num_features or dataset.num_nodes
    entries = nodes * width
    if not isinstance(dataset.x, torch.Tensor):
        entries = min(entries, 25 * dataset.x.nnz)
    hidden = trial.training.get("hidden", 256) * trial.training.get("layers", 2)
    numbers = 3 * entries + 16 * dataset.edge_index.shape[1] + 6 * (nodes + width) * hidden
    return _BYTES_A_PROCESS + 4 * numbers
