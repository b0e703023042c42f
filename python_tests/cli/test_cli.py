import subprocess
import sys
from pathlib import Path

import pytest
from experiment_helpers import TINY_OPTIONS, UNLUCKY, command, lay

import cgl_ext as cgl
from cgl_ext import _C
from cgl_ext.cli.values import parse_value, parse_values
from cgl_ext.experiment import load_result


def test_help_does_not_import_torch():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cgl_ext", "sweep", "--help"],
        cwd=Path(cgl.__file__).parents[1],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--grid" in shown.stdout
    assert "typer" in shown.stderr and "torch" not in shown.stderr


def test_info_shows_the_build(capsys):
    code, shown, _ = command(capsys, "info")
    assert code == 0
    assert _C.build_info()["isa"] in shown and "threads" in shown and "cuda_architectures" in shown


def test_run_with_its_default_data_and_strategies_writes_nothing(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, shown, _ = command(capsys, "run", *TINY_OPTIONS)
    assert code == 0
    assert all(word in shown for word in ("AP", "AF", "bare", "joint", "evolving edges"))
    assert not list(tmp_path.iterdir())


def test_run_then_report(capsys, tmp_path):
    options = ["--strategy", "bare,ergnn", "--scenario", "class,task", "--set", "ergnn.budget=1e1"]
    _, ran, _ = command(capsys, "run", *options, *TINY_OPTIONS, "--out", tmp_path)
    code, reported, _ = command(capsys, "report", tmp_path, "--no-figures")
    assert code == 0
    tables = str(load_result(tmp_path)).rpartition("\n\n")[0]
    assert "task scenario" in tables and tables in ran and tables in reported


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--set", "epoch=3"], "did you mean 'epochs'"),
        (["run", "--set", "epochs"], "KEY=VALUE"),
        (["run", "--set", "seeds=3"], "unknown setting 'seeds'"),
        (["run", "--strategy", "absent:Mine"], "absent"),
        (["run", "--device", "abacus"], "abacus"),
        (["run", "--data", "no/such/folder"], "no/such/folder"),
        (["run", "--out", __file__], "test_cli.py"),
        (["sweep", "no-such.toml"], "no-such.toml"),
        (["report", "no/such/folder"], "does not exist"),
    ],
)
def test_a_mistake_gets_one_message_and_exit_code_2(capsys, arguments, message):
    code, shown, said = command(capsys, *arguments)
    assert (code, shown, said.count("\n")) == (2, "", 1)
    assert message in said


def test_run_on_your_own_tables(capsys, tmp_path):
    rows = (f"n{node},{'ab'[node % 2]},{node % 2 + node / 99},some text" for node in range(20))
    (tmp_path / "nodes.csv").write_text("\n".join(["id,topic,x,title", *rows]))
    (tmp_path / "edges.csv").write_text("source,target\nn0,n2\n")
    options = ["--data", tmp_path, "--label-column", "topic", "--ignore", "title"]
    code, shown, _ = command(capsys, "run", *options, "--strategy", "bare", "--epochs", "30")
    assert code == 0 and "100.0" in shown


def test_a_protocol_a_backbone_and_a_callback_of_your_own(capsys, tmp_path):
    settings = ["class_order=7,0,3", "first_task_classes=3", "accuracy=f1", "patience=1"]
    options = [f"--set={pair}" for pair in [*settings, "backbone=experiment_helpers:Mixer"]]
    options += ["--callback", "experiment_helpers:print_tasks", "--out", tmp_path]
    code, shown, _ = command(capsys, "run", "--strategy", "bare", "--epochs", "2", *options)
    assert code == 0 and "task 2 of bare" in shown and "edges, F1" in shown
    (run,) = load_result(tmp_path)["results"][0]["runs"]
    assert list(run["class_accuracy"][0]) == ["0", "3", "7"]


def test_ctrl_c_says_how_to_go_on(capsys, tmp_path):
    lay(tmp_path, "stop-1")
    options = ["--strategy", UNLUCKY, "--set", f"log={tmp_path}", "--out", tmp_path]
    code, _, said = command(capsys, "run", *options, *TINY_OPTIONS)
    assert code == 130 and "same command" in said


def test_values_as_they_are_typed():
    assert parse_values("1, 1e4,None ,FALSE,mean") == [1, 1e4, None, False, "mean"]
    assert parse_values("[10,25], [5]") == [[10, 25], [5]]
    assert parse_value("10,25") == parse_value("[10, 25]") == [10, 25]
    assert parse_value("4, 01,None,1.0", "class_order") == [4, "01", "None", "1.0"]


def test_options_override_a_sweep_file(capsys, tmp_path):
    (tmp_path / "sweep.toml").write_text("""
        strategies = ["ergnn"]
        seeds = [4]
        epochs = 100
        jobs = 1
        [settings]
        lr = 0.1
        [grid]
        hidden = [16, 32]
        ergnn.radius = ["none", 0.5]
    """)
    code, *_ = command(capsys, "sweep", tmp_path / "sweep.toml", *TINY_OPTIONS, "--out", tmp_path)
    assert code == 0
    (entry,) = load_result(tmp_path)["results"]
    assert [c["values"] for c in entry["candidates"]] == [{"radius": None}, {"radius": 0.5}]
    assert [entry["training"][name] for name in ("epochs", "hidden", "lr")] == [3, 8, 0.1]
    assert [run["seed"] for run in entry["runs"]] == [4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("strategy = 'bare'", "did you mean 'strategies'"),
        ("seeds = 'five'", "seeds must be"),
        ("data = [1]", "data must be"),
        ("\nseeds = = 1", "line 2"),
    ],
)
def test_a_wrong_sweep_file_is_named(capsys, tmp_path, text, message):
    (tmp_path / "sweep.toml").write_text(text)
    code, _, said = command(capsys, "sweep", tmp_path / "sweep.toml")
    assert code == 2 and "sweep.toml" in said and message in said
