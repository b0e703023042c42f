import dataclasses

import pytest
import torch
from experiment_helpers import DATA, TINY, UNLUCKY, Mixer, Unlucky, lay, measured

import cgl_ext as cgl
from cgl_ext.data import Protocol, cut_tasks
from cgl_ext.experiment import PRESETS, RunsFailedError, load_result


def accuracy_by_hand(learner, split, classes, balanced):
    right = (learner.predict(split.nodes, classes=classes).cpu() == split.labels).double()
    parts = [right[split.labels == label] for label in split.labels.unique()]
    return 100 * float(torch.stack([p.mean() for p in parts]).mean() if balanced else right.mean())


@pytest.mark.parametrize(
    ("scenario", "edges", "accuracy"),
    [
        ("class", "evolving", "balanced"),
        ("task", "evolving", "balanced"),
        ("task", "isolated", "plain"),
        ("class", "full", "plain"),
        ("time", "evolving", "balanced"),
        ("time", "isolated", "plain"),
        ("given", "full", "balanced"),
    ],
)
def test_a_run_measures_what_a_learner_predicts(scenario, edges, accuracy):
    protocol = {"scenario": scenario, "edges": edges}
    data = dataclasses.replace(DATA, task=DATA.time % 3)
    result = cgl.run(data, "ergnn", seeds=[7], accuracy=accuracy, **protocol, **TINY)
    (run,) = result["results"][0]["runs"]

    learner = cgl.Learner("ergnn", seed=7, scenario=scenario.replace("given", "time"), **TINY)
    stream = list(cut_tasks(data, Protocol(**protocol), 7))

    def by_hand(task, part):
        classes = task.classes if scenario == "task" else None
        return accuracy_by_hand(learner, getattr(task, part), classes, accuracy == "balanced")

    for i, arrival in enumerate(stream):
        learner.learn(arrival.x, arrival.edge_index, ids="global")
        if i:
            shift = run["shift"][i - 1]
            assert shift["accuracy"] == pytest.approx(by_hand(stream[0], "test"))
            assert shift["drop"] == pytest.approx(run["matrix"][i - 1][0] - shift["accuracy"])
            assert (shift["mmd"] > 0) == (edges == "evolving")
            new_classes = scenario in ("class", "task")
            forward = 0 if new_classes else by_hand(arrival, "test") - 100 / 6
            assert run["forward"][i - 1] == pytest.approx(forward)
        learner.learn(labels=arrival.train)
        for name, part in (("matrix", "test"), ("val_matrix", "val")):
            assert run[name][i] == pytest.approx([by_hand(task, part) for task in stream[: i + 1]])
    assert run["stored_bytes"] == learner.stored_bytes > 0
    assert run["replay_bytes"] == learner.replay_bytes
    assert run["fwt"] == pytest.approx(sum(run["forward"]) / (len(stream) - 1))
    assert ("FWT" in str(result)) == (not new_classes)
    edges = sum(arrival.edge_index.shape[1] for arrival in stream)
    assert run["stream"] == {"nodes": 240, "edges": edges, "classes": 6}
    if scenario != "task":
        nodes, labels = map(torch.cat, zip(*(arrival.test for arrival in stream), strict=True))
        right = 100.0 * (learner.predict(nodes) == labels)
        by_class = {str(y): float(right[labels == y].mean()) for y in range(6)}
        assert run["class_accuracy"][-1] == pytest.approx(by_class)


def test_a_given_split_without_validation_nodes_runs_but_chooses_nothing():
    data = dataclasses.replace(DATA, split=(DATA.time < 7, None, DATA.time >= 7))
    result = cgl.run(data, "bare", **TINY)
    assert "given split" in str(result) and "val_ap" not in result["results"][0]
    with pytest.raises(cgl.InputError, match="no validation node"):
        cgl.sweep(data, "bare", grid={"lr": [0.1, 0.2]}, **TINY)


