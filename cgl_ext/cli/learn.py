"""The commands that change a state: `cgl learn`, `update`, `remove` and `refit`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cgl_ext.cli import states
from cgl_ext.cli.options import FILES, Device, Epochs, option, taking
from cgl_ext.cli.state_info import batch_line, counted, schema_lines
from cgl_ext.cli.states import Backbone, OwnStrategy, Settings, State, files

if TYPE_CHECKING:
    from cgl_ext.learner import Learner

Paths = list[Path] | None
Features = Annotated[
    Paths, files("--features", "Features apart from the nodes: .npy, .npz, .json or a table.")
]


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


_DROP = _flag("--drop-new-features", "Leave out features that the first batch lacked.")
_OF_FEATURES = {"drop_new_features": Annotated[bool | None, _DROP]}
_OF_IDS = ("id", "source", "target", "skip_unknown_edges", "sheet", "encoding")


@taking(_OF_FEATURES, FILES)
def learn(
    state: State,
    nodes: Annotated[Paths, files("--nodes", "New nodes: id, label, features.")] = None,
    edges: Annotated[Paths, files("--edges", "New edges: source, target.")] = None,
    features: Features = None,
    labels: Annotated[Paths, files("--labels", "Labels of known nodes: id, label.")] = None,
    graph: Annotated[
        Paths, option("--graph", "FILE", "Nodes and edges as GraphML, GML, GEXF, .mtx or .npz.")
    ] = None,
    dry_run: Annotated[
        bool, _flag("--dry-run", "Read and check the batch, and change nothing.")
    ] = False,
    strategy: Annotated[
        str | None,
        option("--strategy", "NAME", "By default stacked; the others are those of cgl run."),
    ] = None,
    backbone: Backbone = None,
    epochs: Epochs = None,
    settings: Settings = None,
    seed: Annotated[int | None, option("--seed", "N", "By default 0.")] = None,
    directed: Annotated[
        bool, _flag("--directed", "Only an edge's target sees its source.")
    ] = False,
    device: Device = None,
    **columns: Any,
) -> None:
    """Learn a batch of your own graph, and keep the model in a folder.

    The first batch fixes the columns, the strategy and its settings. What the options say about
    columns and labels is remembered.
    """
    from cgl_ext.tabular.changes import Addition

    options = states.file_options(columns)
    typed = {"backbone": backbone, "epochs": epochs, "seed": seed, "directed": directed or None}
    sources = {"nodes": nodes, "edges": edges, "features": features, "labels": labels}
    choices, whole = states.choices(settings, **typed), states.one(graph, "--graph")
    with _learner(state, device, strategy, choices, dry_run) as learner:
        earlier = learner.held.names.schema
        addition = Addition.read(learner, options, **sources, graph=whole)
        if dry_run:
            notes, new_labels = addition.batch.notes, addition.new_labels()
        else:
            with states.progress_bar() as progress:
                notes = addition.learn(learner, progress) + learner.notes

    states.tell(notes)
    if dry_run or addition.held.names.schema != earlier:
        typer.echo("\n".join(["Columns:", *schema_lines(addition.batch.schema)]))
    if dry_run:
        added = {"nodes": len(addition.batch.ids), "labels": new_labels}
        line = batch_line(added | {"edges": addition.batch.edge_index.shape[1]})
        typer.echo(f"The batch lists {line}. Nothing was changed.")
    else:
        typer.echo(f"Batch {len(learner.batches)}: {batch_line(learner.batches[-1])}.")
        states.tell_size(state, learner)


@taking(_OF_FEATURES, FILES)
def update(
    state: State,
    nodes: Annotated[Paths, files("--nodes", "Known nodes: id, and the columns to change.")] = None,
    labels: Annotated[Paths, files("--labels", "id, label. An empty label is withdrawn.")] = None,
    features: Features = None,
    strategy: OwnStrategy = None,
    device: Device = None,
    **columns: Any,
) -> None:
    """Correct the features or labels of known nodes.

    Only the columns that a file has change.
    """
    from cgl_ext.tabular import update_files

    options = states.file_options(columns)
    with states.changing(state, device, strategy) as learner:
        notes = update_files(
            learner, nodes=nodes, labels=labels, features=features, options=options
        )
    states.tell(notes)
    typer.echo("Updated.")
    states.tell_size(state, learner)


@taking({name: FILES[name] for name in _OF_IDS})
def remove(
    state: State,
    nodes: Annotated[Paths, files("--nodes", "The ids of the nodes to forget.")] = None,
    edges: Annotated[Paths, files("--edges", "The edges to forget: source, target.")] = None,
    strategy: OwnStrategy = None,
    device: Device = None,
    **columns: Any,
) -> None:
    """Forget nodes and edges, so that the state is as if it never had them."""
    from cgl_ext.tabular import remove_files

    options = states.file_options(columns)
    with states.changing(state, device, strategy) as learner:
        before = learner.held
        notes = remove_files(learner, nodes=nodes, edges=edges, options=options)
    states.tell(notes)
    gone = len(learner.held.removed) - len(before.removed)
    cut = (before.graph.num_edges - learner.graph.num_edges) // (2 - learner.graph.directed)
    typer.echo(f"Removed {counted(gone, 'node')} and {counted(cut, 'edge')}.")
    states.tell_size(state, learner)


def refit(
    state: State,
    strategy: Annotated[
        str | None, option("--strategy", "NAME", "By default the state's own.")
    ] = None,
    backbone: Backbone = None,
    epochs: Epochs = None,
    settings: Settings = None,
    made_with: Annotated[
        str | None, option("--made-with", "module:Class", "If the state has your own strategy.")
    ] = None,
    device: Device = None,
) -> None:
    """Learn anew from all that a state holds, with the same strategy or another."""
    from cgl_ext.learner.recipe import arguments_from, name_of
    from cgl_ext.strategies import make_strategy

    choices = states.choices(settings, backbone=backbone, epochs=epochs)
    with states.changing(state, device, made_with) as learner, states.progress_bar() as progress:
        saved = learner.recipe
        name = strategy or made_with or saved.strategy
        kept = saved.settings if name_of(make_strategy(name)) == saved.strategy else {}
        learner.refit(**arguments_from(name, kept | choices), progress=progress)
    states.tell(learner.notes)
    typer.echo(f"Refitted with {learner.recipe.strategy}.")
    states.tell_size(state, learner)


@contextmanager
def _learner(
    state: Path, device: str | None, strategy: str | None, choices: dict[str, Any], dry_run: bool
) -> Iterator[Learner]:
    """The state's learner, or a new one. It is saved if all goes well, unless `dry_run`."""
    from cgl_ext.learner import Learner, recipe
    from cgl_ext.state.folder import Folder

    if Folder(state).manifest() is None:
        # A new state is locked only as it is saved, so that a refused first batch leaves no folder.
        arguments = recipe.arguments_from(strategy or recipe.DEFAULT_STRATEGY, choices)
        yield (learner := Learner(**arguments, device=device or "auto"))
        if not dry_run:
            learner.save(state)
    elif dry_run:
        learner = states.opened(state, device, strategy)
        recipe.require_choices(learner.recipe, choices)
        yield learner
    else:
        with states.changing(state, device, strategy) as learner:
            recipe.require_choices(learner.recipe, choices)
            yield learner
