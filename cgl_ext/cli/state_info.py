"""What `cgl info STATE` shows."""

import json
from pathlib import Path
from typing import Any


def counted(number: int, one: str, many: str | None = None) -> str:
    """As in "1 node" and "1,200 nodes"."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def batch_line(batch: dict[str, Any]) -> str:
    """What a batch added."""
    return ", ".join(counted(batch[f"{kind}s"], kind) for kind in ("node", "edge", "label"))


def describe_state(path: Path) -> str:
    """The graph, the classes and each batch of a state, after checking every byte of it."""
    from cgl_ext.state.folder import Folder
    from cgl_ext.state.loading import names_in

    folder = Folder(path)
    manifest, _ = folder.read(lambda record: len(folder.checked(record)))
    recipe, classes = manifest["learner"], manifest["classes"]
    size = sum(file["bytes"] for part in manifest["files"].values() for file in part)
    edges = counted(manifest["edges"], "directed edge" if recipe["directed"] else "edge")
    backbone = f" on {recipe['backbone']}" if recipe["backbone"] else ""
    lines = [
        f"state     {path}: format {manifest['format']}, {size / 1e6:,.2f} MB, intact",
        f"graph     {counted(manifest['nodes'], 'node')}, {edges}, "
        f"{counted(manifest['features'], 'feature')}",
        f"strategy  {recipe['strategy']}{backbone}, seed {recipe['seed']}",
    ]
    for title, pairs in (("settings", recipe["settings"]), ("columns", manifest["options"])):
        if pairs:
            lines.append(f"{title:10}{', '.join(f'{k}={_shown(v)}' for k, v in pairs.items())}")

    names = names_in(manifest, []).completed(0, [each["label"] for each in classes]).labels
    lines += ["", f"{'labelled':>10}  class"]
    lines += [f"{each['nodes']:>10,}  {_shown(names[each['label']])}" for each in classes]
    lines += ["", f"{'batch':>5}{'nodes':>12}{'edges':>14}{'labels':>12}  files"]
    for number, batch in enumerate(manifest["batches"], 1):
        files = ", ".join(map(_shown, batch.get("files", ()))) or "(from Python)"
        counts = f"{batch['nodes']:>12,}{batch['edges']:>14,}{batch['labels']:>12,}"
        lines.append(f"{number:>5}{counts}  {files}")
    return "\n".join(lines)


def _shown(value: Any) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)
