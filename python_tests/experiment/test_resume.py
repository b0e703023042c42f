import dataclasses
import importlib
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from experiment_helpers import (
    DATA,
    TINY,
    TINY_OPTIONS,
    UNLUCKY,
    command,
    lay,
    measured,
    started_tasks,
)
from filelock import FileLock

import cgl_ext as cgl
from cgl_ext.experiment import RunsFailedError, checkpoint, load_result


def test_a_killed_run_goes_on_from_its_last_saved_task(tmp_path, capsys):
    lay(tmp_path, "slow-6", "kill-7")  # four tasks a seed, so in the second seed's third task
    arguments = ["run", "--strategy", UNLUCKY, "--set", f"log={tmp_path}", "--seeds", "2"]
    arguments += [*TINY_OPTIONS, "--threads", "1", "--out", str(tmp_path / "out")]
    root = str(Path(cgl.__file__).parents[1])
    program = f"import sys; sys.path[0] = {root!r}; from cgl_ext.cli import main; main()"
    killed = subprocess.run(
        [sys.executable, "-c", program, *arguments], cwd=Path(__file__).parents[1] / "support"
    )
    assert killed.returncode == -signal.SIGKILL

    code, _, said = command(capsys, *arguments)
    assert code == 0
    assert "Resuming" in said and "1 of 2 runs are done" in said
    assert len(started_tasks(tmp_path)) in (9, 10)  # 11 without a checkpoint
    unbroken = cgl.run(None, "ergnn", seeds=2, threads=1, **TINY)
    assert measured(load_result(tmp_path / "out")) == measured(unbroken)
    assert not list(tmp_path.glob("out/*/*.safetensors"))


@pytest.mark.parametrize(("damaged", "tasks_started"), [(False, 4), (True, 6)])
def test_an_interrupted_run_resumes_or_starts_again(tmp_path, monkeypatch, damaged, tasks_started):
    monkeypatch.setattr(checkpoint, "SHARE", 1e9)
    lay(tmp_path, "stop-3")
    arguments = {"log": str(tmp_path), "edges": "full", "out": tmp_path / "out", **TINY}
    with pytest.raises(KeyboardInterrupt):
        cgl.run(DATA, f"{UNLUCKY}+ssrm", **arguments)
    if damaged:
        (saved,) = tmp_path.glob("out/*/*.safetensors")
        saved.write_bytes(saved.read_bytes()[:-9])
    result = cgl.run(DATA, f"{UNLUCKY}+ssrm", **arguments)
    assert len(started_tasks(tmp_path)) == tasks_started
    assert measured(result) == measured(cgl.run(DATA, "ergnn+ssrm", edges="full", **TINY))


@pytest.mark.parametrize(
    ("task_seconds", "saves"), [(0.01, range(1)), (0.5, range(10, 40)), (60, [100])]
)
def test_checkpoints_keep_to_their_share_of_the_time(tmp_path, monkeypatch, task_seconds, saves):
    clock = SimpleNamespace(now=0.0, saves=0)

    def save_tree(path, tree):
        path.touch()
        clock.now, clock.saves = clock.now + 0.1, clock.saves + 1

    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(checkpoint, "save_tree", save_tree)
    saved = checkpoint.Checkpoint(tmp_path / "state")
    for _ in range(100):
        clock.now += task_seconds
        saved.save_if_cheap(lambda: {"weights": [torch.empty(5_000_000, device="meta")]})
        assert 0.1 * clock.saves < 0.05 * clock.now
    assert clock.saves in saves


def test_added_seeds_and_strategies_repeat_nothing(tmp_path):
    arguments = {"log": str(tmp_path), "out": tmp_path / "out", **TINY}
    first = cgl.run(DATA, UNLUCKY, **arguments)
    more = cgl.run(DATA, ["bare", UNLUCKY], seeds=2, **arguments)
    assert len(started_tasks(tmp_path)) == 6
    assert more["results"][1]["runs"][0] == first["results"][0]["runs"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 4}, "epochs is 3 there and 4 now"),
        ({"budget": 3}, "budget is 10 there and 3 now"),
        ({"edges": "full"}, 'edges is "evolving" there and "full" now'),
        ({"seeds": [1]}, "seed 0"),
        ({"strategies": "bare"}, "includes ergnn"),
        ({"data": dataclasses.replace(DATA, x=DATA.x + 1)}, "generated has changed"),
    ],
)
def test_a_different_configuration_is_refused(tmp_path, change, message):
    arguments = {"data": DATA, "strategies": "ergnn", "out": tmp_path, **TINY}
    before = cgl.run(**arguments)
    with pytest.raises(ValueError, match=message):
        cgl.run(**arguments | change)
    assert load_result(tmp_path) == before == cgl.run(**arguments)


def test_an_edited_strategy_is_a_different_configuration(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "import cgl_ext\nclass Mine(cgl_ext.Strategy):\n    pass\n"
    (tmp_path / "edited.py").write_text(source)
    importlib.invalidate_caches()
    cgl.run(DATA, "edited:Mine", out=tmp_path, **TINY)
    (tmp_path / "edited.py").write_text(source.replace("pass", "better = True"))
    with pytest.raises(ValueError, match="the code of edited:Mine has changed"):
        cgl.run(DATA, "edited:Mine", out=tmp_path, **TINY)


def test_a_failed_setting_can_be_mended_in_the_same_folder(tmp_path):
    with pytest.raises(RunsFailedError):
        cgl.run(DATA, "bare,joint", settings={"joint.lr": 1e30}, out=tmp_path, **TINY)
    (bare,) = load_result(tmp_path)["results"]
    assert cgl.run(DATA, "bare,joint", out=tmp_path, **TINY)["results"][0] == bare


def test_a_result_without_its_progress_is_not_overwritten(tmp_path):
    (tmp_path / "result.json").write_text("precious")
    with pytest.raises(ValueError, match="Choose another folder"):
        cgl.run(DATA, "bare", out=tmp_path, **TINY)
    assert (tmp_path / "result.json").read_text() == "precious"


def test_a_folder_in_use_is_refused(tmp_path):
    (tmp_path / "progress").mkdir()
    with FileLock(tmp_path / "progress/lock"), pytest.raises(ValueError, match="is running"):
        cgl.run(DATA, "bare", out=tmp_path, **TINY)
