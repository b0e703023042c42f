import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from experiment_helpers import (
    DATA,
    TINY,
    TINY_OPTIONS,
    UNLUCKY,
    Mixer,
    Unlucky,
    lay,
    measured,
    started_tasks,
)

import cgl_ext as cgl
from cgl_ext.experiment import RunsFailedError, dispatch, load_result, placement
from cgl_ext.experiment.job import Failure
from cgl_ext.experiment.plan import Planner
from cgl_ext.experiment.pool import run_here
from cgl_ext.experiment.request import Request


def test_the_choice_is_made_on_validation_nodes():
    rates = [0.01 * step for step in range(1, 7)]
    singles = [cgl.run(DATA, "joint", lr=lr, threads=1, **TINY)["results"][0] for lr in rates]
    # Keep two rates that validation and test nodes rank in opposite ways.
    best, other = next(
        (a, b) for a in singles for b in singles if a["val_ap"] > b["val_ap"] and a["ap"] < b["ap"]
    )
    grid = {"lr": [other["training"]["lr"], best["training"]["lr"]]}
    (entry,) = cgl.sweep(DATA, "joint", grid=grid, seeds=1, jobs=1, **TINY)["results"]
    assert entry["chosen"] == {"lr": best["training"]["lr"]}
    assert entry["ap"] == best["ap"]
    assert [c["val_ap"] for c in entry["candidates"]] == [other["val_ap"], best["val_ap"]]
    assert all(key == "values" or key.startswith("val_") for key in entry["candidates"][0])


def test_protocols_are_crossed_and_settings_chosen():
    grid = {"edges": ["evolving", "isolated"], "budget": [1, 5, 5.0]}
    entries = cgl.sweep(DATA, "bare,ergnn", grid=grid, seeds=1, jobs=1, **TINY)["results"]
    assert [(e["protocol"]["edges"], e["strategy"], len(e["candidates"])) for e in entries] == [
        ("evolving", "bare", 0),
        ("evolving", "ergnn", 2),
        ("isolated", "bare", 0),
        ("isolated", "ergnn", 2),
    ]


@pytest.mark.parametrize(
    ("preset", "grid", "sizes"),
    [
        ("ssrm-paper", {}, [1, 1, 9, 9, 6, 6, 4, 4]),
        ("ssrm-paper", {"budget": [50]}, [1, 1, 9, 9, 3, 3, 4, 4]),
        ("metaclgraph-paper", {}, [1, 1, 4, 1, 3, 3, 1]),
    ],
)
def test_presets_carry_the_papers_grids(preset, grid, sizes):
    request = Request.of(None, preset, 1, {}, grid)
    contests = Planner(DATA, [0], "cpu").contests(request.strategies, request.layers("reddit"))
    assert list(map(len, contests)) == sizes
    assert contests[0][0].trials[0].training["batch_size"] == 2000


def test_a_failed_candidate_is_listed_and_left_out():
    result = cgl.sweep(DATA, "bare", grid={"lr": [1e30, 0.01]}, seeds=1, jobs=1, **TINY)
    assert result["results"][0]["chosen"] == {"lr": 0.01}
    assert [failure["run"] for failure in result["failures"]] == [
        "bare lr=1e+30 on generated, seed 0"
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"grid": {"lr": []}}, "no value for lr"), ({"grid": {"lr": [1]}, "lr": 2}, "both set and")],
)
def test_a_wrong_grid_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        cgl.sweep(DATA, "bare", **arguments)


