import hashlib
import io
import socket
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest
from published_files import (
    assert_is_small,
    write_csr_npz,
    write_ogb,
    write_planetoid,
    write_reddit,
)

from cgl_ext.data import load_dataset
from cgl_ext.data.catalog import CATALOG, NAMES


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path[1:])
        self.server.before_answer()
        content = self.server.files.get(self.path[1:])
        if content is None:
            return self.send_error(404)
        self.send_response(200)
        if self.server.says_length:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if self.server.cuts else content)

    def log_message(self, *_):
        pass


def zipped(folder):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(folder))
        archive.writestr("../outside.txt", "never kept")
    return content.getvalue()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Small files in each named data set's real format, by their names on the server."""
    plain, packed = tmp_path_factory.mktemp("plain"), tmp_path_factory.mktemp("packed")
    for name in ("citeseer", "cora", "pubmed"):
        write_planetoid(plain, name)
    write_csr_npz(plain / "cora.npz")
    write_reddit(packed / "reddit")
    for name in ("arxiv", "products"):
        write_ogb(packed / name / name)
    files = {file.name: file.read_bytes() for file in plain.iterdir()}
    return files | {f"{folder.name}.zip": zipped(folder) for folder in packed.iterdir()}


def point_at(monkeypatch, port, files):
    for name, entry in CATALOG.items():
        url = f"http://127.0.0.1:{port}/{entry.url.rpartition('/')[2]}"
        sha256 = {file: hashlib.sha256(files[file]).hexdigest() for file in entry.sha256}
        monkeypatch.setitem(CATALOG, name, replace(entry, url=url, sha256=sha256))


@pytest.fixture
def server(published, tmp_path, monkeypatch):
    """A loopback server that stands in for every publisher, and an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.before_answer = dict(published), [], lambda: None
        server.cuts, server.says_length = False, True
        point_at(monkeypatch, server.server_port, published)
        monkeypatch.setenv("CGL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("CGL_DATA_ROOT", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.shutdown()


def cached(tmp_path):
    files = filter(Path.is_file, (tmp_path / "cache").rglob("*"))
    return sorted(file.name for file in files if file.suffix != ".lock")


@pytest.mark.parametrize("name", NAMES)
def test_downloads_once(server, tmp_path, capsys, name):
    dataset = load_dataset(name)
    assert_is_small(dataset)
    assert (dataset.name, dataset.directed) == (name, name == "ogbn-arxiv")
    assert cached(tmp_path) == sorted(CATALOG[name].files)
    shown = capsys.readouterr()
    assert "Downloading" in shown.err
    assert shown.out == ""
    server.asked.clear()
    assert_is_small(load_dataset(name.upper().replace("-", "_")))
    assert server.asked == []


@pytest.mark.parametrize("says_length", [True, False])
@pytest.mark.parametrize("name", ["cora", "corafull", "reddit"])
def test_a_cut_download_leaves_nothing(server, tmp_path, name, says_length):
    server.cuts, server.says_length = True, says_length
    with pytest.raises(OSError, match=f"could not download {name}: .*(cut short|SHA256)"):
        load_dataset(name)
    assert cached(tmp_path) == []
    server.cuts = False
    assert_is_small(load_dataset(name))


def test_a_moved_file(server, tmp_path):
    del server.files["ind.cora.graph"]
    with pytest.raises(OSError, match="404"):
        load_dataset("cora")
    assert cached(tmp_path) == []


def test_no_network_says_where_to_put_the_files(server, published, tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        point_at(monkeypatch, deaf.getsockname()[1], published)
        with pytest.raises(OSError, match="cannot be reached") as error:
            load_dataset("reddit")
        write_reddit(Path(str(error.value).rpartition("put them in ")[2]))
        assert_is_small(load_dataset("reddit"))


def test_what_a_killed_download_left_is_cleared(server, tmp_path):
    write_csr_npz(tmp_path / "cache" / ".corafull.partial" / "half.npz")
    assert_is_small(load_dataset("corafull"))
    assert cached(tmp_path) == ["cora.npz"]


LOADS_ARXIV = """
import dataclasses, os, sys
from cgl_ext.data import catalog, load_dataset
os.close(0)
catalog.CATALOG["ogbn-arxiv"] = dataclasses.replace(catalog.CATALOG["ogbn-arxiv"], url=sys.argv[1])
print("ready", flush=True)
print(load_dataset("ogbn-arxiv").num_nodes, "ogb" in sys.modules)
"""


def test_two_processes_share_an_empty_cache_with_no_standard_input(server):
    both_ready = threading.Event()
    server.before_answer = both_ready.wait
    command = [sys.executable, "-c", LOADS_ARXIV, CATALOG["ogbn-arxiv"].url]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        started = [process.stdout.readline() for process in (one, two)]
        threading.Timer(0.5, both_ready.set).start()  # time for the second to meet the lock
        assert started == ["ready\n"] * 2
        assert [process.stdout.read() for process in (one, two)] == ["60 False\n"] * 2
    assert server.asked == ["arxiv.zip"]


@pytest.mark.parametrize(
    ("name", "write", "place"),
    [
        ("cora", write_planetoid, "cora"),
        ("cora", write_planetoid, "Cora/raw"),
        ("cora", write_planetoid, "Planetoid/Cora/raw"),
        ("cora", lambda folder: write_planetoid(folder, "cora_v2"), "cora_v2_d697a464"),
        ("corafull", write_csr_npz, "cora/raw/cora.npz"),
        ("corafull", write_csr_npz, "cora_full_659301ee/cora_full.npz"),
        ("reddit", write_reddit, "Reddit/raw"),
        ("reddit", write_reddit, "reddit_69f818f5"),
        ("ogbn-arxiv", write_ogb, "ogbn_arxiv"),
        ("ogbn-products", write_ogb, "dataset/ogbn_products"),
    ],
)
def test_found_where_other_libraries_left_it(server, tmp_path, monkeypatch, name, write, place):
    write(tmp_path / "root" / place)
    monkeypatch.setenv("CGL_DATA_ROOT", str(tmp_path / "root"))
    dataset = load_dataset(name)
    assert_is_small(dataset)
    assert (dataset.name, server.asked) == (name, [])


def test_a_partial_copy_or_a_namesake_is_passed_over(server, tmp_path, monkeypatch):
    (write_ogb(tmp_path / "ogbn_arxiv") / "raw" / "node-feat.csv.gz").unlink()
    (tmp_path / "ogbn-arxiv").mkdir()
    monkeypatch.chdir(tmp_path)
    assert_is_small(load_dataset("ogbn-arxiv", tmp_path))
    assert server.asked == ["arxiv.zip"]


@pytest.mark.parametrize("name", ["citeseer", "cora", "pubmed"])
def test_checksums_are_those_of_the_real_files(data_root, name):
    for file, sha256 in CATALOG[name].sha256.items():
        assert hashlib.sha256((data_root / name / file).read_bytes()).hexdigest() == sha256


@pytest.mark.parametrize("name", ["ogbn-arxiv", "ogbn-products"])
def test_addresses_are_those_of_ogb(name):
    table = (Path(find_spec("ogb").origin).parent / "nodeproppred/master.csv").read_text()
    assert CATALOG[name].url.replace("https:", "http:") in table
