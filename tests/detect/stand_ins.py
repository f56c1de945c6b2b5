"""Slurm's commands, with answers that a test chooses."""

import shlex
import subprocess
import time

from tests.support import header_of


def node(name, gres="(null)", used=None, partitions="main", reason="", **more):
    """As `scontrol --details --oneliner show node` prints it."""
    fields = {"CPUAlloc": 0, "CPUEfctv": 32, "CPUTot": 32, "AvailableFeatures": "(null)", "Gres": gres}
    fields |= {"GresUsed": used or "gpu:0", "RealMemory": 128000, "AllocMem": 0, "State": "IDLE", "Owner": "N/A"}
    fields |= {"MCS_label": "N/A", "Partitions": partitions} | more
    text = " ".join(f"{key}={value}" for key, value in fields.items() if value is not None)
    return f"NodeName={name} Arch=x86_64 {text}  OS=Linux 5.14 #1 SMP{f' Reason={reason}' * bool(reason)}\n"


def pending(partition="main", reason="Priority", tasks="N/A", constraint="(null)", per="node", gres="gres/gpu:1"):
    requests = [gres if per == each else "N/A" for each in ("job", "node", "socket", "task")]
    return "\x1f".join((tasks, partition, reason, constraint, *requests)) + "\n"


class Slurm:
    """Takes the place of `subprocess.run` in the client.

    `answers` has a command's output by one of its words, or an exception or an exit status and a message. `waits` has,
    for `--test-only`, the seconds until a job starts or such a failure, by partition or by partition and GRES.
    """

    def __init__(self, monkeypatch):
        self.answers, self.waits, self.calls, self.asked = {}, {}, [], []
        monkeypatch.setattr("hpcjobs.slurm.client.subprocess", self)

    TimeoutExpired = subprocess.TimeoutExpired

    def run(self, command, input, timeout, **_):
        self.calls.append((shlex.join(command), timeout))
        if "--test-only" in command:
            header = header_of(input)
            self.asked.append(header)
            name = header.get("partition", "")
            answer = self.waits.get((name, header.get("gres")), self.waits.get(name, 0))
        else:
            answer = next((self.answers[word] for word in reversed(command) if word in self.answers), "")
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, int):
            place = f"on nodes {name}1 in partition {name}"
            said = f"sbatch: Job 7 to start at {int(time.time()) + answer} using 1 processors {place}"
            return subprocess.CompletedProcess(command, 0, "", said)
        status, text = answer if isinstance(answer, tuple) else (0, answer)
        return subprocess.CompletedProcess(command, status, "" if status else text, text if status else "")
