"""Edges, from tables with or without a header and from Matrix Market files."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from cgl_ext.data.batch.cells import TEXT, as_text, holds, matching, quoted
from cgl_ext.data.batch.header import COMMENT_SIGNS, Layout, names_for
from cgl_ext.data.batch.ids import Ids, find, joined, locate
from cgl_ext.data.batch.known import Context
from cgl_ext.data.batch.matrix_market import read_matrix
from cgl_ext.data.batch.opening import open_sheet
from cgl_ext.data.batch.sheet import Sheet
from cgl_ext.data.batch.sources import Content, Source, read_content
from cgl_ext.data.errors import FileError

ENDS = ("source", "target")


def open_edges(source: Source | Content, context: Context) -> Sheet:
    """Read a table of edges, less its comments."""
    if not isinstance(source, pd.DataFrame | Content):
        source = read_content(source)
    if isinstance(source, Content) and source.suffix == ".mtx":
        return _from_matrix(source, context.known.ids)

    def is_data(cells: list[str]) -> bool:
        if len(cells) < 2:
            return False
        known = context.known.has(cells[:2])
        if cells[0].startswith(COMMENT_SIGNS):
            return bool(known.all())
        return bool(known.any()) or all(cell.isdecimal() for cell in cells[:2])

    roles = {role: names_for(role, context.options) for role in ENDS}
    sheet = open_sheet(source, Layout("edges", roles, is_data), context)
    first = sheet.columns[0]
    if not (sheet.separator and 0 in sheet.roles.values() and holds(first, "".join(COMMENT_SIGNS))):
        return sheet
    # Ids may be hashtags, so a line is a comment only if it has no node where an end should be.
    comments = np.array(matching(first, r"^\s*[#%]"))
    ends = (as_text(sheet.columns[sheet.roles[role]].filter(comments)) for role in ENDS)
    is_node = [context.known.has(end.fill_null("").to_pylist()) for end in ends]
    has_tag = matching(first.filter(comments), r"^\s*[#%]\w\S*\s*$")
    comments[comments] = ~(has_tag & (is_node[0] | is_node[1]) | is_node[0] & is_node[1])
    return sheet.filter(~comments)


def edge_table(name: str, sources: pa.Array, targets: pa.Array) -> Sheet:
    """Edges that did not come as a table."""
    roles = {role: at for at, role in enumerate(ENDS)}
    return Sheet(name, [*ENDS], [sources, targets], lambda row: f"{name}, edge {row + 1}", roles)


def locate_edges(sheets: Sequence[Sheet], context: Context) -> tuple[np.ndarray, list[Sheet]]:
    """The ends' positions as `[2, edges]`, and the tables less the edges that were skipped."""
    found, kept = [], []
    for sheet in sheets:
        skips = context.options.skip_unknown_edges
        ids = joined([sheet.ids(role, may_be_empty=skips) for role in ENDS])
        ends = locate(ids, context.known.ids).reshape(2, len(sheet))
        if len(sheet) and ends.min() < 0:
            unknown = (ends < 0).any(0)
            row = int(unknown.argmax())
            node = quoted(ids[row if ends[0, row] < 0 else len(sheet) + row].as_py() or "")
            for role in ENDS:
                sheet.filter(unknown).refuse_line_breaks(role)
            count = f"{unknown.sum():,} of {len(sheet):,} edges"
            if not skips:
                raise FileError(
                    f"{sheet.where(row)}: node {node} is not {context.looked}; add it, or give "
                    f"--skip-unknown-edges to drop the {count} with such an end"
                )
            context.notes.append(
                f"{sheet.name}: skipped {count} with an end that is no node, such as {node}"
            )
            ends, sheet = ends[:, ~unknown], sheet.filter(~unknown)
        context.notes += sheet.unused(sheet.others(context.options.ignore))
        found.append(ends)
        kept.append(sheet)
    return found[0] if len(found) == 1 else np.hstack([np.empty((2, 0), np.int64), *found]), kept


def adjacency(content: Content) -> sp.coo_array:
    """A Matrix Market file's square matrix, without stored zeros."""
    matrix = sp.coo_array(read_matrix(content))
    if matrix.shape[0] != matrix.shape[1]:
        raise FileError(f"{content.name}: edges need a square matrix, not {list(matrix.shape)}")
    matrix.eliminate_zeros()
    return matrix


def _from_matrix(content: Content, nodes: Ids) -> Sheet:
    matrix = adjacency(content)
    size = matrix.shape[0]
    # Nodes that are numbered from 0 or from 1 are matched by number, and any others by position.
    for first in (0, 1):
        ids = pa.array(np.arange(first, first + size)).cast(TEXT)
        if (find(ids, nodes) >= 0).all():
            break
    else:
        if size != len(nodes):
            raise FileError(
                f"{content.name}: the matrix has {size:,} rows, but there are {len(nodes):,} "
                "nodes; it needs a row for each, in their order"
            )
        ids = nodes
    return edge_table(content.name, ids.take(matrix.row), ids.take(matrix.col))
