"""`python step_launches.py STRATEGY...` lists the launches of a captured step on the stand-in."""

import sys
from collections import Counter

from stand_in import stand_in
from streams import batches, quick_settings, trained

from cgl_ext.strategies import make_strategy


def step_launches(machine, strategy, sparse):
    """Those of the third task, when all that a strategy remembers takes part."""
    if strategy.endswith("+ssrm"):  # By default one of its two terms would be left out here.
        strategy = make_strategy(strategy, task_weight=0.1, **quick_settings(strategy))
    learner = trained(strategy, batches(3, sparse=sparse), device="cuda", capture=True, epochs=4)
    assert len(machine.graphs) == 3, learner.notes  # A step that waits is not captured.
    return machine.graphs[-1].launches


if __name__ == "__main__":
    for strategy in sys.argv[1:]:
        for sparse in (False, True):
            with stand_in() as machine:
                found = step_launches(machine, strategy, sparse)
            counts = ", ".join(f"{name} {count}" for name, count in Counter(found).items())
            print(f"{strategy}, {'sparse' if sparse else 'dense'}: {len(found)} ({counts})")
