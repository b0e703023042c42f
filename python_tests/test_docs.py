"""The code in the docs, the docstrings and examples/ runs."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import cgl_ext as cgl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(samples, PAGES)], ids=lambda page: page.name)
def test_the_samples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "samples.py"
    script.write_text("\n".join(samples(page)))
    runpy.run_path(str(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_docstring_examples_give_what_they_show():
    names = [module.name for module in pkgutil.walk_packages(cgl.__path__, "cgl_ext.")]
    modules = [importlib.import_module(name) for name in names if "._" not in name]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_the_ops_train_inside_a_pyg_model():
    assert runpy.run_path(str(ROOT / "examples/pyg_model.py"))["main"]() > 0.8


def test_a_users_strategy_runs_by_name(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    names = ["bare", "own_strategy:DarkReplay", "own_strategy:DarkReplay+ssrm"]
    result = cgl.run(strategies=names, epochs=30, progress=False)
    bare, *replays = (entry["ap"] for entry in result["results"])
    assert min(replays) > bare + 20
