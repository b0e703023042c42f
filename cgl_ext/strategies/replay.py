"""What replay strategies remember."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cgl_ext._errors import require
from cgl_ext.features import SparseRows
from cgl_ext.nn.plan import Targets
from cgl_ext.strategies.examples import Examples
from cgl_ext.strategies.task import Edges, Task

type Rows = Tensor | SparseRows
_SPARSE = ("offsets", "columns", "values", "width")


class ReplayBuffer:
    """Examples that outlast their task. It is a view of a strategy's state, so it is saved too.

    Examples may come with rows to be replayed in place of their features: dense ones, or sparse
    coefficients that mix nodes' features. Either all examples have a row, or none has.
    Or else they may come with subgraphs to be replayed on, in the form that `Task.batch` takes.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state

    def __len__(self) -> int:
        return self._state["memory"].shape[1] if "memory" in self._state else 0

    @property
    def examples(self) -> Examples | None:
        return Examples(*self._state["memory"]) if self else None

    @property
    def rows(self) -> list[Rows]:
        """The examples' rows, in their order: the dense ones, and then the mixtures."""
        dense, mixtures = self._state.get("rows"), self._state.get("mixtures")
        both = dense, mixtures and SparseRows(**mixtures)
        return [rows for rows in both if rows is not None and len(rows)]

    @property
    def subgraphs(self) -> Tensor | None:
        """`[3, E]`: the example, the source and the target of each stored edge."""
        return self._state.get("subgraphs")

    @property
    def real_nodes(self) -> Tensor:
        """The distinct nodes whose features have to be kept beside the state: the examples without
        a dense row, and the other nodes of their subgraphs."""
        if not self:
            return torch.empty(0, dtype=torch.int64)
        nodes = self._state["memory"][0, len(self._state.get("rows", ())) :]
        edges = self.subgraphs
        return nodes if edges is None else torch.cat([nodes, edges.flatten()]).unique()

    def add(
        self, examples: Examples, rows: Rows | None = None, *, subgraphs: Tensor | None = None
    ) -> None:
        """Keep more examples. Dense rows cannot follow mixtures."""
        if not len(examples):
            return
        with_rows = sum(map(len, self.rows)) + (0 if rows is None else len(rows))
        require(
            with_rows in (0, len(self) + len(examples)),
            "a buffer needs one row for each of its examples, or no rows",
        )
        if subgraphs is not None:
            require(not with_rows, "a buffer holds rows or subgraphs, not both")
            earlier = self._state.get("subgraphs", subgraphs[:, :0])
            self._state["subgraphs"] = torch.cat([earlier, subgraphs], dim=1)
        if isinstance(rows, SparseRows):
            old = [part for part in self.rows if isinstance(part, SparseRows)]
            self._store_mixtures(SparseRows.concatenate([*old, rows]))
        elif rows is not None:
            assert "mixtures" not in self._state
            self._state["rows"] = torch.cat([self._state.get("rows", rows[:0]), rows.detach()])
        memory = self.examples
        self._state["memory"] = (examples if memory is None else memory + examples).packed()

    def keep(self, kept: Tensor) -> None:
        """Forget the examples at which the mask `kept` is false."""
        parts = self.rows
        masks = kept.split([len(rows) for rows in parts]) if parts else ()
        for rows, mask in zip(parts, masks, strict=True):
            if isinstance(rows, SparseRows):
                self._store_mixtures(rows[mask.nonzero()[:, 0]])
            else:
                self._state["rows"] = rows[mask]
        self._state["memory"] = self._state["memory"][:, kept]
        if (edges := self.subgraphs) is not None:
            self._state["subgraphs"] = edges[:, torch.isin(edges[0], self._state["memory"][0])]

    def compete(self, examples: Examples, choose: Callable[[Examples], Examples]) -> Examples:
        """Let `choose` pick among `examples` and the stored ones of their classes, so that a budget
        holds for a class however often it comes. The stored ones that lose are forgotten, and the
        winners among `examples` are returned for the caller to `add`."""
        memory = self.examples
        if memory is None or not (rivals := torch.isin(memory.labels, examples.labels)).any():
            return choose(examples)
        chosen = choose(memory[rivals] + examples)
        self.keep(~rivals | torch.isin(memory.nodes, chosen.nodes))
        return chosen[~torch.isin(chosen.nodes, memory.nodes)]

    def replay(self, task: Task, edges: Edges = "none") -> list[Targets]:
        """Declare the examples as batches of `task`: one, or one for each kind of row. Stored
        subgraphs take the place of `edges`."""
        memory, batches, start = self.examples, [], 0
        if memory is None:
            return []
        if self.subgraphs is not None:
            edges = self.subgraphs
        for rows in self.rows:
            batches.append(
                task.batch(memory[start : start + len(rows)], edges=edges, features=rows)
            )
            start += len(rows)
        return batches or [task.batch(memory, edges=edges)]

    def _store_mixtures(self, rows: SparseRows) -> None:
        self._state["mixtures"] = {name: getattr(rows, name) for name in _SPARSE}
