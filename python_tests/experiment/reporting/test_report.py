import csv
import itertools
import json
import runpy
from pathlib import Path

import matplotlib
import pytest
from matplotlib.colors import to_hex

import cgl_ext as cgl
from cgl_ext.experiment import load_result
from cgl_ext.experiment.reporting import figures
from cgl_ext.experiment.reporting.style import STYLE, Palette

# Written by a release, and never to be made anew: every later release must open it.
FORMAT_1 = Path(__file__).parent / "fixtures/result_format_1.json"


def write(folder, *entries):
    folder.mkdir(exist_ok=True)
    (folder / "result.json").write_text(json.dumps({"format": 1, "results": entries}))
    return folder


def entry(strategy="bare", **more):
    matrices = [[[90], [50, 80]], [[90], [54, 80]]]
    runs = [{"matrix": matrix, "val_matrix": matrix} for matrix in matrices]
    return {"strategy": strategy, "runs": runs, **more}


def draw(kind, entries):
    with matplotlib.rc_context(STYLE):
        return next(kind(entries, Palette(entries)))[1].axes


def first_of(kind):
    return lambda *arguments: itertools.islice(kind(*arguments), 1)


def test_format_1_opens_with_its_own_figures():
    stored = json.loads(FORMAT_1.read_text())
    for then, now in zip(stored["results"], load_result(FORMAT_1)["results"], strict=True):
        for name in ("ap", "ap_std", "af", "af_std", "faf", "val_ap", "seconds"):
            assert now[name] == pytest.approx(then[name])


def test_format_1_gives_every_table_and_every_kind_of_figure(tmp_path, monkeypatch):
    monkeypatch.setitem(STYLE, "savefig.dpi", 20)
    monkeypatch.setattr(
        figures, "KINDS", {k: (first_of(f), n) for k, (f, n) in figures.KINDS.items()}
    )
    (tmp_path / "result.json").write_bytes(FORMAT_1.read_bytes())
    made = cgl.report(tmp_path)
    assert sorted(tmp_path.iterdir()) == sorted([*made.files, *tmp_path.glob("*.json")])
    page = (tmp_path / "report.md").read_text()
    assert "No costs figure" in str(made)
    for kind in figures.KINDS.keys() - {"costs"}:
        picture = next(tmp_path.glob(f"{kind}-*.png"))
        assert f"({picture.name})" in page
        assert picture.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        assert made.figures[picture.stem].axes


def test_a_strategy_has_one_colour_in_every_figure():
    entries = load_result(FORMAT_1)["results"]
    entries = [entry | {"replay_bytes": 1000} for entry in entries]
    colour = Palette([]).colour(entries[1]["strategy"])
    assert colour != Palette([]).colour(entries[0]["strategy"])
    for kind in (
        figures.curves,
        figures.costs,
        figures.shift,
        figures.budget,
        figures.ssrm_weights,
    ):
        for shown in (entries[1:2], entries[:2]):
            assert draw(kind, shown)[0].lines[-1].get_color() == colour
    assert to_hex(draw(figures.edges, entries)[0].patches[1].get_facecolor()) == colour


def test_a_report_replaces_only_what_it_wrote_and_nobody_edited(tmp_path):
    (write(tmp_path, entry()) / "report.md").write_text("my notes")
    first = cgl.report(tmp_path, figures=False)
    assert [file.name for file in first.files] == ["report-2.md", "table.csv", "table.tex"]
    (tmp_path / "table.tex").write_text("my edits")
    second = cgl.report(write(tmp_path, entry("joint")), figures=False)
    assert [file.name for file in second.files] == ["report-2.md", "table.csv", "table-2.tex"]
    assert all("joint" in file.read_text() for file in second.files)
    kept = [(tmp_path / name).read_text() for name in ("report.md", "table.tex")]
    assert kept == ["my notes", "my edits"] and "report.md, table.tex" in second.notes[0]


def test_latex_marks_the_best(tmp_path):
    steady = {"strategy": "steady", "runs": [{"matrix": [[50], [50, 60]]}]}
    cgl.report(write(tmp_path, entry(), steady), figures=False)
    latex = (tmp_path / "table.tex").read_text()
    assert r"bare & \textbf{66.0 $\pm$ 1.4} & $-$38.0" in latex
    assert r"steady & 55.0 & \textbf{0.0} & \textbf{0.0} & 1" in latex


def test_the_sizes_of_a_stream(tmp_path):
    run = {"matrix": [[1], [1, 1]], "stream": {"nodes": 3000, "edges": 50, "classes": 4}}
    made = cgl.report(write(tmp_path, entry(runs=[run])), figures=False)
    assert made.tables[-1].rows == [["data", "3,000", "50", "4", "2", "1,500", "25"]]


