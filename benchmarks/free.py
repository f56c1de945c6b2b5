"""`hpcjobs free` on large clusters, beside a small one.

Run it with the Python that has hpcjobs. Stand-ins print Slurm's answers from files, so the time is hpcjobs' own.
"""

import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 7
PARTITIONS = 20
CARDS = ("v100", "a100", "a40", "h100", "l40s")
CLUSTERS = ((100, True), (1000, True), (10_000, True), (10_000, False))  # Nodes, and whether Slurm knows the types.
STAND_IN = '#!/bin/sh\necho >>"${0%/*}/calls"\nfor last; do :; done\nexec cat "$0.${last##*[:=,]}"\n'


def node(number, is_typed, chance):
    """As Slurm 24.11 prints it. Every node has GPUs, three partitions, and a load and a feature of its own."""
    card, used = CARDS[number % len(CARDS)], chance.randrange(9)
    gres, features = f"gpu:{card}" if is_typed else "gpu", f"{card},ib,group{number // 40},serial{number}"
    cpus, memory = used * chance.randrange(1, 9), used * chance.randrange(1000, 60_000)
    return (
        f"NodeName=n{number} Arch=x86_64 CoresPerSocket=32  CPUAlloc={cpus} CPUEfctv=64 CPUTot=64 CPULoad=0.72 "
        f"AvailableFeatures={features} ActiveFeatures={features} Gres={gres}:8(S:0-1) GresDrain=N/A "
        f"GresUsed={gres}:{used}(IDX:0-{used}) NodeAddr=n{number} NodeHostName=n{number} Version=24.11.5 "
        "OS=Linux 5.14.0 #1 SMP PREEMPT_DYNAMIC Tue Jan 1 00:00:00 UTC 2025  "
        f"RealMemory=512000 AllocMem={memory} FreeMem={chance.randrange(500_000)} Sockets=2 Boards=1 "
        f"State={'MIXED' if used else 'IDLE'}{'+DRAIN' * (number % 50 == 0)} ThreadsPerCore=1 TmpDisk=0 Weight=1 "
        f"Owner=N/A MCS_label=N/A Partitions=p0,p1,p{2 + number % (PARTITIONS - 2)}  BootTime=2025-01-01T00:00:00 "
        "SlurmdStartTime=2025-01-01T00:00:00 LastBusyTime=2025-01-01T00:00:00 ResumeAfterTime=None "
        f"CfgTRES=cpu=64,mem=500G,billing=64,gres/gpu=8 AllocTRES=cpu={cpus},mem={memory}M,gres/gpu={used} "
        "CurrentWatts=0 AveWatts=0\n"
    )


def pending_job(chance):
    gres = f"gres/gpu:{chance.choice(('', *(f'{card}:' for card in CARDS)))}{chance.randrange(1, 9)}"
    tasks = f"{chance.randrange(50)}-99" if chance.random() < 0.1 else "N/A"
    partition, reason = f"p{chance.randrange(PARTITIONS)}", chance.choice(("Priority", "Priority", "Dependency"))
    constraint = f"group{chance.randrange(30)}|nvlink" if chance.random() < 0.1 else "(null)"
    return "\x1f".join((tasks, partition, reason, constraint, "N/A", gres, "N/A", "N/A")) + "\n"


def write_cluster(folder, nodes, is_typed):
    chance = random.Random(0)
    answers = {
        "scontrol.config": "ClusterName = big\nAccountingStorageEnforce = associations,limits,qos\n",
        "scontrol.partition": "".join(
            f"PartitionName=p{each} MaxTime=UNLIMITED Nodes=n[0-{nodes - 1}] State=UP\n" for each in range(PARTITIONS)
        ),
        "scontrol.node": "".join(node(number, is_typed, chance) for number in range(nodes)),
        "scontrol.reservation": "No reservations in the system\n",
        "squeue.": "".join(pending_job(chance) for _ in range(2 * nodes)),
        "sacctmgr.GrpSubmitJobs": "Cluster|Account|User|QOS\nbig|physics|me|normal\n",
    }
    folder.mkdir()
    for name, text in answers.items():
        (folder / name).write_text(text)
        (folder / name.partition(".")[0]).write_text(STAND_IN)
        (folder / name.partition(".")[0]).chmod(0o755)


def measure(folder, nodes):
    """Seconds on the clock, and CPU seconds."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "hpcjobs", "free", "--json"]
    output = subprocess.check_output(command, env={**os.environ, "PATH": f"{folder}:/usr/bin:/bin"})
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert sum(row["total"] for row in json.loads(output)["gpus"]) == nodes * 8 * 3
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    with tempfile.TemporaryDirectory() as name:
        folders = {cluster: Path(name, "{}-{}".format(*cluster)) for cluster in CLUSTERS}
        for cluster, folder in folders.items():
            write_cluster(folder, *cluster)
        rounds = [[measure(folder, nodes) for (nodes, _), folder in folders.items()] for _ in range(ROUNDS)]
        medians = [list(map(statistics.median, zip(*each, strict=True))) for each in zip(*rounds, strict=True)]
        print("| Nodes | GPU types | Pending jobs | Seconds | CPU s | Ratio of CPU time | Slurm calls |")
        print("|---|---|---|---|---|---|---|")
        for ((nodes, is_typed), folder), (seconds, cpu) in zip(folders.items(), medians, strict=True):
            size = f"{nodes:,} | {'in GRES' if is_typed else 'in features'} | {2 * nodes:,}"
            calls = len((folder / "calls").read_text()) // ROUNDS
            print(f"| {size} | {seconds:.2f} | {cpu:.2f} | {cpu / medians[0][1]:.2f} | {calls} |")


if __name__ == "__main__":
    main()
