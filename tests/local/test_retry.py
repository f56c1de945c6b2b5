"""What a job with `retry` decides, before a stand-in for Slurm. tests/cluster/test_retry.py has the real one."""

import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from hpcjobs import api
from hpcjobs.lifecycle.retry import main
from hpcjobs.runs.retries import NOT_TO_RUN, RETRIES
from tests.support import header_of, shellcheck

MEMORY = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed."
STALE = "OSError: [Errno 116] Stale file handle"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
CANCEL = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-10T15:27:25 ***"
NO_SUCH_NODES = "allocation failure: Requested node configuration is not available"
CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4000"
TORCH = "/env/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"


def raised(exception, code="raise error", file="train.py"):
    return f'Traceback (most recent call last):\n  File "{file}", line 9, in main\n    {code}\n{exception}'


class Slurm:
    """It has one job, 7. `refuses` gives what a command says when it fails."""

    def __init__(self, project, monkeypatch):
        self.project, self.monkeypatch = project, monkeypatch
        self.state, self.restarts, self.memory, self.nodes, self.may_requeue = "PENDING", 0, 4096, "n1", 1
        self.changes, self.findings, self.refuses = [], [], lambda command: None
        stand_in = SimpleNamespace(run=self._run, TimeoutExpired=subprocess.TimeoutExpired)
        monkeypatch.setattr("hpcjobs.slurm.client.subprocess", stand_in)
        monkeypatch.setattr("hpcjobs.lifecycle.retry.job._PAUSES", (0,))

    def _run(self, words, **_):
        command = " ".join(words)
        if refusal := self.refuses(command):
            return subprocess.CompletedProcess(words, 1, "", refusal)
        return subprocess.CompletedProcess(words, 0, self._answer(command), "")

    def _answer(self, command):
        if command.startswith("scontrol requeue"):
            self.state, self.restarts = "PENDING", self.restarts + 1
        elif command.startswith("scancel"):
            self.state = "CANCELLED"
        elif command.startswith("scontrol update") and "Requeue" not in command:
            self.changes += command.split()[3:]
            self.memory = int(command.partition("MinMemoryNode=")[2] or self.memory)
        elif "JobArrayID" in command:
            row = ["7", self.state, "0:0", str(self.restarts), "None", "job", "", f"{self.run.dir}/job.sh", ""]
            return "JOBID\x1f\n" + "\x1f".join(row)
        answers = {
            "--parsable": "7",
            "Requeue:": self.may_requeue,
            "tres-alloc": f"cpu=1,mem={self.memory}M,node=1",
            "show partition": "MaxMemPerCPU=2000",
        }
        return next((str(answer) for word, answer in answers.items() if word in command), "")

    def submit(self, recipe="retry: 2"):
        self.project.write("job.yaml", f"time: 1h\nrun: python train.py\n{recipe}\n")
        self.run = api.submit("job.yaml", check=False, notify=self.findings.append)
        self.log = Path(*self.run.logs.values())
        return self

    def call(self, event, restart):
        options = (self.run.dir / "job.sh").read_text().partition('hpcjobs.retry.sh" ')[2].partition("\n")[0].split()
        own = [f"--run={self.run.dir}", f"--folder={self.run.dir}", "--job=7", f"--nodes={self.nodes}"]
        self.monkeypatch.setattr(sys, "argv", ["-c", *own, f"--restart={restart}", *options, event])
        main()

    def start(self):
        self.state, self.started = "RUNNING", self.restarts
        self.log.touch()
        (self.run.dir / "exit_status").unlink(missing_ok=True)
        self.call("start", self.started)
        return self

    def end(self, *lines, status=1, state="RUNNING"):
        """Whether it was requeued."""
        with self.log.open("a") as log:
            log.writelines(f"{line}\n" for line in lines)
        if status is not None:
            (self.run.dir / "exit_status").write_text(f"{status}\n")
        self.state = state
        self.call("end", self.started)
        self.state = "FAILED" if self.state == state else self.state
        return self.state == "PENDING"

    @property
    def notes(self):
        return api.status(self.run).jobs[0].retry_notes


@pytest.fixture
def slurm(project, monkeypatch):
    return Slurm(project, monkeypatch)


