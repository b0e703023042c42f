"""Time `read_batch` on files of a million rows beside pandas.

`pandas.read_csv` only parses a file. The second peer goes on to what `read_batch` also does: it
finds the edges' ends among the nodes, or checks the ids for repeats and reads labels and dates.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.measure import seconds_of
from cgl_ext.data.batch import Known, read_batch


def tables(rows):
    """Each case's columns, by name."""
    rng = np.random.default_rng(0)

    def drawn(*choices):
        return pa.array(choices).take(rng.integers(len(choices), size=rows))

    numbers = pa.array(rng.permutation(rows))
    names = pc.binary_join_element_wise("user-", numbers.cast(pa.string()), "")
    label = drawn("spam", "ham", "eggs", None)
    floats = {f"x{at}": rng.normal(size=rows).round(4) for at in range(5)}
    mixed = {
        "plan": drawn("free", "pro", "team"),
        "age": pa.array(rng.integers(18, 90, rows), mask=rng.random(rows) < 0.1),
        "income": rng.lognormal(10, 1, rows).round(2),
        "joined": np.datetime64("2020-01-01") + rng.integers(2000, size=rows).astype("m8[D]"),
    }
    commas = {
        name: pc.replace_substring(pa.array(values).cast(pa.string()), ".", ",")
        for name, values in floats.items()
    }
    ends = dict(zip(("source", "target"), rng.integers(rows, size=(2, rows)), strict=True))
    return {
        "nodes, 5 numbers": ({"id": numbers, "label": label} | floats, None),
        "nodes, decimal commas": ({"id": numbers, "label": label} | commas, None),
        "nodes, text ids and mixed columns": ({"id": names, "label": label} | mixed, None),
        "edges, numbers as ids": ({end: numbers.take(at) for end, at in ends.items()}, numbers),
        "edges, text ids": ({end: names.take(at) for end, at in ends.items()}, names),
    }


def check(batch, frame, ids):
    """Both readers must have seen the same table."""
    if ids is not None:
        assert (ids.to_numpy(zero_copy_only=False)[batch.edge_index.T] == frame).all(axis=None)
        return
    assert batch.ids.tolist() == frame["id"].astype(str).tolist()
    assert batch.labels.tolist() == frame["label"].dropna().tolist()
    ours = batch.schema.frame(batch.values)
    for name in frame.select_dtypes("float"):
        np.testing.assert_allclose(ours[name].astype(float), frame[name], rtol=1e-12)


def read(path, ids):
    if ids is None:
        return read_batch(nodes=path)
    return read_batch(edges=path, known=Known.of(ids))


def in_pandas(path, spelling, ids):
    frame = pd.read_csv(path, **spelling)
    if ids is not None:
        return pd.Index(ids.to_pandas()).get_indexer(pd.concat([frame["source"], frame["target"]]))
    dates = pd.to_datetime(frame["joined"], format="ISO8601") if "joined" in frame else None
    return frame["id"].is_unique, frame["label"].factorize(), dates


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.reading", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| file | ours | `read_csv` | ratio | pandas, same work | ratio |")
    print("| --- |" + " ---: |" * 5)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, (columns, ids) in tables(options.rows).items():
            spelling = {"sep": ";", "decimal": ","} if "commas" in name else {"sep": ","}
            style = pyarrow.csv.WriteOptions(
                delimiter=spelling["sep"], quoting_style="none", quoting_header="none"
            )
            pyarrow.csv.write_csv(pa.table(columns), path, style)
            known = None if ids is None else ids.cast(pa.large_string())
            calls = [
                partial(read, path, known),
                partial(pd.read_csv, path, **spelling),
                partial(in_pandas, path, spelling, ids),
            ]
            check(calls[0](), calls[1](), ids)
            rounds = [[*map(seconds_of, calls)] for _ in range(options.rounds)]
            ours, *peers = np.median(rounds, axis=0)
            ratios = "".join(f" {peer:.2f} s | {ours / peer:.1f} |" for peer in peers)
            print(f"| {name} | {ours:.2f} s |{ratios}")


if __name__ == "__main__":
    main()
