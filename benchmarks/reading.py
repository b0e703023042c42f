"""Time `read_batch` on files of a million rows beside `pandas.read_csv`, which only parses them."""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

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


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.reading", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| file | pandas | ours | ratio |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, (columns, ids) in tables(options.rows).items():
            spelling = {"sep": ";", "decimal": ","} if "commas" in name else {"sep": ","}
            style = pyarrow.csv.WriteOptions(
                delimiter=spelling["sep"], quoting_style="none", quoting_header="none"
            )
            pyarrow.csv.write_csv(pa.table(columns), path, style)
            known = None if ids is None else ids.cast(pa.large_string())
            calls = partial(pd.read_csv, path, **spelling), partial(read, path, known)
            check(calls[1](), calls[0](), ids)
            seconds = [[], []]
            for _ in range(options.rounds):
                for call, times in zip(calls, seconds, strict=True):
                    start = time.perf_counter()
                    call()
                    times.append(time.perf_counter() - start)
            theirs, ours = map(statistics.median, seconds)
            print(f"| {name} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.1f} |")


if __name__ == "__main__":
    main()