@pytest.mark.parametrize(
    ("line", "changes"),
    [
        (MEMORY, ["MinMemoryNode=8192"]),
        ("MemoryError", ["MinMemoryNode=8192"]),
        (ECC, ["ExcNodeList=old,n1"]),
        (STALE, []),
        ("ConnectionResetError: [Errno 104] Connection reset by peer", []),
        ("TimeoutError: [Errno 110] Connection timed out", []),
        ("hpcjobs: error: the job stalled: no output and no file for 1200 s; stacks: /a/stacks/7.0", []),
        (raised("RuntimeError: Connection reset by peer"), []),
        (raised("RuntimeError: NCCL error: remote process exited or there was a network error", "wait()", TORCH), []),
        (raised("RuntimeError: cannot read a shard: Stale file handle", "read()"), []),
        (f"{raised(STALE)}\n{raised('KeyError: 3')}", None),
        (STALE + "\nstep 7" * 20, None),
        (raised(CLOSED, "wait()", TORCH), None),
        (raised("RuntimeError: row 3 holds the text Connection reset by peer"), None),
        (raised("BadReply: expected 200, got 503 Service Unavailable"), None),
        ("ZeroDivisionError: division by zero", None),
        ("ValueError: bad row: 'Connection timed out'", None),
        ("[rank1]: AssertionError: expected 'Stale file handle'", None),
        ("BrokenPipeError: [Errno 32] Broken pipe", None),
        ("ConnectionRefusedError: [Errno 111] Connection refused", None),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB", None),
        ("srun: error: n1: task 0: Killed", None),
        ("step 40", None),
    ],
)
def test_the_cause_picks_the_cure(slurm, line, changes):
    is_retried = slurm.submit("retry: 2\nsbatch: {exclude: old}").start().end(line)
    assert (slurm.changes if is_retried else None) == changes
    assert [note.split()[0] for note in slurm.notes] == ["retry" if is_retried else "not"]


def test_retries_run_out_and_resume_gives_new_ones(slurm):
    slurm.submit()
    assert [slurm.start().end(line) for line in (MEMORY, STALE, STALE)] == [True, True, False]
    assert [note.partition(":")[0] for note in slurm.notes[:2]] == [
        "retry 1 of 2, with 8G of memory",
        "retry 2 of 2, as it was",
    ]
    assert slurm.notes[2:] == ("not retried: all 2 retries are used",)
    api.resume(slurm.run)
    slurm.restarts = 0
    assert slurm.start().end(STALE)
    assert len(slurm.notes) == 1


def test_an_earlier_attempts_lines_do_not_count_in_either_log(slurm):
    slurm.submit("retry: 3\nsbatch: {error: errors.log}").start()
    slurm.project.write("errors.log", f"{MEMORY}\n")
    assert slurm.end(MEMORY)
    assert not slurm.start().end()
    assert slurm.notes[-1] == "not retried: the cause is not known"


@pytest.mark.parametrize(
    ("recipe", "most", "limit"),
    [
        ("retry: {max_memory: 5G}", 5120, "`max_memory`"),
        ("retry: 2\ncluster: {partitions: {p: {max_memory_per_node: 6G}}}", 6144, "its partition"),
        ("retry: 2\ncluster: {partitions: {p: {node_types: [{memory: 7000M}]}}}", 7000, "its partition"),
        ("retry: 2\ncluster: {partitions: {p: {max_memory_per_cpu: 1G, max_cpus: 5}}}", 5120, "its partition"),
    ],
)
def test_memory_stops_at_its_limit(slurm, recipe, most, limit):
    slurm.submit(f"memory: 4G\n{recipe}")
    assert [slurm.start().end(MEMORY) for _ in range(2)] == [True, False]
    assert slurm.memory == most
    assert f"{limit} allows no more" in slurm.notes[-1]


def test_without_a_profile_the_controller_sets_the_limit(slurm):
    slurm.refuses = lambda command: any(f"--mincpus={cpus}" in command for cpus in (4, 5)) and NO_SUCH_NODES
    assert slurm.submit().start().end(MEMORY)
    assert 5800 < slurm.memory <= 6000


def test_a_full_queue_says_nothing_against_a_change(slurm):
    slurm.refuses = lambda command: "--test-only" in command and "sbatch: error: QOSMaxSubmitJobPerUserLimit"
    assert slurm.submit().start().end(MEMORY)
    assert slurm.memory == 8192


def test_a_job_that_needs_the_faulty_node_does_not_wait_for_ever(slurm):
    slurm.refuses = lambda command: "--exclude" in command and NO_SUCH_NODES
    assert not slurm.submit().start().end(ECC)
    assert slurm.notes == ("not retried: the job cannot run without n1",)


