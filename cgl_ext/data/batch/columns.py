"""Feature columns: fixing the schema from a first batch, and reading tables by that schema."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cgl_ext._memory import check_fits
from cgl_ext.data.batch.cells import CellError, Cells, as_text, listed, quoted
from cgl_ext.data.batch.dates import seconds, to_dates
from cgl_ext.data.batch.header import header_key, is_named
from cgl_ext.data.batch.kinds import guess_column, why_left_out
from cgl_ext.data.batch.known import Context
from cgl_ext.data.batch.numbers import decimal_mark, to_numbers, to_vectors
from cgl_ext.data.batch.progress import in_parallel
from cgl_ext.data.batch.schema import Column, Schema
from cgl_ext.data.batch.sheet import Sheet
from cgl_ext.data.batch.values import Change, Values
from cgl_ext.data.errors import FileError, reading

type Part = tuple[Sheet, list[int]]  # a table, and those of its columns that may be features


def read_columns(parts: Sequence[Part], context: Context) -> Values:
    """The rows of all `parts`, none of which is empty. A first batch fixes the schema."""
    if context.schema is None:
        context.schema = _first_schema(parts, context)
    found = [_matched(part, context, whole=True) for part in parts]
    return Values.concat(
        [_read(sheet, given, context) for (sheet, _), given in zip(parts, found, strict=True)]
    )


def read_change(part: Part, nodes: np.ndarray, context: Context) -> Change | None:
    """The feature columns that a table has, as new values for `nodes`; None if it has none."""
    given = _matched(part, context, whole=False)
    if not given:
        return None
    values, schema = _read(part[0], given, context), context.schema
    assert schema is not None
    slots = [slot for at in given for slot in range(schema.starts[at], schema.starts[at + 1])]
    return Change(nodes, np.array(slots, int), Values(values.numbers[:, slots], values.texts))


def places_among(
    names: Sequence[str], known: Sequence[str], key: Callable[[str], str] = header_key
) -> np.ndarray:
    """Each name's position among `known` or -1. Another spelling counts if its `key` is clear."""
    free = {name: at for at, name in enumerate(known)}
    places = [free.pop(name, -1) for name in names]
    if -1 in places:
        counts = Counter(map(key, free))
        clear = {key(name): at for name, at in free.items() if counts[key(name)] == 1}
        places = [
            clear.pop(key(name), -1) if at < 0 else at
            for name, at in zip(names, places, strict=True)
        ]
    return np.array(places, np.int64)


def allow_new(where: str, names: list[str], context: Context) -> None:
    """Refuse features that the first batch lacked, unless an option says to leave them out."""
    if names and not context.options.drop_new_features:
        raise FileError(
            f"{where}: the feature {listed(names)} is not in earlier batches, and the model "
            "cannot take new ones; remove it, or leave it out with --drop-new-features"
        )
    if names:
        context.notes.append(f"{where}: left out the new feature {listed(names)}")