def test_figures_show_the_results():
    entries = load_result(FORMAT_1)["results"]
    swept = entries[1]
    run = swept["runs"][0]
    one = [{**swept, "runs": [run]}]
    assert draw(figures.matrices, one)[0].images[0].get_array()[1].tolist() == run["matrix"][1]
    aps, afs = (axes.lines[0].get_ydata().tolist() for axes in draw(figures.curves, one))
    assert (aps, afs) == (run["aps"], run["afs"])
    course = draw(figures.shift, one)[0].lines[0].get_ydata().tolist()
    assert course == [run["matrix"][0][0], run["shift"][0]["accuracy"], run["matrix"][1][0]]
    bars = draw(figures.edges, entries)[0].patches
    assert [bar.get_height() for bar in bars] == [entry["ap"] for entry in entries]
    assert draw(figures.budget, one)[0].lines[0].get_ydata().tolist() == [
        candidate["val_ap"]
        for candidate in swept["candidates"]
        if candidate["values"]["shift_weight"] == swept["chosen"]["shift_weight"]
    ]


def test_separate_runs_make_a_budget_figure(tmp_path):
    runs = [entry("ergnn", settings={"budget": budget}) for budget in (100, 0, 10)]
    axes = draw(figures.budget, load_result(write(tmp_path, *runs))["results"])[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0", "10", "100"]


def test_tables(tmp_path):
    made = cgl.report(write(tmp_path, entry(data="a"), entry(data="b")), figures=False)
    assert "| bare | 66.0 ± 1.4 | -38.0 ± 2.8 | -19.0 ± 1.4 |" in made.files[0].read_text()
    assert r"bare & 66.0 $\pm$ 1.4 & $-$38.0 $\pm$ 2.8" in (tmp_path / "table.tex").read_text()
    rows = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert [(row["data"], row["af"]) for row in rows] == [("a", "-38.0"), ("b", "-38.0")]
    assert made.tables[-1].header == ["strategy", "a AP", "a AF", "b AP", "b AF"]
    assert made.notes == []
    assert all(f"{name}: " in str(made) for name in ("AP", "AF", "FAF"))


@pytest.mark.parametrize(
    ("first", "second", "said", "tables"),
    [
        ({"protocol": {"edges": "full"}}, {"protocol": {"edges": "isolated"}}, "full and iso", 2),
        ({"training": {"epochs": 5}}, {"training": {"epochs": 200}}, "epochs: 5 and 200", 1),
        ({"fingerprint": "a1"}, {"fingerprint": "b2"}, "a1 and b2", 2),
    ],
)
def test_different_protocols_are_pointed_out(tmp_path, first, second, said, tables):
    folders = write(tmp_path / "a", entry(**first)), write(tmp_path / "b", entry(**second))
    made = cgl.report(*folders, figures=False)
    assert "different protocols" in str(made) and said in str(made)
    assert len(made.tables) == tables
    assert all(said in (folders[0] / name).read_text() for name in ("report.md", "table.tex"))
    assert [file.name for file in folders[1].iterdir()] == ["result.json"]


def test_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.setitem(STYLE, "savefig.dpi", 20)
    name = r"=my_graph [/b] | <i>50% $\frac$"
    made = cgl.report(write(tmp_path, entry("_mine:X", data=f"{name}/../x")))
    assert name in str(made) and "No budget figure" in str(made)
    assert {file.parent for file in made.files} == {tmp_path}
    assert r"=my_graph \[/b\] \| \<i\>50% \$\\frac\$" in made.files[0].read_text()
    assert r"50\% \$\textbackslash{}frac\$" in (tmp_path / "table.tex").read_text()
    assert f"'{name}" in (tmp_path / "table.csv").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "upgrade"),
        ('{"format": 1, "res', "damaged"),
        ("[]", "damaged"),
        ("{}", "names no format"),
        ('{"format": 1, "results": [{"strategy": "a", "runs": [{"matrix": [[1, 2]]}]}]}', "rows"),
    ],
)
def test_a_newer_or_damaged_result_is_refused(tmp_path, text, message):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(ValueError, match=rf"result\.json.*{message}"):
        cgl.report(tmp_path)


def test_the_example_prints_our_figures_beside_the_papers(tmp_path, capsys, monkeypatch, data_root):
    monkeypatch.setattr(figures, "KINDS", {})
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/paper_tables.py"))
    for preset, rows in example["PRINTED"].items():
        assert tuple(rows) == cgl.experiment.PRESETS[preset].strategies
    options = ["--data", "citeseer", "--seeds", "1", "--epochs", "1", "--out", str(tmp_path)]
    example["main"](["metaclgraph-paper", *options])
    ergnn = load_result(tmp_path)["results"][4]
    assert f"{ergnn['ap']:.1f} ± 0.0   46.81" in capsys.readouterr().out
