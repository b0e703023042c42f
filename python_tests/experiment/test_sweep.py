import os
import subprocess
import sys
from pathlib import Path

import pytest
from experiment_helpers import (
    DATA,
    TINY,
    TINY_OPTIONS,
    UNLUCKY,
    Unlucky,
    lay,
    measured,
    started_tasks,
)

import cgl_ext as cgl
from cgl_ext.experiment import PRESETS, RunsFailedError, load_result
from cgl_ext.experiment.plan import plan_contests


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
    preset = PRESETS[preset]
    contests = plan_contests("reddit", "", preset.strategies, preset, grid, [0], "cpu")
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
    names = [UNLUCKY, "bare", "joint", "ewc"]
    with pytest.raises(RunsFailedError, match="ended with code -9") as raised:
        cgl.sweep(DATA, names, jobs=2, **arguments)
    assert str(os.getpid()) not in started_tasks(tmp_path)
    assert [entry["strategy"] for entry in raised.value.result["results"]] == names[1:]
    alone = cgl.sweep(DATA, ["ergnn", *names[1:]], seeds=1, jobs=1, **TINY)
    assert measured(cgl.sweep(DATA, names, jobs=1, **arguments)) == measured(alone)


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
