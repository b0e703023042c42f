"""Opening a table, and finding the columns that have a meaning of their own."""

from collections.abc import Callable, Sequence
from pathlib import Path

from cgl_ext.data.batch.delimited import DelimitedTable
from cgl_ext.data.batch.parquet import ParquetTable
from cgl_ext.data.batch.table import Table, header_key, listed
from cgl_ext.data.errors import FileError
from cgl_ext.data.options import FileOptions

# The names tried in turn for each role, unless an option gives one.
_USUAL_NAMES = {
    "id": ("id", "node_id", "node"),
    "label": ("label", "target", "class"),
    "time": ("time",),
    "source": ("source", "src", "from", "id_1"),
    "target": ("target", "dst", "to", "id_2"),
}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def names_for(role: str, options: FileOptions) -> tuple[str, ...]:
    """The names that the column for `role` may have, best first."""
    given = getattr(options, role)
    return _USUAL_NAMES[role] if given is None else (given,)


def header_with(*needed: Sequence[str]) -> Callable[[list[str]], bool]:
    """A test for a row that holds one name from each of `needed`."""
    keys = [{header_key(name) for name in names} for names in needed]
    return lambda cells: all(not some.isdisjoint(map(header_key, cells)) for some in keys)


def open_table(path: Path, options: FileOptions, is_header: Callable[[list[str]], bool]) -> Table:
    """Read a file's header; its name decides the format."""
    if path.suffix.lower() in _WORKBOOKS:
        raise FileError(f'{path}: workbooks are not read; save the sheet as "CSV UTF-8"')
    if path.suffix.lower() in (".parquet", ".pq"):
        return ParquetTable(path)
    return DelimitedTable(path, options, is_header)


def open_with(path: Path, options: FileOptions, *roles: str) -> tuple[Table, list[int]]:
    """Open a table that must have a column for each of `roles`, and find those columns."""
    table = open_table(path, options, header_with(*(names_for(role, options) for role in roles)))
    columns = [needed_column(table, role, names_for(role, options)) for role in roles]
    if len(set(columns)) < len(columns):
        raise FileError(f"{path}: {' and '.join(roles)} cannot be the same column")
    return table, columns


def needed_column(table: Table, role: str, names: Sequence[str]) -> int:
    """The column with one of `names`, or an error that shows the header."""
    column = table.find(names)
    if column is None:
        raise FileError(
            f'{table.path}: there is no column "{names[0]}" among {listed(table.names)}; '
            f"name it so in the header, or give its name with --{role}-column"
        )
    return column


def note_unused(table: Table, columns: Sequence[int], notes: list[str]) -> None:
    """Tell the user about columns that were read past."""
    if columns:
        names = listed([table.names[column] for column in columns])
        notes.append(f"{table.path}: the column {names} is not used")


def other_columns(table: Table, taken: Sequence[int | None], options: FileOptions) -> list[int]:
    """The named columns that have no role and are not to be ignored."""
    left_out = {
        *taken,
        *(table.find([name]) for name in options.ignore),
        table.find(["Unnamed: 0"]),
    }
    return [column for column, name in enumerate(table.names) if name and column not in left_out]
