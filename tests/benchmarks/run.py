"""Run the benchmarks on one core and print a Markdown table for each.

Usage: python tests/benchmarks/run.py [topic ...], where bench_<topic>.py is in this folder.
"""

import importlib
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", TQDM_DISABLE="1")
    found = sorted(
        path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
    )
    for topic in sys.argv[1:] or found:
        print(
            f"\n{topic}\n\n| Work | ssl_rates | Alternative | Gain | Note |\n|---|---|---|---|---|"
        )
        for row in importlib.import_module(f"bench_{topic}").run():
            print(row, flush=True)
