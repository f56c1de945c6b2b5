"""`resume` with a change, and `rerun`, on the local backend."""

import os
import re
import shutil
import stat
import sys
from dataclasses import asdict

import pytest

from hpcjobs import api
from hpcjobs.backends import NotQueuedError
from hpcjobs.runs.folder import read_record, write_record
from hpcjobs.runs.retries import RETRIES, Start
from tests.local.test_projects import pixi_project, workspace  # noqa: F401
from tests.support import until

GIT = "git -c user.name=test -c user.email=test@example.org"
GATED = 'env: {RATE: 1}\nrun: echo "rate $RATE"; test "$RATE" -gt 1\n'
SWEEP = """
sweep: {env.N: [1, 2, 3]}
env: {LEAST: 0}
run: echo "$N $LEAST" | tee -a starts; test $((N + LEAST)) -ge 3
"""


def submit(project, recipe, **options):
    run = api.submit(api.load(project.write("job.yaml", recipe), **options), backend="local", notify=[].append)
    run.wait()
    return run


def again(operation, run, *assignments, **options):
    """The state in which it ends, and what it was told, by rule."""
    said = []
    started = operation(run, overrides=assignments, notify=said.append, **options)
    return started.wait(), {finding.rule: f"{finding.message}; {finding.fix}" for finding in said}


def contents(folder):
    """Without the causes that `status` notes."""
    paths = (path for path in folder.rglob("*") if path.name != "causes.json")
    return {path: path.read_bytes() if path.is_file() else None for path in paths}


def refused(run, *assignments, **options):
    before = contents(run.dir)
    with pytest.raises(api.Refusal) as refusal:
        api.resume(run, overrides=assignments, notify=[].append, **options)
    assert contents(run.dir) == before
    return {finding.rule: finding.message for finding in refusal.value.findings}


def test_each_attempt_keeps_its_recipe_script_and_log(project, tmp_path):
    run = submit(project, GATED, overrides=["time=5m"])
    first = {name: (run.dir / name).read_bytes() for name in ("job.sh", "recipe.yaml", "hpcjobs.json")}
    (project.folder / "job.yaml").unlink()
    assert again(api.resume, run, "env.RATE=0", "memory=1G")[0] == "FAILED"
    assert again(api.resume, run)[0] == "FAILED"
    done = project.hpcjobs("resume", run.id, "--set", "env.RATE=2", "--set", "time=null", "--wait", cwd=tmp_path).ok()
    assert done.out == "rate 2\n"

    assert {name: (run.dir / name).read_bytes() for name in first} == first
    assert api.logs(run) == (run.dir / "job.log").read_text() == "rate 1\nrate 0\nrate 0\nrate 2\n"
    assert [api.attempt_log(run, number) for number in (1, 2, 3, 4)] == api.logs(run).splitlines(keepends=True)
    assert project.hpcjobs("logs", run.id, "--attempt", "2").ok().out == "rate 0\n"
    with pytest.raises(api.Refusal, match="4 attempts, so there is no attempt 5"):
        api.attempt_log(run, 5)
    tails = [project.hpcjobs("logs", run.id, "--attempt", "2", "--tail", count).ok().out for count in "019"]
    assert tails == ["", "rate 0\n", "rate 0\n"]
    attempts = api.attempts(run)
    scripts = [str(each.scripts[0].relative_to(run.dir)) for each in attempts]
    assert scripts == ["job.sh", "attempts/2/job.sh", "attempts/2/job.sh", "attempts/4/job.sh"]
    assert all(api.render(each.recipe, check=False) == each.scripts[0].read_text() for each in attempts)
    assert attempts[1].overrides == {"time": "5m", "env.RATE": "0", "memory": "1G"}
    assert api.status(run).overrides == {"env.RATE": "2", "memory": "1G"}
    listed = [line.split()[2:-1] for line in project.hpcjobs("status", run.id).ok().out.splitlines()[-4:]]
    assert [sorted(each) for each in listed] == [["time=5m"], ["env.RATE=0", "memory=1G"], ["-"], ["env.RATE=2"]]


