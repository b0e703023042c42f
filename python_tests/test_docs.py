"""The code in the docs, the docstrings and examples/ runs."""

import doctest
import importlib
import pkgutil
import re
import runpy
from itertools import takewhile
from operator import attrgetter
from pathlib import Path

import pytest

import cgl_ext as cgl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def before_pyg(page):
    """A page's samples up to the first that imports PyG, on which later ones may build."""
    return [*takewhile(lambda sample: "torch_geometric" not in sample, samples(page))]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs samples as one script, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(parts):
        Path("samples.py").write_text("\n".join(parts))
        runpy.run_path(str(tmp_path / "samples.py"))

    return run


@pytest.mark.parametrize("page", [*filter(before_pyg, PAGES)], ids=attrgetter("name"))
def test_the_samples_of_a_page_run(page, run):
    run(before_pyg(page))


@pytest.mark.parametrize("page", [*filter(before_pyg, PAGES)], ids=attrgetter("name"))
def test_the_samples_of_a_page_run_where_auto_finds_a_gpu(gpu, page, run):
    run(before_pyg(page))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if before_pyg(page) != samples(page)], ids=attrgetter("name")
)
def test_the_samples_that_need_pyg_run(pyg, page, run):
    run(samples(page))


@pytest.mark.parametrize("page", PAGES, ids=attrgetter("name"))
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_docstring_examples_give_what_they_show():
    names = [module.name for module in pkgutil.walk_packages(cgl.__path__, "cgl_ext.")]
    modules = [importlib.import_module(name) for name in names if "._" not in name]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_a_model_written_for_pyg_trains_on_our_layers():
    assert runpy.run_path(str(ROOT / "examples/pyg_model.py"))["main"]() > 0.8


def test_a_users_strategy_runs_by_name(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    names = ["bare", "own_strategy:DarkReplay", "own_strategy:DarkReplay+ssrm"]
    result = cgl.run(strategies=names, epochs=30, progress=False)
    bare, *replays = (entry["ap"] for entry in result["results"])
    assert min(replays) > bare + 20
