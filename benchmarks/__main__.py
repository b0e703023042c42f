"""Time the ops beside their peers, and print the ratios. benchmarks/runs.py times whole runs.

Other options go to pytest: --quick (about a minute), --device cuda, -k EXPRESSION, --scale (only
the largest streams), --seconds S.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from rich.console import Console
from rich.markdown import Markdown

from benchmarks import summary


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"), metavar="DIR")
    parser.add_argument(
        "--summarise",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="run nothing, and report on these saved .jsonl files; later ones take precedence",
    )
    options, for_pytest = parser.parse_known_args()
    options.out.mkdir(parents=True, exist_ok=True)
    files, status = options.summarise, 0
    if not files:
        files = [options.out / time.strftime("%Y%m%d-%H%M%S.jsonl")]
        command = [sys.executable, "-m", "pytest", str(Path(__file__).parent), "--benchmark-quiet"]
        status = subprocess.call([*command, f"--results={files[0]}", "--tb=short", *for_pytest])
        if not files[0].exists():
            return status or "no case gave a result"
    try:
        cases = summary.load(files)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    overview = summary.overview(cases)
    report = f"{overview}\n\n{summary.case_table(cases)}".strip()
    (options.out / "summary.md").write_text(report + "\n", encoding="utf-8")
    Console(width=max(130, Console().width)).print(Markdown(overview))
    print(f"The summary of {', '.join(map(str, files))} is in {options.out}")
    return status


if __name__ == "__main__":
    sys.exit(main())