def test_an_attempts_ranks_and_errors_are_read_alone(project):
    recipe = """
    processes: 2
    launcher: srun
    sbatch: {error: err.txt}
    env: {A: 1}
    run: echo "out $A"; echo "err $A" >&2; sleep 1; false
    """
    run = submit(project, recipe)
    again(api.resume, run, "env.A=2")
    for number in (1, 2):
        assert api.attempt_log(run, number, rank=1) == f"out {number}\nerr {number}\n"
        assert (
            re.findall(r"(?m)^\w+ \d$", api.attempt_log(run, number)) == [f"out {number}"] * 2 + [f"err {number}"] * 2
        )


def test_only_unfinished_points_get_the_change(project):
    run = submit(project, SWEEP)
    assert again(api.resume, run, "env.LEAST=1")[0] == "FAILED"
    assert again(api.resume, run, "env.LEAST=2")[0] == "COMPLETED"
    assert (project.folder / "starts").read_text().splitlines() == ["1 0", "2 0", "3 0", "1 1", "2 1", "1 2"]
    assert [(row["env.N"], row["env.LEAST"]) for row in api.report(run).rows] == [("1", "2"), ("2", "1"), ("3", "0")]
    assert (run.dir / "0/job.log").read_text() == "1 0\n1 1\n1 2\n"
    assert api.attempt_log(run, 2) == "1 1\n2 1\n"


def test_a_swept_limit_is_raised_and_its_arrays_are_joined(project):
    run = submit(
        project, 'sweep: {memory: [1G, 2G, 3G]}\nrun: echo "point $HPCJOBS_POINT"; test -e go -o $HPCJOBS_POINT = 1\n'
    )
    project.write("go", "")
    assert again(api.resume, run, "memory=4G")[0] == "COMPLETED"
    assert [(row["memory"], row["memory_asked_mb"]) for row in api.report(run).rows] == [
        ("4G", 4096),
        ("2G", 2048),
        ("4G", 4096),
    ]
    assert [(run.dir / f"{point}/job.log").read_text() for point in range(3)] == ["point 0\n", "point 1\n", "point 2\n"]
    assert (run.dir / "0/job.log").resolve() == api.status(run).jobs[0].log
    assert api.attempt_log(run, 2) == "point 0\npoint 2\n"
    assert api.status(run).overrides == {"memory": "4G"}


def test_points_are_packed_and_unpacked(project):
    run = submit(project, SWEEP)
    assert again(api.resume, run, "pack=2", "env.LEAST=1")[0] == "FAILED"
    assert again(api.resume, run, "pack=null", "env.LEAST=2")[0] == "COMPLETED"
    assert [api.attempt_log(run, number) for number in (1, 2, 3)] == ["1 0\n2 0\n3 0\n", "1 1\n2 1\n", "1 2\n"]


def test_a_change_that_is_refused_leaves_the_run_as_it_was(project, monkeypatch):
    project.write(
        "train.py", "import argparse\np = argparse.ArgumentParser()\np.add_argument('--lr')\np.parse_args()\nexit(1)\n"
    )
    steps = f"a: {{sweep: {{args.lr: [1, 2]}}, run: {sys.executable} train.py}}"
    steps += ", b: {sbatch: {array: 0-1}, run: 'false'}"
    run = submit(project, f"snapshot: true\nsteps: {{{steps}}}\n")
    for assignment, rule, words in [
        ("memroy=2G", "unknown-key", "memroy"),
        ("steps.b.run=bash gone.sh", "missing-script", "gone.sh"),
        ("steps.a.args.rl=1", "bad-argument", "--rl"),
        ("steps.a.args.lr=3", "cannot-change", "1 point of 2 in step a"),
        ("steps.a.sweep.args.lr=[1, 3]", "cannot-change", "values of the points"),
        ("steps.c.run=true", "cannot-change", "steps: `c`"),
        ("steps.b=null", "cannot-change", "steps: `b`"),
        ("steps.b.sbatch.array=0-2", "cannot-change", "tasks of the job array"),
        ("snapshot=false", "cannot-change", "another folder"),
        ("workdir=..", "cannot-change", "another `workdir`"),
    ]:
        assert words in refused(run, assignment).get(rule, ""), refused(run, assignment)

    def refuse(*_):
        raise NotQueuedError("no", "")

    project.write("train.py", "")
    project.write("new/module.py", "")
    monkeypatch.setattr("hpcjobs.backends.local.LocalBackend.start", refuse)
    assert "slurm-refused" in refused(run, "time=1h", code="current")


