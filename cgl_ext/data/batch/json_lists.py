"""Features as JSON: a list for each node, of its features' names or of all their values."""

import json
from collections import Counter
from itertools import chain, pairwise
from typing import Any

import numpy as np

from cgl_ext._errors import InputError, require
from cgl_ext.data.batch.cells import quoted
from cgl_ext.data.batch.frames import cells_of
from cgl_ext.data.batch.ids import Ids
from cgl_ext.data.batch.known import Context
from cgl_ext.data.batch.sheet import Sheet
from cgl_ext.data.batch.sources import Content
from cgl_ext.data.errors import parsing

_COLUMN = "features"


def read_json(content: Content, batch_ids: Ids, context: Context) -> Sheet:
    """A long table of the lists, or a table with a column of vectors.

    The file is an object from ids to lists, or a list of lists in the order of `batch_ids`.
    A node may also have an object from features to their values.
    """
    text = content.utf8(context.options.encoding, context.notes)
    with parsing(content.name):
        try:
            found = json.loads(text, object_pairs_hook=_unique_keys)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"this is not JSON: {error}") from None
        if isinstance(found, list) and len(found) == len(batch_ids):
            found = dict(zip(batch_ids.to_pylist(), found, strict=True))
        require(
            isinstance(found, dict) and all(isinstance(v, list | dict) for v in found.values()),
            'expected a list of features for each node, such as {"a": [0, 7], "b": [3]}',
        )
    ids, lists = [*found], [*found.values()]
    if _are_vectors(lists, context):
        names, owners, columns = [_COLUMN], ids, [lists]
    else:
        # A node with no features gets a row with an empty one, which lists it.
        pairs = [[*(f.items() if isinstance(f, dict) else ((n, 1) for n in f))] for f in lists]
        pairs = [some or [(None, 0)] for some in pairs]
        owners = [node for node, some in zip(ids, pairs, strict=True) for _ in some]
        names = ["feature", "value"]
        columns = [[pair[at] for pair in chain(*pairs)] for at in range(2)]
        for node, feature in zip(owners, columns[0], strict=True):
            if not isinstance(feature, str | int | None) and not _is_whole(feature):
                raise InputError(
                    f"{content.name}, node {quoted(node)}: {feature} cannot name a feature; "
                    "if the lists hold values, they must all have the same length"
                )
    return Sheet(
        content.name,
        ["id", *names],
        [*map(cells_of, [owners, *columns])],
        lambda row: f"{content.name}, node {quoted(owners[row])}",
        {"id": 0},
    )


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"the key {quoted(key)} is repeated")
    return found


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, float) and entry.is_integer()


def _are_vectors(lists: list[Any], context: Context) -> bool:
    if context.schema is not None:
        return [column.kind for column in context.schema.columns] == ["vector"]
    if any(isinstance(one, dict) for one in lists) or len({*map(len, lists)}) != 1:
        return False
    entries = [*chain(*lists)]
    if len(lists[0]) < 2 or not all(isinstance(entry, int | float | None) for entry in entries):
        return False
    # Lists of one length name features only if they rise, through whole numbers with few holes.
    numbers = np.array(entries, float)
    are_names = (
        (numbers == np.floor(np.abs(numbers))).all()
        and numbers.max() < 2 * len({*entries}) + 10
        and all(low < high for one in lists for low, high in pairwise(one))
    )
    meaning = "the numbers of its features" if are_names else "the values of its features"
    context.notes.append(f"each node's JSON list is read as {meaning}")
    return not are_names
