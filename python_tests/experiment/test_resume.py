import dataclasses
import importlib
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from experiment_helpers import (
    DATA,
    TINY,
    TINY_OPTIONS,
    UNLUCKY,
    Mixer,
    command,
    lay,
    measured,
    started_tasks,
)
from filelock import FileLock

import cgl_ext as cgl
from cgl_ext.experiment import RunsFailedError, checkpoint, load_result

# Written by release 0.1, and never to be made anew: every later release must resume it.
RELEASED = Path(__file__).parent / "fixtures/released_folder"


def ring(classes):
    node = np.arange(10 * classes)
    y = node % classes
    x = np.eye(classes)[y] + (node[:, None] * np.arange(1, classes + 1) % 8) / 8
    return cgl.data.Dataset(f"ring{classes}", x, [node, np.roll(node, 1)], y)


@pytest.fixture
def released(tmp_path):
    """The arguments that made the released folder, with a copy of it."""
    out = shutil.copytree(RELEASED, tmp_path / "out")
    data = [ring(4), ring(5)]
    return {
        "data": data,
        "strategies": "ergnn,ergnn+ssrm,analytic",
        "width": 16,
        "out": out,
        **TINY,
    }


def test_a_released_folder_resumes_under_the_defaults_that_it_began_with(released, capsys):
    before = load_result(RELEASED)["results"]
    assert "≥ 960 bytes" in str(cgl.report(released["out"], figures=False))
    for done in (6, 12):
        result = cgl.run(seeds=2, **released)
        assert f"{done} of 12 runs are done" in capsys.readouterr().err
        for old, new in zip(before, result["results"], strict=True):
            assert new["runs"][0] == old["runs"][0]
            assert len(new["runs"][1]["matrix"]) == len(old["runs"][0]["matrix"])
            assert new["settings"].items() >= old["settings"].items()
    kept = [note for note in result["notes"] if "keep the defaults" in note]
    assert "(task_weight=0.1)" in kept[0] and "(join_leftover=false, task_weight=0.1)" in kept[1]


def test_a_released_folder_keeps_metaclgraphs_printed_steps(tmp_path):
    arguments = {"data": ring(4), "strategies": "metaclgraph", "update": "paper", **TINY}
    printed = {"paper_rate": 0.005, "paper_rate_lr": 0.005, "paper_clip": None}
    cgl.run(out=tmp_path, **arguments, **printed)
    # Give the plan the form that release 0.1 wrote.
    ((key, identity),) = json.loads((tmp_path / "progress/plan.json").read_text()).items()
    del identity["protocol"]["split"]
    identity["settings"] = {n: v for n, v in identity["settings"].items() if n not in printed}
    (tmp_path / f"progress/{key}.json").rename(tmp_path / "progress/old.json")
    (tmp_path / "progress/plan.json").write_text(json.dumps({"old": identity}))
    (entry,) = cgl.run(out=tmp_path, seeds=2, **arguments)["results"]
    assert entry["settings"].items() >= printed.items()


def test_a_released_folder_finishes_an_interrupted_run(released):
    key = next(iter(json.loads((RELEASED / "progress/plan.json").read_text())))
    record = released["out"] / f"progress/{key}.json"
    record.rename(record.with_suffix(".safetensors"))
    assert "replay_bytes" in cgl.run(**released)["results"][0]
    assert record.exists() and not record.with_suffix(".safetensors").exists()


@pytest.mark.parametrize(
    "change", [{"task_weight": 0}, {"join_leftover": True}, {"dropout": 0.5}, {"class_order": [1]}]
)
def test_released_runs_do_not_pass_for_runs_with_newer_settings(released, change):
    with pytest.raises(ValueError, match=f"{next(iter(change))} is .* there"):
        cgl.run(**released | change)


def test_a_new_folder_and_a_released_one_share_a_table_only_if_cut_alike(released, tmp_path):
    cgl.run(released["data"], "bare", out=tmp_path / "new", **TINY)
    tables = cgl.report(tmp_path / "new", released["out"], figures=False).tables
    assert [len(table.rows) for table in tables[:3]] == [4, 1, 3]
    assert "join_leftover=false" in tables[2].title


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


@pytest.mark.parametrize(
    ("edges", "damaged", "tasks_started"),
    [("full", False, 4), ("isolated", False, 4), ("full", True, 6)],
)
def test_an_interrupted_run_resumes_or_starts_again(
    tmp_path, monkeypatch, edges, damaged, tasks_started
):
    monkeypatch.setattr(checkpoint, "SHARE", 1e9)
    lay(tmp_path, "stop-3")
    arguments = {"log": str(tmp_path), "edges": edges, "out": tmp_path / "out", **TINY}
    with pytest.raises(KeyboardInterrupt):
        cgl.run(DATA, f"{UNLUCKY}+ssrm", **arguments)
    if damaged:
        (saved,) = tmp_path.glob("out/*/*.safetensors")
        saved.write_bytes(saved.read_bytes()[:-9])
    result = cgl.run(DATA, f"{UNLUCKY}+ssrm", **arguments)
    assert len(started_tasks(tmp_path)) == tasks_started
    assert measured(result) == measured(cgl.run(DATA, "ergnn+ssrm", edges=edges, **TINY))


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


def test_another_backbone_or_split_is_a_different_configuration(tmp_path):
    def run(width, tested):
        words = np.where(DATA.time.numpy() == tested, "test", "train")
        data = dataclasses.replace(DATA, split=words)
        return cgl.run(data, "bare", backbone=lambda: Mixer(8, width), epochs=1, out=tmp_path)

    assert run(4, 0) == run(4, 0)
    with pytest.raises(ValueError, match="its backbone has"):
        run(5, 0)
    with pytest.raises(ValueError, match="generated has changed"):
        run(4, 1)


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
