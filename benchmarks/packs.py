"""300 trivial points as a job array and as one pack, on the same number of cores.

Usage, on a login node: python benchmarks/packs.py [CORES...]. On the test cluster, put `tests/lab/lab run` before it.
A time runs from the submission to the end of the last point.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from hpcjobs import api

POINTS = 300
ROUNDS = 3  # Of the pack. The array takes minutes, and runs once.
RECIPE = f"cpus: 1\ntime: 10s\nrun: /bin/true\nsweep: {{env.I: {{range: {POINTS}}}}}\n"


def seconds(keys):
    Path("job.yaml").write_text(RECIPE + keys)
    start = time.time()
    run = api.submit("job.yaml")
    assert run.wait() == "COMPLETED", run.dir
    ends = [path.stat().st_mtime for path in run.dir.glob("*/exit_status")]
    assert len(ends) == POINTS, run.dir
    return max(ends) - start


def packed(cores):
    return statistics.median(seconds(f"pack: {{parallel: {cores}}}") for _ in range(ROUNDS))


def main():
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        os.chdir(folder)
        os.environ["HPCJOBS_HOME"] = f"{folder}/home"
        print(f"One after another, with the submission and the wait: {packed(1) / POINTS * 1000:.0f} ms a point\n")
        print("| Cores | Array, s | Pack, s | Ratio |\n|---|---|---|---|")
        for cores in map(int, sys.argv[1:] or ["2", "4", "8"]):
            array, pack = seconds(f"max_parallel: {cores}"), packed(cores)
            print(f"| {cores} | {array:.1f} | {pack:.1f} | {array / pack:.1f} |", flush=True)


if __name__ == "__main__":
    main()
