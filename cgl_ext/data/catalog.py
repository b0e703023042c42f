"""The named data sets: where each is published, and where other libraries leave it on disk."""

from dataclasses import dataclass, field

REDDIT_FILES = ("reddit_data.npz", "reddit_graph.npz")
OGB_FILES = (
    "edge.csv.gz",
    "node-label.csv.gz",
    "num-node-list.csv.gz",
    "num-edge-list.csv.gz",
    "node-feat.csv.gz",
)
OGB_YEARS = "node_year.csv.gz"
OGB_SPLIT = ("train.csv.gz", "valid.csv.gz", "test.csv.gz")


@dataclass(frozen=True)
class Entry:
    """One named data set.

    Attributes:
        url: The address of a zip archive that holds `files`, or of the folder that holds them.
        files: What the reader needs; the first is the one to look for on disk.
        elsewhere: Patterns for that first file under a data root, as PyG, DGL or ogb leave it.
        sha256: Checksums by file name, where known.
    """

    url: str
    files: tuple[str, ...]
    elsewhere: tuple[str, ...]
    sha256: dict[str, str] = field(default_factory=dict)


def _planetoid(name: str, dgl_name: str, sha256: dict[str, str]) -> Entry:
    files = {f"ind.{name}.{part}": digest for part, digest in sha256.items()}
    return Entry(
        "https://github.com/kimiyoung/planetoid/raw/master/data/",
        tuple(files),
        (f"{name}/raw/ind.{name}.allx", f"{dgl_name}*/ind.{dgl_name}.allx"),
        files,
    )


def _ogb(name: str, *more_files: str) -> Entry:
    files = (*OGB_FILES, *more_files)
    return Entry(
        f"https://snap.stanford.edu/ogb/data/nodeproppred/{name}.zip",
        files,
        tuple(f"{home}/raw/{files[0]}" for home in (f"ogbn_{name}", f"ogbn_{name}_???", name)),
    )


CATALOG = {
    "citeseer": _planetoid(
        "citeseer",
        "citeseer",
        {
            "allx": "2ac30345d95c9ec933a817ee0bdd6a5f077f8c184a20e696910192d534414668",
            "ally": "f704b2d986dde6c2669934de1f3ae5696a6cf9455c0f6b2646a2d135ea0a1c95",
            "tx": "539a8906a2da97628d212f2fdd668c109a8b3f0d36574b59e5d3fd5b5303da21",
            "ty": "55e5bd1ba1e733a04598753ad1a8d57957f4b8f89e74519f41f4f4938767e4ce",
            "graph": "d79a4ef9d3e7169aee8946145f6b7306e35bc79bffad26346cfb94e10e9912a7",
            "test.index": "2af990671580b6b2df5d158d1038f8292e30c9cd821b5453f399659b25b723d4",
        },
    ),
    "cora": _planetoid(
        "cora",
        "cora_v2",
        {
            "allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
            "ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
            "tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
            "ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
            "graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
            "test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
        },
    ),
    "pubmed": _planetoid(
        "pubmed",
        "pubmed",
        {
            "allx": "508e538e2abdccdd54c4d3e9f49d638b4af7107d85845f66ddea5a5152658b7e",
            "ally": "0c37bbe3b5014ec365e9d393cf4791925e5ed94fb194305d74f064a8d7b50f0e",
            "tx": "4eb5f5d0f30f26497eb0ac6ac9719d09c67e284f1ed0385c93f3ef27a671da3d",
            "ty": "ee2e0d4819d9fbcc403689c3bf2e49face401b605932f093bc58ab6461130fdd",
            "graph": "5b89f0036ca22909471f1e6558eb42fa06e0c730a577bde5b058b40638f81dc9",
            "test.index": "b101d421688bbaecbd82e8a18f1e282378d6830f3a37666f28ebc47f844341b5",
        },
    ),
    "corafull": Entry(
        "https://github.com/abojchevski/graph2gauss/raw/master/data/",
        ("cora.npz",),
        ("cora/raw/cora.npz", "cora_full*/cora_full.npz", "cora_full.npz", "corafull.npz"),
    ),
    "ogbn-arxiv": _ogb("arxiv", OGB_YEARS),
    "ogbn-products": _ogb("products"),
    "reddit": Entry(
        "https://data.dgl.ai/dataset/reddit.zip",
        REDDIT_FILES,
        (f"reddit*/{REDDIT_FILES[0]}", f"raw/{REDDIT_FILES[0]}"),
    ),
}

NAMES = tuple(CATALOG)