def test_a_steps_own_value_is_named(project):
    run = submit(project, "steps:\n  a: {run: echo a >>starts}\n  b: {after: a, env: {OK: 0}, run: test $OK = 1}\n")
    state, said = again(api.resume, run, "env.OK=1")
    assert (state, "--set steps.b.env.OK=" in said["not-changed"]) == ("FAILED", True)
    assert again(api.resume, run, "steps.b.env.OK=1") == ("COMPLETED", {})
    assert (project.folder / "starts").read_text() == "a\n"


def test_jobs_that_are_going_keep_their_files(project):
    recipe = """
    snapshot: true
    sweep: {env.N: [1, 2]}
    env: {OK: 0}
    run: until [ $N = 1 -o -e "$HPCJOBS_SOURCE_DIR/go" ]; do sleep 0.1; done; echo $OK; [ $OK = 1 ]
    """
    run = api.submit(project.write("job.yaml", recipe), backend="local", notify=[].append)
    until(lambda: [job.state for job in api.status(run).jobs] == ["FAILED", "RUNNING"])
    first = api.status(run).jobs[0].id
    with pytest.raises(api.Refusal, match="replace the snapshot, which 1 job"):
        api.resume(first, code="current", notify=[].append)
    api.resume(run, overrides={"env.OK": 1}, notify=[].append)
    project.write("go", "")
    assert (run.wait(), [job.log.read_text() for job in api.status(run).jobs]) == ("FAILED", ["0\n1\n", "0\n"])
    state, said = again(api.resume, run)
    assert (state, "env.OK=1" in said["changed"]) == ("COMPLETED", True)


def test_of_two_resumes_at_once_one_is_refused(project, monkeypatch):
    from hpcjobs.lifecycle import change

    run, write_files = submit(project, GATED), change.write_files

    def overtaken(*arguments):
        monkeypatch.setattr(change, "write_files", write_files)
        again(api.resume, run, "env.RATE=0")
        return write_files(*arguments)

    monkeypatch.setattr(change, "write_files", overtaken)
    with pytest.raises(api.Refusal, match="another command"):
        api.resume(run, overrides=["env.RATE=2"])
    assert (api.logs(run), api.status(run).overrides) == ("rate 1\nrate 0\n", {"env.RATE": "0"})
    assert list((run.dir / "attempts").iterdir()) == [api.attempts(run)[1].recipe.parent]


@pytest.fixture(params=["git", "no git"])
def crashed(project, request):
    """A job that has saved its work in the snapshot, and then met a bug."""
    project.write(".gitignore", "data/\n")
    for name in ("data/set.txt", "old/gone.py", "progress.txt", "kept.txt"):
        project.write(name, "source\n")
    project.write(
        "train.sh",
        """
        cat state/epoch data/set.txt progress.txt
        mkdir -p state; echo 1 | tee state/epoch old/log >progress.txt; false
        """,
    )
    if request.param == "git":
        project.sh(f"git init -q . && git add -A && {GIT} commit -qm first")
    return submit(project, "snapshot: true\nrun: bash train.sh 2>/dev/null\n")


def test_current_code_keeps_what_the_job_wrote(project, crashed):
    os.utime(project.folder / "kept.txt")
    assert again(api.resume, crashed) == ("FAILED", {})
    project.write("train.sh", "cat state/epoch data/set.txt progress.txt new/part.txt; ls old\n")
    project.write("new/part.txt", "new\n")
    project.write("new/helper.py", "")
    project.write("state/epoch", "from a test on the login node\n")
    shutil.rmtree(project.folder / "old")
    state, said = again(api.resume, crashed)
    assert (state, ": new/helper.py, old/gone.py, train.sh;" in said["source-changed"]) == ("FAILED", True)

    state, said = again(api.resume, crashed, code="current")
    assert (state, api.attempt_log(crashed, 4)) == ("COMPLETED", "1\nsource\n1\nnew\nlog\n")
    assert said["kept-in-snapshot"].startswith("the job wrote state/epoch, so")
    assert "source-changed" not in said
    assert "false" in (crashed.dir / "attempts/4/replaced/code/train.sh").read_text()
    assert (project.folder / "progress.txt").read_text() == "source\n"


