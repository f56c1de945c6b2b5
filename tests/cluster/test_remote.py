"""From the lab's laptop, over a real sshd with a second factor, to a login node without hpcjobs."""

import shutil
import signal
import subprocess

from tests.support import HPCJOBS, need, until

ODD_NAME = 'it\'s "é" $x.txt'


def start(laptop, *arguments):
    command = laptop.command(*HPCJOBS, *arguments)
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_a_days_work_with_one_prompt_and_tcsh(laptop):
    need(shutil.which("tcsh"), "tcsh is not installed")
    laptop.set_login_shell(shutil.which("tcsh"))
    laptop.login.write(".cshrc", "echo Welcome; sh -c 'printf quota >&2'\n")
    assert laptop.login.run("/usr/bin/python3", "-c", "import hpcjobs").status == 1

    assert laptop.hpcjobs("init", "--host", "lab").ok().out.startswith("wrote job.yaml")
    laptop.write(ODD_NAME, "first\n")
    laptop.write("job.yaml", "nodes: 2\ntime: 5m\nlauncher: node\nrun: bash work.sh\n")
    laptop.write("work.sh", 'echo "$(hostname) $(ls it*) $(cat it*)"; hostname >>"$HPCJOBS_RUN_DIR/result.txt"\n')
    first = laptop.hpcjobs("submit", "job.yaml", "--wait", "--json").ok()
    assert all(f"{node} {ODD_NAME} first\n" in first.err for node in ("cpu1", "cpu2"))
    assert "quota" not in first.err

    laptop.write("work.sh", "python3 -c 'import timm'\n")
    failed = laptop.hpcjobs("submit", "job.yaml", "--wait", "--backend", "submitit")
    assert failed.status == 1
    assert "timm" in laptop.hpcjobs("why", "--json").ok().json["causes"][0]["evidence"]

    waiting = laptop.submit("sbatch: {begin: now+1hour}\nrun: 'true'")["run"]
    assert "cancelled 1 job" in laptop.hpcjobs("cancel", waiting).ok().out
    runs = laptop.hpcjobs("status", "--json").ok().json["runs"]
    assert [run["state"] for run in runs] == ["CANCELLED", "FAILED", "COMPLETED"]
    assert runs == laptop.login.hpcjobs("status", "--json").ok().json["runs"]

    laptop.hpcjobs("report", first.json["run"], "--html", "page.html").ok()
    assert first.json["run"] in (laptop.folder / "page.html").read_text()
    laptop.hpcjobs("pull", first.json["run"], "-o", "results").ok()
    assert sorted(next(laptop.folder.glob("results/**/result.txt")).read_text().split()) == ["cpu1", "cpu2"]

    laptop.cut()
    assert "--account=physics" in laptop.hpcjobs("render", "job.yaml").ok().out
    laptop.hpcjobs("check", "job.yaml").ok()
    assert laptop.prompts == 1


def test_a_cut_at_each_stage_of_submit_leaves_one_job_after_the_same_command(laptop):
    """Each stage waits at a gate on the login node, until the connection has been cut."""
    home, sbatch = laptop.alices_home, shutil.which("sbatch")
    gate = 'gate() { [ ! -e ~/"stop-$1" ] || { mv ~/"stop-$1" ~/held; while [ -e ~/held ]; do sleep 0.1; done; }; }\n'
    laptop.login.write(".bash_profile", f"{gate}gate login; PATH=~/bin:$PATH\n")
    wrapper = f'#!/bin/sh\n{gate}gate before-sbatch; reply=$({sbatch} "$@"); gate after-sbatch; echo "$reply"\n'
    laptop.login.write("bin/sbatch", wrapper, 0o755)
    laptop.write("job.yaml", "sbatch: {begin: now+1hour}\nrun: 'true'")
    stages = {"login": "the command was not run", "before-sbatch": "not known", "after-sbatch": "not known"}
    for stage, said in stages.items():
        arguments = ("--host", "lab", "submit", "job.yaml", "--set", f"name={stage}", "--json")
        laptop.login.write(f"stop-{stage}", "")
        submitting = start(laptop, *arguments)
        until((home / "held").exists)
        laptop.cut()
        assert said in submitting.communicate()[1]
        assert submitting.returncode == 255
        again = start(laptop, *arguments)  # The first may be at its gate still.
        until(lambda stage=stage: laptop.prompts == list(stages).index(stage) + 2)
        (home / "held").unlink()
        out, err = again.communicate()
        assert again.returncode == 0, err
        (job,) = laptop.login.sh(f"squeue -h -n {stage} -o %i").split()
        assert f'"id": "{job}"' in out


def test_ctrl_c_and_a_cut_leave_a_followed_job_alone(laptop):
    laptop.write("job.yaml", "run: echo one; until [ -e ~/go ]; do sleep 0.1; done; echo two")
    waiting = start(laptop, "--host", "lab", "submit", "job.yaml", "--wait")
    assert waiting.stdout.readline() == "one\n"
    laptop.cut()
    assert "it waits for this run, and submits no other" in waiting.communicate()[1]

    following = start(laptop, "--host", "lab", "logs", "-f")
    assert following.stdout.readline() == "one\n"
    group = laptop.login.root.sh(r"pgrep -u owner -f 'hpcjobs --host lab logs|^ssh -T'").split()
    laptop.login.root.sh(f"kill -{signal.SIGINT} {' '.join(group)}")
    assert following.wait() == 130

    laptop.login.write("go", "")
    assert laptop.hpcjobs("--host", "lab", "submit", "job.yaml", "--wait").ok().out == "one\ntwo\n"
    assert len(laptop.hpcjobs("--host", "lab", "status", "--json").json["runs"]) == 1
    assert laptop.prompts == 2


def test_a_refused_login_is_not_tried_again(laptop):
    laptop.answer_with("wrong")
    log = laptop.lab.folder / "log/sshd.log"
    before = len(log.read_text())
    refused = laptop.hpcjobs("--host", "lab", "status")
    assert refused.status == 255
    assert "Permission denied" in refused.err
    assert until(lambda: log.read_text()[before:].count("Connection closed")) == 1


def test_the_users_own_ssh_config_says_whether_a_connection_is_kept(laptop):
    config = laptop.lab.folder / "laptop/.ssh/config"
    before, prompts = config.read_text(), []
    lines = {"single": "ControlMaster no", "own": "ControlMaster auto\nControlPath ~/%n\nControlPersist 60"}
    lines |= {"by-hand": "ControlMaster no\nControlPath ~/%n", "brief": "ControlPersist no"}
    config.write_text("".join(f"Host {name}\nHostName login\nUser alice\n{line}\n" for name, line in lines.items()))
    try:
        for name in lines:
            laptop.hpcjobs("--host", name, "status").ok()
            laptop.run("ssh", name, "true").ok()
            laptop.hpcjobs("--host", name, "status").ok()
            prompts.append(laptop.prompts)
    finally:
        config.write_text(before)
    assert prompts == [3, 4, 7, 10]