def test_workers_give_the_same_numbers_and_a_dead_one_costs_one_trial(tmp_path):
    lay(tmp_path, "kill-2")
    arguments = {"seeds": 1, "log": str(tmp_path), "out": tmp_path / "out", **TINY}
    own = {"settings": {"ewc.backbone": lambda features: Mixer(features)}}
    arguments |= own
    names = [UNLUCKY, "bare", "joint", "ewc"]
    with pytest.raises(RunsFailedError, match="was killed") as raised:
        cgl.sweep(DATA, names, jobs=2, **arguments)
    assert str(os.getpid()) not in started_tasks(tmp_path)
    assert [entry["strategy"] for entry in raised.value.result["results"]] == names[1:]
    alone = cgl.sweep(DATA, ["ergnn", *names[1:]], seeds=1, jobs=1, **own, **TINY)
    assert measured(cgl.sweep(DATA, names, jobs=1, **arguments)) == measured(alone)


@pytest.mark.parametrize(
    ("cores", "free", "each"), [(6, 80e9, 3), (64, 80e9, 8), (64, 2.5e9, 2), (1, 1e8, 1)]
)
def test_a_sweep_shares_each_gpu_as_far_as_cores_and_memory_go(monkeypatch, cores, free, each):
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 80e9))
    (contest,) = Planner(DATA, range(20), "cuda").contests(["bare"], [])
    gpus = ["cuda:0", "cuda:1"]
    assert placement.Placement(gpus, None, 1, None).slots(contest[0].trials) == gpus * each


def test_a_trial_that_finds_a_shared_gpu_full_runs_again_alone(monkeypatch):
    rounds = []

    def crowded_workers(jobs, devices, display):
        rounds.append((len(jobs), len(devices)))
        for job, outcome in run_here(jobs, "cpu", display):
            full = len(devices) > 1 and job.trial.seed > 0
            yield job, Failure("OutOfMemoryError: CUDA out of memory.") if full else outcome

    monkeypatch.setattr(dispatch, "run_in_workers", crowded_workers)
    assert cgl.sweep(DATA, "bare", jobs=3, **TINY)["failures"] == []
    assert rounds == [(3, 3), (2, 1)]


@pytest.mark.usefixtures("ray")
def test_ray_tasks_share_a_gpu_and_end_their_worker(monkeypatch):
    class Submitted(Exception):
        pass

    def submit(task, *arguments, **options):
        raise Submitted(task._max_calls, options["num_gpus"])

    import ray

    monkeypatch.setattr(ray, "init", None)  # No cluster may start.
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray, "put", id)
    monkeypatch.setattr(ray.remote_function.RemoteFunction, "_remote", submit)
    with pytest.raises(Submitted) as raised:
        cgl.sweep(DATA, "bare", device="cuda", ray="unused")
    assert raised.value.args == (1, 1 / 8)


def test_a_strategy_of_the_running_script_stays_in_its_process(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Mine", Unlucky, raising=False)
    cgl.sweep(DATA, "__main__:Mine", seeds=2, jobs=2, log=str(tmp_path), **TINY)
    assert started_tasks(tmp_path) == [str(os.getpid())] * 6


def test_ray_gives_the_same_numbers_with_a_worker_killed_in_mid_trial(ray, tmp_path):
    lay(tmp_path, "slow-2", "kill-3")
    tests = Path(__file__).parents[1] / "support"
    sweep = ["sweep", "--strategy", UNLUCKY, "--set", f"log={tmp_path}", "--grid", "budget=2,20"]
    sweep += ["--seeds", "1", *TINY_OPTIONS, "--out", tmp_path / "out", "--ray"]
    subprocess.run(
        [sys.executable, tests / "local_ray.py", sys.executable, "-m", "cgl_ext", *sweep],
        env={**os.environ, "PYTHONPATH": f"{tests}{os.pathsep}{Path(cgl.__file__).parents[1]}"},
        check=True,
    )
    workers = started_tasks(tmp_path)
    assert len(workers) in (9, 10)  # 11 without a checkpoint
    assert workers[2] != workers[3]
    there = load_result(tmp_path / "out")
    here = cgl.sweep(None, "ergnn", grid={"budget": [2, 20]}, seeds=1, jobs=1, **TINY)
    assert measured(there) == measured(here)
    assert there["results"][0]["candidates"] == here["results"][0]["candidates"]