def test_rerun_has_the_old_code_and_none_of_its_results(project, crashed, tmp_path):
    project.write("train.sh", "echo fixed\n")
    project.write("job.yaml", "run: other\n")
    said = project.hpcjobs("rerun", crashed.id, "--set", "time=3m", "--note", "again", "--json", cwd=tmp_path).ok()
    assert sorted(said.json) == ["dir", "jobs", "run"]
    assert ("train.sh [source-changed]" in said.err, "job.yaml: note: this recipe has changed" in said.err) == (
        True,
        True,
    )
    new = api.follow(said.json["run"])
    assert (new.state, new.overrides, new.note, new.code) == (
        "FAILED",
        {"time": "3m"},
        "again",
        api.status(crashed).code,
    )
    assert api.logs(new) == api.logs(crashed) == "source\nsource\n"
    current = api.rerun(new, code="current", notify=[].append)
    assert (current.wait(), api.logs(current), api.status(current).overrides) == (
        "COMPLETED",
        "fixed\n",
        {"time": "3m"},
    )


def test_rerun_needs_only_the_snapshot(project, tmp_path, monkeypatch):
    project.write("train.sh", "echo old\n")
    run = submit(project, "snapshot: true\nrun: bash train.sh\n")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project.folder)
    state, said = again(api.rerun, run)
    assert (state, api.logs(), "source-changed" in said) == ("COMPLETED", "old\n", False)