@pytest.mark.parametrize(
    ("lines", "node"),
    [
        ([f"[rank5]: {ECC}", "srun: error: n1: task 0: Exited with exit code 1"], "n3"),
        ([ECC, "srun: error: n1: task 0: Terminated", "srun: error: n2: task 1: Exited with exit code 1"], "n2"),
        (["srun: error: Node failure on n4"], "n4"),
    ],
)
def test_only_the_faulty_one_of_several_nodes_is_excluded(slurm, lines, node):
    slurm.nodes = "n[1-4]"
    assert slurm.submit("retry: 1\nnodes: 4\nprocesses: 2\nlauncher: torchrun").start().end(*lines)
    assert slurm.changes == [f"ExcNodeList={node}"]


@pytest.mark.parametrize(
    ("lines", "status", "is_retried"),
    [
        ([MEMORY, CANCEL], 143, False),
        ([STALE, CANCEL], 1, False),
        ([MEMORY, CANCEL], None, False),
        (["slurmstepd: error: StepId=7.batch exceeded memory limit (9 > 8), being killed", CANCEL], None, True),
        (["slurmstepd: error: Job 7 exceeded memory limit (9 > 8), being killed", CANCEL], 143, True),
    ],
)
def test_a_job_that_slurm_is_ending_is_revived_only_if_that_is_for_its_memory(slurm, lines, status, is_retried):
    assert slurm.submit().start().end(*lines, status=status, state="COMPLETING") == is_retried


def test_under_cgroups_the_kill_is_reported_after_the_shell_has_ended(slurm):
    assert not slurm.submit().start().end("job.sh: line 9:  4242 Killed   python train.py", status=137)
    assert slurm.end(MEMORY.replace("7.0", "7.batch"), status=137, state="COMPLETING")


@pytest.mark.parametrize("moment", ["--test-only", "scontrol requeue"])
def test_a_cancel_during_the_decision_wins(slurm, moment):
    slurm.submit().start()
    slurm.refuses = lambda command: moment in command and (slurm.run.dir / "cancelled").touch()
    assert not slurm.end(MEMORY)
    assert api.status(slurm.run).jobs[0].retries == 0


def test_a_lost_reply_does_not_requeue_twice(slurm):
    slurm.submit().start()
    slurm.refuses = lambda command: "scontrol requeue" in command and (slurm._answer(command) or "Socket timed out")
    assert slurm.end(MEMORY)
    assert (slurm.restarts, slurm.memory) == (1, 8192)


@pytest.mark.parametrize(
    ("command", "note"),
    [("squeue", "could not be asked"), ("scontrol requeue", "did not requeue"), ("MinMemory", "refused more memory")],
)
def test_what_slurm_refuses_is_told(slurm, command, note):
    slurm.submit().start()
    slurm.refuses = lambda words: command in words and "Access/permission denied"
    assert not slurm.end(MEMORY)
    slurm.refuses = lambda _: None
    (told,) = slurm.notes
    assert told.startswith(f"not retried: Slurm {note}")


def test_a_first_node_that_dies_silently_is_counted_and_avoided(slurm):
    slurm.submit("retry: 1").start()
    slurm.restarts, slurm.state = 1, "PENDING"
    assert "requeued" in slurm.notes[0]
    with pytest.raises(SystemExit, match=str(NOT_TO_RUN)):
        slurm.start()
    assert (slurm.state, slurm.changes) == ("PENDING", ["ExcNodeList=n1"])
    slurm.nodes = "n2"
    slurm.start()
    slurm.restarts, slurm.nodes = 3, "n3"
    with pytest.raises(SystemExit, match=str(NOT_TO_RUN)):
        slurm.start()
    assert not slurm.end()
    assert api.why(slurm.run).causes[0].id == "node-failure"
    assert slurm.notes == (
        "retry 1 of 1, without n1: A node of the job failed (n1).",
        "not retried: its one retry is used",
    )


@pytest.mark.parametrize("reason", ["PREEMPTION", "JOB REQUEUE"])
def test_other_restarts_are_not_counted(slurm, reason):
    slurm.submit("retry: 1").start()
    slurm.log.write_text(CANCEL.replace(":25 ***", f":25 DUE TO {reason} ***\n"))
    slurm.restarts = 1
    assert slurm.start().end(STALE)


