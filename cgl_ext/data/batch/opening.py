"""Opening a table in the format that its name tells."""

from dataclasses import replace

import pandas as pd

from cgl_ext.data.batch.delimited import read_delimited
from cgl_ext.data.batch.frames import WORKBOOKS, from_frame, read_parquet, read_workbook
from cgl_ext.data.batch.header import Layout
from cgl_ext.data.batch.known import Context
from cgl_ext.data.batch.sheet import Sheet
from cgl_ext.data.batch.sources import Content, Source, read_content
from cgl_ext.data.errors import FileError

GRAPH_FORMATS = (".graphml", ".gml", ".gexf")
_NO_TABLES = {
    **dict.fromkeys((*GRAPH_FORMATS, ".npz"), "give it as --graph"),
    **dict.fromkeys((".npy", ".json"), "it can only be given as --features"),
    ".mtx": "it can only be given as --edges, --features or --graph",
    ".numbers": 'export the sheet as "CSV"',
    ".tar": "unpack it, and give the file itself",
    ".tgz": "unpack it, and give the file itself",
}


def open_sheet(source: Source | Content, layout: Layout, context: Context) -> Sheet:
    """Read a table, and find the columns of `layout` in it."""
    if isinstance(source, pd.DataFrame):
        sheet = from_frame(source, f"the DataFrame of {layout.holds}", layout).tidied()
    else:
        content = source if isinstance(source, Content) else read_content(source)
        if content.suffix in _NO_TABLES:
            raise FileError(f"{content.name}: this is not a table; {_NO_TABLES[content.suffix]}")
        if content.suffix in WORKBOOKS:
            sheet = read_workbook(content, layout, context.options.sheet)
        elif content.suffix in (".parquet", ".pq"):
            sheet = read_parquet(content, layout)
        else:
            sheet = read_delimited(content, layout, context)
    roles = sheet.roles or {role: sheet.needed(role, names) for role, names in layout.roles.items()}
    if len({*roles.values()}) < len(roles):
        raise FileError(f"{sheet.name}: {' and '.join(roles)} cannot be the same column")
    return replace(sheet, roles=roles)