def test_the_checks_read_the_code_that_will_run(project):
    program = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--{0}")
    args = parser.parse_args()
    assert args.{0}
    """
    project.write("src/train.py", program.format("old"))
    project.write("src/env/pyvenv.cfg", "")
    project.write("src/env/bin/activate", f"PATH={os.path.dirname(sys.executable)}:$PATH\n")
    project.write("src/.env", "A=1\n", 0o600)
    run = submit(project, "snapshot: true\nworkdir: src\nvenv: env\nenv_file: .env\nrun: python train.py\n")
    project.write("src/train.py", program.format("new"))
    assert "bad-argument" in refused(run, "args.new=1")
    assert "bad-argument" in refused(run, "args.old=1", code="current")
    state, said = again(api.resume, run, "args.old=1")
    assert (state, list(said)) == ("COMPLETED", ["source-changed"])


def test_a_file_that_is_newer_than_the_snapshot_is_named(project):
    run = submit(project, "snapshot: true\nargs: {config: a.cfg}\nrun: sh -c 'cat $1'\n")
    project.write("b.cfg", "found\n")
    assert "b.cfg, which is not in the snapshot" in again(api.resume, run, "args.config=b.cfg")[1]["not-in-snapshot"]
    assert again(api.resume, run, code="current")[0] == "COMPLETED"


def test_an_environment_follows_only_the_code_that_will_run(workspace):  # noqa: F811
    run = submit(
        workspace, "time: 1m\nsnapshot: true\nuv: true\nenv: {OK: 0}\nrun: where && python -c 'import torch'\n"
    )
    manifest = workspace.folder / "pyproject.toml"
    manifest.write_text(manifest.read_text().replace('"needed"]', '"needed", "torch"]'))
    workspace.sh("uv lock")
    state, said = again(api.resume, run, "env.OK=1")
    assert (state, "used as it is" in said["not-synced"]) == ("FAILED", True)
    assert again(api.resume, run, code="current")[0] == "COMPLETED"
    workspace.write("own/__init__.py", "")
    new = api.rerun(run, notify=[].append)
    assert (new.wait(), api.logs(new).split()[0]) == ("COMPLETED", f"{new.dir}/code/own/__init__.py")


def test_pixi_finds_its_environment_from_a_renewed_or_copied_snapshot(pixi_project):  # noqa: F811
    run = submit(pixi_project, "snapshot: true\nworkdir: sub\npixi: gpu\nrun: python where.py\n")
    assert api.status(run).state == "COMPLETED"
    pixi_project.write("sub/src/own.py", "raise SystemExit(1)")
    new = api.rerun(run, overrides=["run=python where.py; false"], notify=[].append)
    assert (new.wait(), api.logs(new).split()[0]) == ("FAILED", f"{new.dir}/code/src/own.py")
    pixi_project.write("sub/where.py", "print('new')")
    assert again(api.resume, new, "run=python where.py", code="current")[0] == "COMPLETED"
    assert api.attempt_log(new, 2) == "new\n"


def test_requeue_does_not_move_a_job_from_its_checkpoints(project):
    run = submit(project, "run: pwd; false\n")
    again(api.resume, run, "time=1h", "requeue=2")
    assert "has no snapshot" in again(api.resume, run, code="current")[1]["snapshot"]
    assert re.findall("/.*", api.logs(run)) == [str(project.folder)] * 3
    run = submit(project, "time: 1h\nrequeue: 2\nrun: pwd -P; false\n")
    again(api.resume, run, "requeue=null")
    assert re.findall("/.*", api.logs(run)) == [f"{run.dir}/code"] * 2


def test_the_stored_recipe_means_what_it_meant(project, tmp_path, monkeypatch):
    for name in ("top", "own"):
        project.write(
            f"templates/{name}.j2", f"{{{{ header }}}}\n{{{{ environment }}}}\necho {name}\n{{{{ launch }}}}\n"
        )
    monkeypatch.setenv("LOGS", "first")
    recipe = """
    cluster: lab.yaml
    template: templates/top.j2
    output: $LOGS/%x.txt
    steps:
      a: {run: sh -c false, args: {size: "1 2"}}
      b: {template: templates/own.j2, run: 'false'}
    """
    run = submit(project, recipe)
    for folder in ("templates", "first"):
        shutil.rmtree(project.folder / folder)
    (project.folder / "lab.yaml").unlink()
    monkeypatch.setenv("LOGS", "second")
    monkeypatch.chdir(tmp_path)
    assert again(api.resume, run, "memory=1G") == ("FAILED", {})
    assert {path.name: path.read_text() for path in (project.folder / "first").iterdir()} == {
        "job-a.txt": "top\n",
        "job-b.txt": "own\n",
    }
    assert os.getcwd() == str(tmp_path)


def test_no_copy_is_more_open_than_its_source(project):
    project.write("private/key.py", "", 0o600)
    project.write("closed/a.py", "")
    project.write("job.yaml", "snapshot: true\nrun: 'false'\n", 0o600)
    run = api.submit("job.yaml", backend="local", notify=[].append)
    run.wait()
    (project.folder / "closed").chmod(0o700)
    project.write("closed/b.py", "")
    again(api.resume, run, "env.TOKEN=secret", code="current")
    new = api.rerun(run, notify=[].append)
    new.wait()
    for folder in (run.dir, new.dir):
        holders = [
            path
            for path in folder.rglob("*")
            if path.is_file() and b"=secret" in path.read_bytes().replace(b": ", b"=")
        ]
        closed = [*holders, folder / "code/closed", folder / "code/private/key.py"]
        assert len(holders) >= 2
        assert [path for path in closed if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


def test_results_are_looked_for_where_each_attempt_wrote_them(project):
    run = submit(
        project,
        """
        sweep: {env.N: [1, 2]}
        metrics: $TO/$N.json
        env: {TO: a}
        run: mkdir -p $TO; [ $N$TO != 2a ] && echo '{"n":'$N} >$TO/$N.json
        """,
    )
    again(api.resume, run, "env.TO=b")
    assert [row["n"] for row in api.report(run).rows] == [1, 2]


FAILING = """
cluster: lab.yaml
partition: cpu
steps:
  small: {memory: 1500M, run: 'echo MemoryError; false'}
  large: {memory: 40G, run: 'echo MemoryError; false'}
  by_cpu: {cpus: 2, sbatch: {mem: 1G}, run: 'echo MemoryError; false'}
  locale: {run: 'test "$LC_ALL" = C.UTF-8 || ! echo "locale.Error: unsupported locale setting"'}
  bug: {run: 'echo "ZeroDivisionError: division by zero"; false'}
  last: {after: small, run: 'true'}
