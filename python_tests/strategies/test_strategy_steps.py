"""Each gradient strategy takes the steps of its formula, whatever the loop saves on the way."""

import pytest
import torch
from plain_runs import SETTINGS, Comparison, Setting, small_stream

SSRM = {"shift_weight": 2.0, "task_weight": 1.0}
TWP = {"lambda_l": 300.0, "lambda_t": 1000.0, "beta": 0.05}
CASES = {
    "bare": ("bare", {}),
    "joint": ("joint", {}),
    "ewc": ("ewc", {"strength": 300.0}),
    "mas": ("mas", {"strength": 300.0}),
    "lwf": ("lwf", {"weight": 3.0, "temperature": 1.5}),
    "twp": ("twp", TWP),
    "gem": ("gem", {"margin": 0.3, "memories": 6}),
    "ergnn": ("ergnn", {"budget": 3}),
    "ergnn-cglb": ("ergnn", {"budget": 3, "variant": "cglb"}),
    "tem": ("tem", {"budget": 3}),
    "ssm": ("ssm", {"budget": 3, "neighbours": (2, 2)}),
    "cat": ("cat", {"budget": 3, "encoders": 2}),
    "puma": ("puma", {"budget": 3, "encoders": 2}),
    "delome": ("delome", {"budget": 3, "encoders": 2, "tau": 0.7}),
    **{
        f"metaclgraph-{update}-{order}": (
            "metaclgraph",
            {"budget": 5, "update": update, "second_order": order == "second"},
        )
        for update in ("adam", "paper")
        for order in ("first", "second")
    },
}
CASES |= {
    f"{case}+ssrm": (f"{name}+ssrm", settings | SSRM)
    for case, (name, settings) in CASES.items()
    if name != "tem"
}


def each(*cases):
    return pytest.mark.parametrize(("name", "settings"), [CASES[c] for c in cases], ids=cases)


def settings_for(place, case):
    """All settings for a strategy; under SSRM two of them, one of each scenario, in rotation."""
    return SETTINGS[2 * place % len(SETTINGS) :][:2] if "ssrm" in case else SETTINGS


@pytest.mark.parametrize(
    ("case", "setting"),
    [(case, setting) for at, case in enumerate(CASES) for setting in settings_for(at, case)],
    ids=str,
)
def test_steps_follow_the_formula(case, setting, real_device):
    name, settings = CASES[case]
    if "twp" in name and setting.scenario == "task" and not setting.returning:
        # With only new classes the output bias's gradient starts at zero, the kink of the L1 norm,
        # where rounding picks the sign.
        settings = settings | {"beta": 0.0}
    Comparison(name, setting, settings, device=real_device).assert_agrees()


@pytest.mark.parametrize(
    "setting", [s for s in SETTINGS if s.sparse and s.scenario == "class"], ids=str
)
@each("bare", "ewc", "lwf", "twp", "gem", "ergnn+ssrm", "tem")
def test_steps_that_were_put_off_give_the_same_weights(name, settings, setting, device):
    Comparison(name, setting, settings, device=device, unwatched=True).assert_agrees()


@pytest.mark.parametrize("scenario", ["class", "task"])
@each("ewc", "mas", "lwf", "twp", "gem", "ergnn+ssrm", "delome")
def test_every_term_shows_in_the_comparison(name, settings, scenario):
    comparison = Comparison(name, Setting(scenario, returning=True), settings)
    comparison.assert_agrees()
    for key, value in settings.items():
        if isinstance(value, float):
            comparison.assert_depends_on(**{key: 1.1 * value})


@pytest.mark.parametrize(
    ("case", "change"),
    [
        ("ergnn", {"variant": "cglb"}),
        ("metaclgraph-adam-first", {"second_order": True}),
        ("metaclgraph-paper-first", {"second_order": True}),
    ],
)
def test_variants_differ_in_the_comparison(case, change):
    name, settings = CASES[case]
    Comparison(name, Setting(), settings).assert_depends_on(**change)


def test_gem_both_projects_and_leaves_gradients_alone():
    comparison = Comparison("gem", Setting("task", returning=True), {"margin": 0.0, "memories": 6})
    comparison.assert_agrees()
    assert 0 < comparison.plain.projections < 3 * comparison.learner.training.epochs


def test_metaclgraph_with_the_printed_steps():
    printed = {"update": "paper", "paper_rate": 0.005, "paper_rate_lr": 0.005, "paper_clip": None}
    Comparison("metaclgraph", Setting(), printed).assert_agrees()


def test_metaclgraph_without_a_buffer():
    Comparison("metaclgraph", Setting(), {"budget": 0}).assert_agrees()


def test_ssrm_compares_at_most_a_thousand_new_nodes():
    stream = small_stream(Setting(), sizes=(30, 1530))
    comparison = Comparison("bare+ssrm", Setting(), SSRM, stream)
    comparison.assert_agrees()
    probed = comparison.draws.probed
    assert len(probed) == len(probed.unique()) == 1000 < len(stream[1].train[0])


@each("joint", "gem+ssrm", "ergnn", "metaclgraph-adam-first")
def test_labels_that_arrive_later_for_old_nodes(name, settings):
    stream = small_stream(Setting(returning=True))
    (nodes, labels), (later_nodes, later_labels) = stream[0].train, stream[2].train
    stream[0].train = nodes[6:], labels[6:]
    stream[2].train = torch.cat([nodes[:6], later_nodes]), torch.cat([labels[:6], later_labels])
    Comparison(name, Setting(), settings, stream).assert_agrees()