def _names(part: Part) -> list[str]:
    sheet, columns = part
    names = [sheet.names[column] for column in columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FileError(f"{sheet.name}: the header has the column {listed(repeated)} twice")
    return names


def _first_schema(parts: Sequence[Part], context: Context) -> Schema:
    names, sheet, options = _names(parts[0]), parts[0][0], context.options
    cells: list[list[Cells]] = [[] for _ in names]
    for part in parts:
        for source, at in zip(part[1], places_among(_names(part), names), strict=True):
            if at >= 0:
                cells[at].append(part[0].columns[source])
    columns, left_out = [], []
    for name, found in zip(names, cells, strict=True):
        column = _kind(name, found, context)
        is_wanted = is_named(name, (*options.keep, *options.categories))
        if not is_wanted and (why := why_left_out(column, found)):
            left_out.append((name, why))
            context.notes.append(
                f"{sheet.name}: the column {quoted(name)} is left out, as {why}; "
                f"a new state would use it with --keep {quoted(name)}"
            )
        else:
            columns.append(column)
    hashes = any(column.is_text or column.kind == "empty" for column in columns)
    return Schema(tuple(columns), tuple(left_out), hashes)


def _kind(name: str, cells: list[Cells], context: Context) -> Column:
    if is_named(name, context.options.categories):
        return Column(name, "category", 0)
    return guess_column(name, cells)


def _matched(part: Part, context: Context, whole: bool) -> dict[int, int]:
    """The table's column for each of the schema's that it has. Names and kinds may be settled."""
    (sheet, columns), names, options = part, _names(part), context.options
    schema = context.schema or Schema()
    if not schema.named and names and {*names}.isdisjoint(schema.names) and whole:
        schema = _named_in_order(schema, sheet, names, context)
    left_out = [name for name, _ in schema.left_out]
    places = places_among(names, [*schema.names, *left_out])
    new = [name for name, at in zip(names, places, strict=True) if at < 0]
    given = {
        int(at): c for at, c in zip(places, columns, strict=True) if 0 <= at < len(schema.names)
    }
    if whole and not sheet.may_lack_columns:
        absent = (name for at, name in enumerate(schema.names) if at not in given)
        if missing := [name for name in absent if not is_named(name, options.ignore)]:
            raise FileError(
                f"{sheet.name}: the feature column {listed(missing)} of earlier batches is missing"
                + (f"; the file has {listed(new)} instead" if new else "; add it, even if empty")
            )
    allow_new(sheet.name, new, context)
    if late := [name for name in left_out if is_named(name, options.keep)]:
        raise FileError(
            f"{sheet.name}: the first batch left out the column {listed(late)}, so --keep needs "
            "a new state"
        )
    settled = list(schema.columns)
    for at, column in given.items():
        if settled[at].kind == "empty":
            found = _kind(settled[at].name, [sheet.columns[column]], context)
            settled[at] = found._replace(kind="text" if found.width > 1 else found.kind, width=1)
        elif not settled[at].is_text and is_named(settled[at].name, options.categories):
            raise FileError(
                f"{sheet.name}: the first batch made {quoted(settled[at].name)} a column of "
                f"{settled[at].kind}s, so --category needs a new state"
            )
    context.schema = replace(schema, columns=tuple(settled))
    return given


def _named_in_order(schema: Schema, sheet: Sheet, names: list[str], context: Context) -> Schema:
    if len(names) != len(schema.columns):
        raise FileError(
            f"{sheet.name}: there are {len(names):,} feature columns, but earlier batches had "
            f"{len(schema.columns):,}"
        )
    context.notes.append(
        f"{sheet.name}: the earlier features have no names, so these are matched to them in order"
    )
    return Schema.of_numbers(names)


def _read(sheet: Sheet, given: dict[int, int], context: Context) -> Values:
    """A table's values in the schema's layout, with gaps in the columns that are not `given`."""
    schema, options = context.schema, context.options
    assert schema is not None
    if sheet.shortest and (lacking := [c for c in given.values() if c >= sheet.shortest[0]]):
        raise FileError(
            f"{sheet.shortest[1]}: the row ends before the column "
            f"{quoted(sheet.names[min(lacking)])}; if the file is not cut off, give the row a "
            "cell for every column, even an empty one"
        )
    with reading(sheet.name):
        check_fits(16 * len(sheet) * schema.numeric_width, "its numbers")
    units = {
        c: schema.columns[at].form for at, c in given.items() if schema.columns[at].kind == "number"
    }
    mark = decimal_mark(sheet, units, options.decimal)
    numbers, texts = np.empty((len(sheet), schema.numeric_width)), {}

    def convert(at: int) -> None:
        column, slots = schema.columns[at], slice(schema.starts[at], schema.starts[at + 1])
        if at not in given or column.is_text or column.kind == "empty":
            numbers[:, slots] = np.nan
        try:
            if at in given and column.is_text:
                texts[column.name] = as_text(sheet.columns[given[at]])
            elif at in given and column.kind != "empty":
                found = _numbers(column, sheet.columns[given[at]], mark, options.date_order)
                numbers[:, slots] = found.reshape(len(sheet), column.width)
        except CellError as error:
            name = quoted(sheet.names[given[at]])
            first = "" if context.known.num_nodes else f"read it with --category {name}, "
            raise FileError(
                f"{sheet.where(error.row)}: the column {name} {error}; correct it, {first}"
                f"or leave the column out with --ignore {name}"
            ) from None

    every = range(len(schema.columns))
    in_parallel(f"Converting {sheet.name}", convert, every, worth_threads=len(sheet) > 50_000)
    in_order = {name: texts[name] for name in schema.names if name in texts}
    return Values(numbers, in_order)


def _numbers(column: Column, cells: Cells, mark: str, date_order: str | None) -> np.ndarray:
    """The values of a column of numbers, dates or vectors."""
    if column.kind == "date":
        return seconds(to_dates(cells, date_order, column.form or None))
    if column.kind == "vector":
        return to_vectors(cells, column.width)
    return to_numbers(cells, mark, column.form)
