"""What a command from a laptop costs beside the same one on the login node. Run it as root: it starts a test cluster.

The figures are wall seconds, as the median of interleaved rounds. The lab's network adds no delay.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

LAB = str(Path(__file__).parent.parent / "tests/lab/lab")
HPCJOBS = [sys.executable, "-m", "hpcjobs"]
ROUNDS, RUNS = 21, 10
# Timed inside the lab, since entering it takes longer on the laptop than on the login node.
TIMER = """
import json, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(json.dumps(time.perf_counter() - start))
"""


def lab(*words):
    return subprocess.run([LAB, *words], check=True, stdout=subprocess.PIPE, cwd="/").stdout


def seconds(*words, on_laptop=True):
    return json.loads(lab("run", *["--laptop"] * on_laptop, sys.executable, "-c", TIMER, *words))


def measure():
    first = seconds(*HPCJOBS, "--host", "lab", "status")
    lab("run", "--laptop", *HPCJOBS, "init", "--host", "lab")
    submit = 'cd && echo "run: true" >job.yaml && for _ in $(seq "$0"); do "$@" submit job.yaml --wait 2>&1; done'
    lab("run", "bash", "-ec", submit, str(RUNS), *HPCJOBS)
    samples = {"on the login node": [], "from the laptop": [], "from the laptop, with `multiplex: false`": []}
    lab("run", "--laptop", "bash", "-c", "mkdir single && echo 'hosts: {lab: {multiplex: false}}' >single/config.yaml")
    for _ in range(ROUNDS):
        local, kept, single = samples.values()
        local.append(seconds(*HPCJOBS, "status", on_laptop=False))
        kept.append(seconds(*HPCJOBS, "status"))
        single.append(seconds("env", "HPCJOBS_HOME=single", *HPCJOBS, "--host", "lab", "status"))
    medians = {name: statistics.median(found) for name, found in samples.items()}
    medians["the first time, which sends hpcjobs (one round)"] = first
    print(f"| `status` of {RUNS} runs | Seconds | More than on the login node |\n|---|---|---|")
    for name, median in medians.items():
        print(f"| {name} | {median:.2f} | {median - medians['on the login node']:.2f} |")


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        os.environ["LAB"] = f"{folder}/lab"
        os.environ.pop("HPCJOBS_HOME", None)
        lab("up", "--ssh")
        try:
            measure()
        finally:
            lab("down")


if __name__ == "__main__":
    main()