@pytest.mark.parametrize(("scenario", "edges"), [("time", "evolving"), ("task", "isolated")])
def test_a_run_on_a_gpu_scores_like_one_on_the_cpu(gpu, scenario, edges):
    settings = {**TINY, "scenario": scenario, "edges": edges, "accuracy": "auc"}
    (here,) = cgl.run(DATA, "bare", **settings | {"device": str(gpu)})["results"]
    assert here["runs"][0]["device"] != "cpu"
    assert here["ap"] == pytest.approx(cgl.run(DATA, "bare", **settings)["results"][0]["ap"], abs=1)


def test_auc_needs_two_classes_a_task():
    with pytest.raises(cgl.InputError, match=r"task 1 .* has no AUC"):
        cgl.run(DATA, "bare", accuracy="auc", classes_per_task=1)


def test_callbacks_hear_of_each_epoch_and_task():
    events = []
    result = cgl.sweep(
        DATA, "bare", grid={"lr": [0.1, 0.2]}, seeds=1, callbacks=[events.append], **TINY
    )
    one_task = [("epoch", 1), ("epoch", 2), ("epoch", 3), ("task", 3)]
    assert [(event.kind, event.epoch) for event in events] == one_task * 6
    assert [event.task for event in events[3::4]] == [0, 1, 2] * 2
    (last,) = (e for e in events[11::12] if e.values == result["results"][0]["chosen"])
    assert last.matrix == result["results"][0]["runs"][0]["matrix"]
    assert last.learner.num_tasks == 3


def test_patience_reads_the_present_tasks_validation_nodes():
    settings = {**TINY, "epochs": 60, "lr": 0.1, "dropout": 0.2, "patience": 1}
    events = []
    cgl.run(DATA, "bare", callbacks=[events.append], **settings)
    learner = cgl.Learner("bare", **settings)
    for arrival in cut_tasks(DATA):
        batch = arrival.x, arrival.edge_index
        learner.learn(*batch, labels=arrival.train, validation=arrival.val, ids="global")
    assert torch.equal(events[-1].learner.scores(), learner.scores())
    assert min(event.epoch for event in events if event.kind == "task") < 60


def test_a_backbone_is_built_anew_from_each_seed():
    settings = {"epochs": 3, "device": "cpu"}
    state = torch.get_rng_state()
    result = cgl.run(DATA, "ergnn", seeds=[4], backbone=Mixer, **settings)
    assert torch.equal(state, torch.get_rng_state())
    assert result["results"][0]["training"]["backbone"] == "experiment_helpers:Mixer"
    torch.manual_seed(99)
    events = []
    again = cgl.run(
        DATA, "ergnn", seeds=[4], backbone=lambda: Mixer(8), callbacks=[events.append], **settings
    )
    assert measured(again) == measured(result)
    assert isinstance(events[-1].learner.model.module, Mixer)


def test_a_shared_setting_reaches_the_strategies_that_have_it():
    result = cgl.run(DATA, "bare,analytic", width=16, **TINY)
    assert [entry["training"].get("epochs") for entry in result["results"]] == [3, None]
    alone = cgl.run(DATA, "analytic", width=16, epochs=3)
    assert alone["notes"] == ["epochs makes no difference to analytic"]


def test_result_file(tmp_path):
    result = cgl.run(DATA, "bare, joint", seeds=2, out=tmp_path, threads=1, **TINY)
    assert load_result(tmp_path) == result
    assert result["format"] == 1
    assert [entry["strategy"] for entry in result["results"]] == ["bare", "joint"]
    entry = result["results"][0]
    first, second = entry["runs"]
    assert (first["seed"], first["device"], first["threads"]) == (0, "cpu", 1)
    assert first["isa"] == result["environment"]["isa"]
    assert first["matrix"] != second["matrix"]
    assert entry["ap"] == pytest.approx(sum(first["matrix"][-1] + second["matrix"][-1]) / 6)
    assert f"{entry['ap']:.1f} ± {entry['ap_std']:.1f}" in str(result)


