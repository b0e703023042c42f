"""Tables of nodes: which column is the label, the time or a feature, and which rows are nodes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cgl_ext.data.batch.cells import CellError, as_text, cast_or_none, listed, quoted
from cgl_ext.data.batch.columns import Part
from cgl_ext.data.batch.header import Layout, header_key, is_named, names_for
from cgl_ext.data.batch.ids import Ids, find, joined
from cgl_ext.data.batch.known import Context, refuse_repeats
from cgl_ext.data.batch.numbers import to_numbers
from cgl_ext.data.batch.opening import open_sheet
from cgl_ext.data.batch.sheet import Sheet, joined_where
from cgl_ext.data.batch.sources import Sources, each
from cgl_ext.data.errors import FileError, reading
from cgl_ext.data.limits import check_shape

_TOTAL = re.compile(r"(.*[ _])?((sub)?totals?|sums?|summe|gesamt):?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class NodeTable:
    """A table of nodes, with its columns of labels and times if it has them, and the others."""

    sheet: Sheet
    label: int | None
    time: int | None
    features: list[int]

    @property
    def part(self) -> Part:
        return self.sheet, self.features


def open_nodes(sources: Sources, context: Context) -> list[Sheet]:
    layout = Layout("nodes", {"id": names_for("id", context.options)})
    return [open_sheet(source, layout, context) for source in each(sources, "nodes")]


def describe(sheet: Sheet, context: Context, aside: Sequence[str] = ()) -> NodeTable:
    """Give the columns their roles. Those named in `aside` get none, and are no features."""
    options = context.options
    label, time = (_optional_column(sheet, role, context) for role in ("label", "time"))
    if label is not None and options.label is None and header_key(sheet.names[label]) != "label":
        context.notes.append(
            f'{sheet.name}: the labels are taken from the column "{sheet.names[label]}"'
        )
    return NodeTable(sheet, label, time, sheet.others((*options.ignore, *aside), [label, time]))


def refuse_absent_columns(
    sheet: Sheet, context: Context, has_features: bool, has_labels: bool
) -> None:
    """Refuse an option that names a column which a first batch lacks, since it is mistyped.

    The flags say whether the table must hold the features and the labels itself.
    """
    options = context.options
    for role in ("label", "time") if has_labels else ("time",):
        if getattr(options, role) is not None and role not in sheet.roles:
            sheet.needed(role, names_for(role, options))
    for names, purpose in ((options.ignore, "to ignore"), (options.categories, "for --category")):
        if has_features and (absent := [name for name in names if sheet.find([name]) is None]):
            raise FileError(f"{sheet.name}: there is no column {listed(absent)} {purpose}")


def new_ids(tables: Sequence[NodeTable], context: Context) -> Ids:
    """The ids in all `tables`, none of which may repeat or have come before."""
    sheets = [table.sheet for table in tables]
    parts = [sheet.ids() for sheet in sheets]
    for table, part in zip(tables, parts, strict=True):
        table.sheet.refuse_line_breaks("id")
        _refuse_footer(table, part)
    ids, where = joined(parts), joined_where(sheets)
    refuse_repeats(ids, where)
    known = find(ids, context.known.ids) >= 0
    for row in np.flatnonzero(known)[:1].tolist():
        hint = "a later label goes in --labels, and `cgl update` changes a node"
        raise FileError(
            f"{where(row)}: node {quoted(ids[row])} came in an earlier batch; "
            + ("this batch was learned before" if known.all() else hint)
        )
    for sheet in sheets[:1]:
        with reading(sheet.name):
            check_shape(context.known.num_nodes + len(ids))
    return ids


def _optional_column(sheet: Sheet, role: str, context: Context) -> int | None:
    """The column for `role`, if there is one."""
    names, schema = names_for(role, context.options), context.schema
    if role in sheet.roles:
        return sheet.roles[role]
    # A column that was a feature stays one, even if it has a usual name of the label.
    taken = context.options.ignore
    if schema is not None and getattr(context.options, role) is None:
        earlier = (*schema.names, *(name for name, _ in schema.left_out))
        taken += tuple(name for name in earlier if name.casefold() in names)
    column = sheet.find(name for name in names if not is_named(name, taken))
    return None if column in sheet.roles.values() else column


def _refuse_footer(table: NodeTable, ids: Ids) -> None:
    """Refuse a last row that is a spreadsheet's line of sums, or a remark below the table."""
    sheet, last = table.sheet, len(ids) - 1
    if last < 2 or sheet.may_lack_columns:
        return
    text = ids[last].as_py()
    is_total = _TOTAL.fullmatch(text)
    is_phrase = " " in text and bool(table.features)
    if not is_total and not is_phrase:
        return
    others_are_numbers = cast_or_none(ids[:last], pa.float64()) is not None
    if is_total and (others_are_numbers or _sums_up(table)):
        raise FileError(f"{sheet.where(last)}: this is a row of totals; delete it")
    is_alone = all(as_text(sheet.columns[at][last:]).null_count for at in sheet.others(()))
    if is_phrase and is_alone and (others_are_numbers or ": " in text):
        raise FileError(f"{sheet.where(last)}: {quoted(text)} seems to be a remark; delete it")


def _sums_up(table: NodeTable) -> bool:
    for column in table.features:
        for mark in ".,":
            try:
                values = to_numbers(table.sheet.columns[column], mark)
            except CellError:
                continue
            above = values[:-1]
            if np.count_nonzero(above) > 1 and np.isclose(np.nansum(above), values[-1], 1e-3):
                return True
    return False
