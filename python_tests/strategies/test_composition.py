"""Strategies compose: nothing that one of them declares is silently left out."""

import copy
from dataclasses import dataclass

import pytest
import torch
from streams import batches, trained

from cgl_ext import InputError, Strategy
from cgl_ext.ops.first_layer import SparseInputs
from cgl_ext.strategies import EWC, SSRM

both_forms = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])


def scores(strategy, sparse=True, **settings):
    return trained(strategy, batches(sparse=sparse), dtype="float64", **settings).scores()


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=1e-9)


class OwnLoss(Strategy):
    def loss(self, step, task_loss):
        return 1 * task_loss


class OwnGradients(Strategy):
    def adjust_gradients(self, step, gradients):
        assert gradients.keys() == step.weights.keys()


class OwnUpdate(Strategy):
    def update(self, step):
        step.descend(step.gradients(loss := step.loss()))
        return loss


class OwnUpdateOfTheTaskLoss(Strategy):
    def update(self, step):
        step.descend(step.gradients(step.cross_entropy()))
        return step.loss()


class OwnUpdateThatOnlyLogsTheLoss(Strategy):
    def update(self, step):
        logged = step.loss()
        step.descend(step.gradients(step.cross_entropy()))
        return logged


@both_forms
@pytest.mark.parametrize(
    "kind", [OwnLoss, OwnGradients, OwnUpdate, OwnUpdateOfTheTaskLoss, OwnUpdateThatOnlyLogsTheLoss]
)
def test_ssrm_reaches_a_strategy_whichever_hook_it_overrides(kind, sparse):
    expected = scores(SSRM(Strategy(), task_weight=1), sparse)
    assert (expected - scores(Strategy(), sparse)).abs().max() > 1e-3
    assert_same(scores(SSRM(kind(), task_weight=1), sparse), expected)


def test_ssrm_refuses_a_strategy_that_it_cannot_reach():
    class ByHand(Strategy):
        def update(self, step):
            for name, gradient in step.gradients(loss := step.cross_entropy()).items():
                step.weights[name].data -= 0.1 * gradient
            return loss

    class Stepless(Strategy):
        takes_steps = False

    with pytest.raises(InputError, match="never used the loss term 'ssrm'"):
        scores(SSRM(ByHand()))
    with pytest.raises(InputError, match="Stepless takes none"):
        SSRM(Stepless())


def test_ssrm_says_when_neither_term_can_act():
    stream = [
        (x, edges[:, edges.amin(0) >= 40 * t], y) for t, (x, edges, y) in enumerate(batches())
    ]
    learner = trained("bare+ssrm", stream)
    assert "SSRM adds nothing" in learner.notes[0]
    assert torch.equal(learner.scores(), trained("bare", stream).scores())
    assert trained("bare+ssrm", stream, scenario="task").notes == []


@dataclass
class Pulled(EWC):
    """EWC with a second penalty: declared, or written out in the loss."""

    declared: bool = True

    def before_task(self, model, task):
        super().before_task(model, task)
        self.name, weight = next(iter(model.weights().items()))
        if self.declared:
            pull = [{self.name: torch.full_like(weight, value)} for value in (0.01, 0.3)]
            task.penalize(*pull)

    def loss(self, step, task_loss):
        if self.declared:
            return task_loss
        return task_loss + 0.01 * (step.weights[self.name] - 0.3).square().sum()


@both_forms
def test_two_penalties_add(sparse):
    assert_same(scores(Pulled(), sparse), scores(Pulled(declared=False), sparse))


def test_a_penalty_must_fit_the_weights():
    class Misspelt(Strategy):
        def before_task(self, model, task):
            task.penalize({"layers.0.wieght": torch.ones(1)}, {})

    with pytest.raises(InputError, match=r"did you mean 'layers\.0\.weight'"):
        scores(Misspelt())


