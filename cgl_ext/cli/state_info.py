"""What `cgl info STATE` shows."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cgl_ext.data.batch import Schema


def counted(number: int, one: str, many: str | None = None) -> str:
    """As in "1 node" and "1,200 nodes"."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def batch_line(batch: Mapping[str, Any]) -> str:
    """What a batch added."""
    return ", ".join(counted(batch[f"{kind}s"], kind) for kind in ("node", "edge", "label"))


def schema_lines(schema: Schema | None) -> list[str]:
    """Each column's name and kind, indented."""
    lines = schema.lines() if schema is not None and schema.named else []
    if schema is not None and not schema.named and schema.columns:
        lines = [f"{counted(schema.numeric_width, 'number')} without names"]
    return [f"  {shown(line)}" for line in lines or ["(none)"]]


def describe_state(path: Path) -> str:
    """The graph, columns, classes and batches of a state, after checking every byte of it."""
    from cgl_ext.state.folder import Folder, Record
    from cgl_ext.state.loading import names_in
    from cgl_ext.state.migrations import upgraded_manifest
    from cgl_ext.tabular.known import schema_in

    def check(record: Record) -> Any:
        return (
            folder.get(record)
            if record["name"].startswith("columns")
            else len(folder.checked(record))
        )

    folder = Folder(path)
    manifest, parts = folder.read(check)
    manifest = upgraded_manifest(manifest)
    recipe, classes = manifest["learner"], manifest["classes"]
    names = names_in(manifest, parts["columns"]).completed(0, [each["label"] for each in classes])
    schema = schema_in(names, manifest["features"])
    nodes = counted(manifest["nodes"] - manifest["removed"], "node")
    size = sum(file["bytes"] for part in manifest["files"].values() for file in part)
    edges = counted(manifest["edges"], "directed edge" if recipe["directed"] else "edge")
    backbone = f" on {recipe['backbone']}" if recipe["backbone"] else ""
    lines = [
        f"state     {path}: format {manifest['format']}, {size / 1e6:,.2f} MB, intact",
        f"graph     {nodes}, {edges}, {counted(len(schema.columns if schema else ()), 'feature')}",
        f"strategy  {recipe['strategy']}{backbone}, seed {recipe['seed']}",
    ]
    for title, pairs in (("settings", recipe["settings"]), ("options", names.options)):
        if pairs:
            lines.append(f"{title:10}{', '.join(f'{k}={shown(v)}' for k, v in pairs.items())}")

    lines += ["", "columns", *schema_lines(schema)]
    lines += ["", f"{'labelled':>10}  class"]
    lines += [f"{each['nodes']:>10,}  {shown(names.labels[each['label']])}" for each in classes]
    lines += ["", f"{'batch':>5}{'nodes':>12}{'edges':>14}{'labels':>12}  files"]
    for number, batch in enumerate(manifest["batches"], 1):
        files = ", ".join(map(shown, batch.get("files", ()))) or "(from Python)"
        counts = f"{batch['nodes']:>12,}{batch['edges']:>14,}{batch['labels']:>12,}"
        lines.append(f"{number:>5}{counts}  {files}")
    return "\n".join(lines)


def shown(value: Any) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)