"""


def test_fix_gives_each_step_its_own_change(project, monkeypatch):
    monkeypatch.delenv("LC_ALL", raising=False)
    run = submit(project, FAILING)
    said = again(api.resume, run, fix=True)[1]
    assert api.status(run).overrides == {
        "steps.small.memory": "3G",
        "steps.large.memory": "64000M",
        "steps.by_cpu.sbatch.mem": "2G",
        "steps.locale.env.LC_ALL": "C.UTF-8",
    }
    assert "division by zero" in said["no-fix"]
    assert [job.step for job in api.status(run).jobs if job.state == "COMPLETED"] == ["locale"]
    again(api.resume, run, "steps.small.memory=5G", fix=True)
    assert [text for key, text in api.status(run).overrides.items() if "mem" in key] == ["5G", "64000M", "4G"]


def test_fix_starts_from_the_sites_default_and_lets_unfinished_work_go_on(project):
    project.write("site.yaml", "partitions: {all: {default: true, default_memory_per_node: 3G}}\n")
    run = submit(project, "cluster: site.yaml\nrun: 'echo MemoryError; false'\n")
    again(api.resume, run, fix=True)
    assert api.status(run).overrides == {"memory": "6G"}
    run = submit(
        project, "run: 'echo hpcjobs: error: the time limit was reached and all 3 requeues are used; exit 124'"
    )
    assert "needs no change" in again(api.resume, run, fix=True)[1]["fix"]
    assert len(api.attempts(run)) == 2


def test_only_the_latest_attempt_is_followed_and_diagnosed(project):
    project.write("work.sh", """test $N = 1 && echo done || { echo "$ERROR" >&2; false; }""")
    recipe = (
        "sweep: {env.N: [1, 2]}\nenv: {ERROR: MemoryError}\nmemory: 1G\nsbatch: {error: '%a.err'}\nrun: bash work.sh"
    )
    run, printed = submit(project, recipe), []
    api.resume(run, overrides=["env.ERROR=KeyError"], notify=[].append)
    status = api.follow(run, latest_only=True, on_log=lambda _, chunk: printed.append(chunk))
    assert re.findall(b"done|\\w+Error", b"".join(printed)) == [b"KeyError"]
    assert "memory" not in f"{status.jobs[1].cause} {[each.cause for each in api.why(run).causes]}"
    assert "no-fix" in refused(run, fix=True)


def test_why_names_the_point_that_failed_without_output(project):
    run = submit(project, "sweep: {env.N: [1, 2]}\nrun: test $N = 1")
    assert api.why(run).causes[0].evidence.startswith(f"job {api.status(run).jobs[1].id}: ")


def test_a_damaged_record_of_variables_is_not_replaced_by_the_shells(project):
    run = submit(project, GATED)
    (run.dir / "hpcjobs-origin.json").write_text("{")
    assert "damaged-run" in refused(run, "env.RATE=2")


def test_fix_excludes_the_node_that_failed(project):
    run = submit(project, "sbatch: {exclude: n1}\nrun: 'echo srun: error: Node failure on n2; false'\n")
    again(api.resume, run, fix=True)
    assert api.status(run).overrides == {"sbatch.exclude": "n1,n2"}


@pytest.mark.parametrize(
    ("last_words", "given", "memory", "excluded"),
    [
        ("ZeroDivisionError: division by zero", ["env.A=1"], "3G", "n1,n7"),
        ("ZeroDivisionError: division by zero", ["memory=2G"], "2G", "n1,n7"),
        ("MemoryError", [], "6G", "n1,n7"),
        ("srun: error: Node failure on n2", [], "3G", "n1,n7,n2"),
    ],
)
def test_fix_keeps_what_the_retries_had_changed(project, last_words, given, memory, excluded):
    run = submit(project, f"memory: 1G\nretry: 2\nsbatch: {{exclude: n1}}\nrun: 'echo \"{last_words}\"; false'\n")
    starts = [Start(1, 0, 2, ["n7"], [0], bad_nodes=["n7"]), Start(1, 1, 2, ["n8"], [0], memory=3072)]
    write_record(run.dir / RETRIES, {"starts": [asdict(start) for start in starts]})
    if given:
        assert "no-fix" in refused(run, fix=True)
        assert "memory: 3G" in project.hpcjobs("report", run.id).ok().out
    again(api.resume, run, *given, fix=True)
    assert [api.status(run).overrides[key] for key in ("memory", "sbatch.exclude")] == [memory, excluded]


def test_fix_does_not_submit_a_run_whose_trial_failed(project):
    trial, run = submit(project, "run: 'false'"), submit(project, "run: 'false'")
    (run.dir / "cancelled").touch()
    record = run.dir / "submissions/1.json"
    write_record(record, {**read_record(record), "trial": str(trial.dir)})
    assert api.status(run).jobs[0].reason == "TrialNotPassed"
    assert "no-fix" in refused(run, fix=True)


def test_fix_submits_nothing_that_would_fail_as_before(project):
    run = submit(project, "run: 'echo \"ZeroDivisionError: division by zero\"; false'\n")
    assert "no-fix" in refused(run, fix=True)
    assert again(api.resume, run, "run=true", fix=True)[0] == "COMPLETED"
    assert api.resume(run, fix=True).job_ids == ()