@dataclass
class Tempered(Strategy):
    declared: bool = True

    def before_task(self, model, task):
        value = self.state.setdefault("scale", torch.ones(1, dtype=task.store.dtype))
        self.scale = task.train("scale", value) if self.declared else value.requires_grad_()

    def loss(self, step, task_loss):
        return task_loss + (self.scale - 2).square().sum()


@both_forms
def test_a_tensor_of_the_strategy_is_trained_or_refused(sparse, tmp_path):
    first, *others = batches(sparse=sparse)
    learner = trained(Tempered(), [first])
    learner.save(tmp_path)
    learner = type(learner).load(tmp_path, strategy=Tempered())
    for batch in others:
        learner.learn(*batch)
    assert learner.strategy.state["scale"].item() == pytest.approx(1 + 9 * 0.005, abs=1e-3)
    with pytest.raises(InputError, match=r"Tempered\.s.*which nothing trains"):
        scores(Tempered(declared=False), sparse)


def test_a_teacher_that_takes_no_gradient_is_not_refused():
    class Taught(Strategy):
        def before_task(self, model, task):
            self.teacher = copy.deepcopy(model)

        def loss(self, step, task_loss):
            return task_loss + 0 * sum(w.detach().sum() for w in self.teacher.parameters())

    assert_same(scores(Taught()), scores(Strategy()))


@pytest.fixture
def fused_steps(monkeypatch):
    """A list that gains an item at each step of the fused kernel."""
    steps, step = [], SparseInputs.step
    monkeypatch.setattr(SparseInputs, "step", lambda *given: steps.append(1) or step(*given))
    return steps


@pytest.mark.parametrize("strategy", [OwnLoss(), "lwf", "gem+ssrm", "twp", "ergnn", "tem", "mas"])
def test_a_strategy_gets_the_fused_step_without_asking(strategy, fused_steps):
    scores(strategy)
    assert len(fused_steps) == 9


@dataclass
class Meddler(Strategy):
    """From a task's third step on, it does something with the model's first weight."""

    how: str

    def before_task(self, model, task):
        self.model, self.steps = model, 0
        self.alias = model.state_dict() if self.how == "alias" else None

    def loss(self, step, task_loss):
        self.steps += 1
        if self.steps < 3:
            return task_loss
        weight = next(self.model.parameters())
        match self.how:
            case "differentiate":
                return task_loss + weight.abs().mean()
            case "gradient":
                slopes = step.gradients(task_loss, create_graph=True)
                return task_loss + sum(g.square().sum() for g in slopes.values())
            case "read":
                return task_loss * float(weight.detach().abs().sum())
            case "alias":
                return task_loss * float(self.alias["layers.0.weight"].abs().sum())
            case "copy":
                return task_loss * float(copy.deepcopy(weight).detach().abs().sum())
            case "penalize":
                ones = {"layers.0.weight": torch.ones(300, 16)}
                step.task.penalize(ones, ones)
        return task_loss


@pytest.mark.parametrize("how", ["differentiate", "gradient", "read", "alias", "copy", "penalize"])
def test_a_hook_that_uses_a_weight_sees_it_up_to_date(how, fused_steps):
    class Explicit(Meddler, OwnGradients):
        pass

    assert_same(scores(Meddler(how), epochs=5), scores(Explicit(how), epochs=5))
    assert len(fused_steps) == (0 if how == "alias" else 6)


def test_a_callback_may_change_the_weights_between_fused_steps(fused_steps):
    def run(strategy):
        learner = trained(strategy, [batches(1, sparse=True)[0][:2]], dtype="float64", epochs=6)

        def shrink(done, _):
            if done % 2 == 0:
                next(learner.model.parameters()).data *= 0.5

        learner.learn(labels=(range(40), torch.arange(40) % 2), progress=shrink)
        assert {type(weight) for weight in learner.model.parameters()} == {torch.nn.Parameter}
        return learner.scores()

    assert_same(run(Strategy()), run(OwnGradients()))
    assert len(fused_steps) == 6