def test_the_narrowest_key_wins():
    settings = {"ergnn+ssrm.budget": 3, "ergnn.budget": 2, "ssrm.task_weight": 1, "tem.lr": 0.1}
    names = ["bare", "tem", "ER-GNN", "ergnn+SSRM"]
    entries = cgl.run(DATA, names, settings=settings, budget=1e1, backbone="sage", **TINY)[
        "results"
    ]
    assert [entry["training"].get("backbone") for entry in entries] == [
        "sage",
        None,
        "sage",
        "sage",
    ]
    assert [entry["settings"].get("budget") for entry in entries] == [None, 10, 2, 3]
    assert [entry["training"]["lr"] for entry in entries] == [0.005, 0.1, 0.005, 0.005]
    assert entries[3]["settings"]["task_weight"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budgett": 5}, "did you mean 'budget'"),
        ({"strength": 5}, "unknown setting 'strength'"),
        ({"settings": {"ergn.budget": 5}}, "did you mean 'ergnn'"),
        ({"settings": {"bare.budget": 5}}, "unknown setting of bare 'budget'"),
        ({"settings": {"bare.edges": "full"}}, "share the protocol"),
        ({"budget": "many"}, "budget must be"),
        ({"budget": [1, 2]}, "budget takes one value"),
        ({"lr": float("nan")}, "lr must be"),
        ({"sampler": "rondom"}, "did you mean 'random'"),
        ({"scenario": "tasks"}, "did you mean 'task'"),
        ({"accuracy": "plane"}, "did you mean 'plain'"),
        ({"backbone": "sag"}, "did you mean 'sage'"),
        ({"backbone": Mixer(8)}, "give a function that returns"),
        ({"backbone": lambda: 3}, "must return a torch.nn.Module"),
        ({"backbone": "absent:net"}, "cannot import the backbone"),
        ({"callbacks": [3]}, "a callback must be a function"),
        ({"preset": "ssrm-papr"}, "did you mean 'ssrm-paper'"),
        ({"strategies": "bare,ergn"}, "did you mean 'ergnn'"),
        ({"strategies": []}, "no strategy"),
        ({"seeds": 0}, "seeds must be"),
        ({"jobs": 0}, "jobs must be"),
    ],
)
def test_mistakes_are_refused_before_the_data_is_read(tmp_path, arguments, message):
    arguments = {"strategies": ["bare", "ergnn"], **arguments}
    with pytest.raises(cgl.InputError, match=message):
        cgl.run(tmp_path / "absent", out=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_follow_cglb_and_yield_to_the_user(preset):
    data = dataclasses.replace(DATA, name="citeseer", y=DATA.y.clamp(max=4))
    result = cgl.run(data, preset=preset, radius=2, **TINY)
    entries = {entry["strategy"]: entry for entry in result["results"]}
    assert tuple(entries) == PRESETS[preset].strategies
    ergnn = entries["ergnn"]
    assert (ergnn["training"]["norm"], ergnn["protocol"]["normalize_features"]) == ("sum", True)
    assert (ergnn["settings"]["variant"], ergnn["settings"]["radius"]) == ("cglb", 2)
    assert ergnn["candidates"] == []
    assert len(ergnn["runs"][0]["matrix"]) == 2
    assert any("class 4" in note for note in result["notes"])


def test_a_strategy_may_be_a_class(tmp_path):
    ours = cgl.run(DATA, Unlucky, log=str(tmp_path), **TINY)
    assert ours["results"][0]["strategy"] == UNLUCKY
    assert measured(ours) == measured(cgl.run(DATA, "ergnn", **TINY))


def test_a_failed_seed_leaves_no_row_and_keeps_the_others(tmp_path, capsys):
    lay(tmp_path, "raise-4")
    with pytest.raises(RunsFailedError, match="seed 1: ValueError: as planned") as raised:
        cgl.run(DATA, [UNLUCKY, "bare"], seeds=2, log=str(tmp_path), **TINY)
    assert [entry["strategy"] for entry in raised.value.result["results"]] == ["bare"]
    assert "in before_task" in capsys.readouterr().err
    assert "in before_task" in raised.value.__notes__[0]


def test_a_diverging_loss_gives_no_figures():
    with pytest.raises(RunsFailedError, match="task 1") as raised:
        cgl.run(DATA, "bare", lr=1e30, **TINY)
    assert raised.value.result["results"] == []
