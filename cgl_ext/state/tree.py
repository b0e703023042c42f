"""Nested dicts and lists of tensors and plain values, and their form on disk."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from cgl_ext._errors import InputError
from cgl_ext._files import replacing


def map_tensors(tree: Any, change: Callable[[Tensor], Any]) -> Any:
    """A copy of the tree's containers, with each tensor replaced by `change(tensor)`."""
    if isinstance(tree, Tensor):
        return change(tree)
    if isinstance(tree, dict):
        return {key: map_tensors(value, change) for key, value in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map_tensors(value, change) for value in tree)
    if tree is None or isinstance(tree, bool | int | float | str):
        return tree
    raise TypeError(
        f"a state holds only tensors, numbers, text, lists and dicts, not {type(tree).__name__}"
    )


def tree_bytes(tree: Any) -> bytes:
    """The tree as one safetensors file. Its shape is JSON in the metadata."""
    tensors: dict[str, Tensor] = {}
    storages: set[int] = set()

    def describe(node: Any) -> Any:
        if isinstance(node, Tensor):
            node = node.detach().cpu().contiguous()
            shared = node.untyped_storage().data_ptr() in storages  # safetensors refuses those
            storages.add(node.untyped_storage().data_ptr())
            tensors[name := str(len(tensors))] = node.clone() if shared else node
            return {"tensor": name}
        if isinstance(node, dict):
            return {"dict": [[describe(key), describe(value)] for key, value in node.items()]}
        if isinstance(node, list | tuple):
            return {"list" if isinstance(node, list) else "tuple": [*map(describe, node)]}
        return node

    metadata = {"tree": json.dumps(describe(tree))}
    data = save(tensors, metadata)
    # `describe` refers to itself, so these views would outlive the call, and a weight that has
    # another view is trained by the slower, unfused step.
    tensors.clear()
    return data


def save_tree(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a tree, atomically."""
    # Not `save_file`: it ignores the umask, and a kill leaves a temporary file of its own naming.
    with replacing(path) as temporary:
        temporary.write_bytes(tree_bytes(tree))


def load_tree(path: str | os.PathLike[str]) -> Any:
    """Read what `save_tree` wrote. The tensors are on the CPU."""
    try:
        return tree_of(Path(path).read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def tree_of(data: bytes) -> Any:
    """The inverse of `tree_bytes`. Other bytes are a `ValueError`."""
    try:
        tensors = load(data)
    except SafetensorError as error:
        raise ValueError(str(error)) from error
    return outline(data, lambda name, _: tensors[name])


def header_size(data: bytes) -> int:
    """Where the tensors of a safetensors file begin, given its first eight bytes."""
    return 8 + int.from_bytes(data[:8], "little")


def outline(data: bytes, tensor: Callable[[str, dict[str, Any]], Any]) -> Any:
    """The tree in a file's header, with `tensor(name, entry in the header)` for each tensor."""

    def build(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "tensor":
            return tensor(content, header[content])
        if kind == "dict":
            return {build(key): build(value) for key, value in content}
        return {"list": list, "tuple": tuple}[kind](map(build, content))

    try:
        header = json.loads(data[8 : header_size(data)])
        return build(json.loads(header["__metadata__"]["tree"]))
    except (KeyError, TypeError) as error:
        raise ValueError(f"it holds no tree ({error!r})") from error
