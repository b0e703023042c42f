"""Rerun Table 2 of MetaCLGraph or of SSRM, and print our figures beside the paper's.

python examples/paper_tables.py metaclgraph-paper --data citeseer
python examples/paper_tables.py ssrm-paper --data corafull ogbn-arxiv --sweep
"""

import argparse
from collections.abc import Sequence

import cgl_ext as cgl

# The data sets of each table, and each strategy's printed AP on them.
DATA = {
    "metaclgraph-paper": ("citeseer", "corafull", "ogbn-arxiv", "reddit"),
    "ssrm-paper": ("ogbn-arxiv", "corafull", "reddit"),
}
PRINTED = {
    "metaclgraph-paper": {  # Unal et al., TMLR 2023
        "bare": (31.49, 2.24, 4.85, 5.49),
        "ewc": (31.42, 15.02, 4.86, 8.88),
        "twp": (31.37, 16.21, 4.86, 11.75),
        "mas": (31.58, 6.85, 4.86, 12.58),
        "ergnn": (46.81, 2.26, 27.83, 37.64),
        "metaclgraph": (51.48, 64.73, 31.76, 67.66),
        "joint": (76.40, 81.56, 46.35, 98.33),
    },
    "ssrm-paper": {  # Su et al., ICML 2023
        "bare": (55.9, 58.2, 68.6),
        "joint": (92.5, 94.4, 98.3),
        "gem": (76.6, 88.6, 78.8),
        "gem+ssrm": (80.4, 91.8, 81.5),
        "ergnn": (86.5, 93.7, 95.1),
        "ergnn+ssrm": (91.2, 94.3, 97.5),
        "twp": (86.6, 88.1, 89.3),
        "twp+ssrm": (88.5, 90.2, 92.5),
    },
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Rerun a paper's table.")
    parser.add_argument("preset", choices=DATA)
    parser.add_argument("--data", nargs="+", help="by default all of the paper's data sets")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--sweep", action="store_true", help="choose among the paper's grid")
    parser.add_argument("--out", help="by default results/PRESET")
    options = parser.parse_args(arguments)
    preset, out = options.preset, options.out or f"results/{options.preset}"

    perform = cgl.sweep if options.sweep else cgl.run
    data = options.data or DATA[preset]
    result = perform(data, preset=preset, seeds=options.seeds, epochs=options.epochs, out=out)

    print(f"{'data':14}{'strategy':14}{'AP':>13}{'paper':>8}")
    for entry in result["results"]:
        printed = dict(zip(DATA[preset], PRINTED[preset][entry["strategy"]], strict=True))
        ours = f"{entry['ap']:.1f} ± {entry['ap_std']:.1f}"
        theirs = printed.get(entry["data"], "-")
        print(f"{entry['data']:14}{entry['strategy']:14}{ours:>13}{theirs:>8}")
    print(f"Tables and figures: {cgl.report(out).files[0]}")


if __name__ == "__main__":
    main()