def test_status_tells_of_a_decision_that_is_being_made_or_never_was(slurm):
    slurm.submit().start()
    (slurm.run.dir / "exit_status").write_text("1\n")
    assert slurm.notes == ("it has failed, and a retry is being decided",)
    slurm.state = "FAILED"
    assert "could not decide" in slurm.notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "not JSON"), ('{"format": 1, "starts": [3]}', "no list of starts"), ('{"format": 99}', "upgrade hpcjobs")],
)
def test_a_count_that_cannot_be_read_is_named_and_does_not_begin_anew(slurm, text, cause):
    assert slurm.submit("retry: 1").start().end(STALE)
    (file := slurm.run.dir / RETRIES).write_text(text)
    with pytest.raises(SystemExit, match=RETRIES):
        slurm.start()
    with pytest.raises(SystemExit, match=RETRIES):
        slurm.end(STALE)
    assert (slurm.restarts, file.read_text()) == (1, text)
    slurm.state = "FAILED"
    (told,) = slurm.notes
    assert f"{file}: " in told
    assert cause in told
    assert api.report(slurm.run)


def test_submit_says_where_the_site_stands_in_the_way(slurm):
    assert not slurm.submit().findings
    slurm.refuses = lambda command: "scontrol update" in command and "Access/permission denied"
    assert "does not let you change a job" in slurm.submit().findings.pop().message
    slurm.may_requeue = 0
    assert "does not let the job be requeued" in slurm.submit().findings.pop().message


def test_a_node_without_that_python_runs_the_job_and_its_log_does_not_mislead(slurm, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/elsewhere/python")
    folder = slurm.submit("retry: 1\nlauncher: none\nsetup: echo MemoryError; exit 1").run.dir
    variables = {"SLURM_JOB_ID": 7, "SLURM_JOB_NODELIST": "n1"}
    done = slurm.project.run("bash", folder / "job.sh", f"--run-dir={folder}", env=variables)
    assert (done.status, done.out) == (1, "hpcjobs: start 1 of job 7\nMemoryError\n")
    assert "will not be retried" in done.err
    assert "/elsewhere/python" not in done.err
    assert "/elsewhere/python" in (folder / "hpcjobs.retry.log").read_text()


def test_what_the_job_sources_passes_shellcheck(slurm):
    assert shellcheck((slurm.submit().run.dir / "hpcjobs.retry.sh").read_text()) == ""


@pytest.mark.parametrize(
    ("recipe", "rules"),
    [
        ("retry: {max_memory: 8G}", []),
        ("retry: {max_memory: 2G}", ["retry-unavailable"]),
        ("retry: 1\noutput: /dev/null", ["retry-unavailable"]),
        ("retry: 1\nsrun: {mem: 1G}", ["retry-unavailable"]),
        ("retry: 1\nsbatch: {open-mode: truncate}", ["retry-unavailable"]),
        ("retry: 1\ncluster: {forbid: [requeue], partitions: {p: {}}}", ["retry-unavailable"]),
        ("retry: 1\nsbatch: {no-requeue: true}", ["requeue-conflict"]),
    ],
)
def test_check_names_what_keeps_a_retry_from_working(project, recipe, rules):
    found = project.findings(f"time: 1h\nmemory: 4G\nrun: 'true'\n{recipe}\n")
    assert [each["rule"] for each in found if each["rule"] != "no-profile"] == rules


def test_a_restarted_job_does_not_take_the_port_of_the_next_job(project):
    script = project.render("retry: 1\nprocesses: 2\nlauncher: node\nrun: 'true'\n")
    (search,) = (line for line in script.splitlines() if "/proc/net/tcp" in line)
    with socket.create_server(("127.0.0.1", 0)) as server:
        taken = server.getsockname()[1]
        found = project.run("bash", "-c", f"MASTER_PORT={taken}; {search}; echo $MASTER_PORT")
    assert int(found.out) - taken >= 499


def test_retries_count_in_the_gpu_hours(project):
    project.write("job.yaml", "gpus: 2\ntime: 3h\nretry: 2\nrequeue: 1\nrun: 'true'\nlauncher: node\n")
    assert api.load("job.yaml").size.endswith("at most 24 GPU-hours")


def test_the_script_runs_once_without_slurm_and_says_so(project):
    recipe = "time: 1h\nretry: 2\nexact: true\nrun: echo MemoryError; exit 1\n"
    assert header_of(project.render(recipe)).items() >= {("requeue", True), ("open-mode", "append")}
    ended = project.complete(recipe)
    assert (ended.status, ended.log) == (1, "MemoryError\n")
    assert "the local backend does not retry" in ended.err
    assert "not retried" not in ended.err
