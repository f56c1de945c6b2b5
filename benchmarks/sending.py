"""How many bytes a project of 5,000 files takes to send. Run it as root: it starts a test cluster.

The bytes are all that the laptop's network interface sent and received during the command, with those of TCP and ssh.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAB = str(Path(__file__).parent.parent / "tests/lab/lab")
FILES = 5000


def traffic():
    counts = next(line for line in Path("/proc/net/dev").read_text().splitlines() if "eth0:" in line).split(":")[1]
    return int(counts.split()[8]), int(counts.split()[0])


def on_laptop():
    def row(change):
        before, start = traffic(), time.perf_counter()
        subprocess.run([*hpcjobs, "submit", "job.yaml"], check=True, capture_output=True)
        sent, received = (round((now - then) / 1000) for now, then in zip(traffic(), before, strict=True))
        print(f"| {change} | {sent:,} | {received:,} | {time.perf_counter() - start:.1f} |", flush=True)

    hpcjobs, numbers = [sys.executable, "-m", "hpcjobs", "--host", "lab"], random.Random(0)
    subprocess.run(["git", "init", "-q", "project"], check=True)
    os.chdir("project")
    for index in range(FILES):
        path = Path(f"src/package_{index // 50}/module_{index}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"value_{line} = {numbers.random()}\n" for line in range(150)))
    Path("job.yaml").write_text(json.dumps({"time": "5m", "run": "hostname"}))
    subprocess.run([*hpcjobs, "status"], check=True, capture_output=True)  # This sends hpcjobs itself.
    size = sum(path.stat().st_size for path in Path("src").rglob("*.py"))
    print(f"| `submit` of {FILES:,} files, {size / 1e6:.0f} MB | KB sent | KB received | Seconds |\n|---|---|---|---|")
    row("the first time")
    row("with no change")
    path.write_text(f"{path.read_text()}one_more = 1\n")
    row("with one line changed")
    os.rename("src", "lib")
    row("with every file moved")


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        os.environ["LAB"] = f"{folder}/lab"
        os.environ.pop("HPCJOBS_HOME", None)
        subprocess.run([LAB, "up", "--ssh"], check=True)
        try:
            subprocess.run([LAB, "run", "--laptop", sys.executable, os.path.abspath(__file__), "laptop"], check=True)
        finally:
            subprocess.run([LAB, "down"], check=True)


if __name__ == "__main__":
    on_laptop() if sys.argv[1:] else main()
