"""What the tests of experiments share: tiny inputs, the command, and a strategy with accidents."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from cgl_ext.cli import main
from cgl_ext.data import generate
from cgl_ext.strategies.ergnn import ERGNN

DATA = generate(nodes=240, classes=6, features=8, signal=3.0)
TINY = {"epochs": 3, "hidden": 8, "device": "cpu"}
TINY_OPTIONS = ["--epochs", "3", "--set", "hidden=8", "--device", "cpu"]
UNLUCKY = "experiment_helpers:Unlucky"


@dataclass
class Unlucky(ERGNN):
    """ER-GNN that logs each task's start in the folder `log`, and has the accidents laid there.

    A file `kill-N`, `stop-N` or `raise-N` is used up when the log reaches N lines. `slow-N` makes
    that task long enough to be worth a checkpoint.
    """

    log: str = ""

    def before_task(self, model, task):
        with Path(self.log, "tasks").open("a") as tasks:
            print(os.getpid(), file=tasks)
        for accident in Path(self.log).glob(f"*-{len(started_tasks(self.log))}"):
            accident.unlink()
            kind = accident.name.partition("-")[0]
            if kind == "slow":
                time.sleep(0.4)
            elif kind == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            else:
                raise {"stop": KeyboardInterrupt, "raise": ValueError}[kind]("as planned")
        super().before_task(model, task)


class Mixer(torch.nn.Linear):
    """A user's backbone: a linear layer on the sum of each node's own row and its neighbours'."""

    def __init__(self, features, width=8):
        super().__init__(features, width)

    def forward(self, x, edge_index):
        return super().forward(x.index_add(0, edge_index[1], x[edge_index[0]]))


def print_tasks(event):
    if event.kind == "task":
        print(f"task {event.task} of {event.strategy}")


def lay(log, *accidents):
    for accident in accidents:
        (log / accident).touch()


def started_tasks(log):
    """The process id of each task that `Unlucky` has started."""
    return Path(log, "tasks").read_text().split()


def measured(result):
    """Everything in a result that must not depend on where or in how many goes it was made."""
    names = ("seed", "matrix", "val_matrix", "shift", "forward", "class_accuracy", "replay_bytes")
    return [[run[name] for name in names] for entry in result["results"] for run in entry["runs"]]


def command(capsys, *arguments):
    """The exit code, the output and the error output of `cgl`."""
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code, *capsys.readouterr()
