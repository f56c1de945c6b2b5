"""What a pack asks for, and what is said when it cannot have that."""

import pytest

from hpcjobs import api
from tests.support import header_of, shellcheck

BASE = "cluster: lab.yaml\naccount: physics\nrun: python a.py\n"
SIZE = ("partition", "ntasks-per-node", "ntasks", "cpus-per-task", "gres", "gpus", "mem", "time", "array")


def sweep(points):
    return f"{BASE}sweep: {{env.I: {{range: {points}}}}}\n"


def size(header):
    return " ".join(f"{name}={header[name]}" for name in SIZE if name in header)


def fixed(project, recipe):
    """The one finding, after making sure that its change leaves nothing to say."""
    (finding,) = project.findings(recipe)
    assert api.check(api.load("job.yaml", overrides=finding["changes"])) == []
    return finding


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("time: 10m\npack: 4", "partition=cpu ntasks-per-node=1 time=00:43:00 array=0-2"),
        ("time: 10m\npack: 400", "partition=cpu ntasks-per-node=1 time=02:07:00 array=0"),
        ("time: 10m\npack: 1", "partition=cpu ntasks-per-node=1 time=00:10:00 array=0-11"),
        ("time: 10s\npack: {parallel: 4}", "partition=cpu ntasks-per-node=4 time=00:02:00 array=0"),
        (
            "time: 1h\ncpus: 2\nmemory: 1500M\npack: {points: 6, parallel: 4}",
            "partition=cpu ntasks-per-node=4 cpus-per-task=2 mem=6000M time=02:02:00 array=0-1",
        ),
        (
            "time: 5m\ngpus: 1\npack: {points: 8, parallel: 4}",
            "partition=gpu ntasks-per-node=4 cpus-per-task=16 gres=gpu:4 mem=125G time=00:12:00 array=0-1",
        ),
        (
            "time: 5m\ncpus: 2\nsbatch: {gpus: 'a100:1', mem: 2G}\npack: {points: 2, parallel: 2}",
            "partition=gpu ntasks-per-node=2 cpus-per-task=2 gpus=a100:2 mem=4G time=00:07:00 array=0-5",
        ),
        (
            "time: 5m\npack: {points: 4, parallel: 2}\nmax_parallel: 5",
            "partition=cpu ntasks-per-node=2 time=00:12:00 array=0-2%2",
        ),
        (
            "time: 5m\npack: {points: 6, parallel: 6}\nmax_parallel: 3",
            "partition=cpu ntasks-per-node=3 time=00:12:00 array=0-1%1",
        ),
    ],
)
def test_a_pack_asks_for_its_slots_and_its_rounds(project, keys, expected):
    assert size(project.header(sweep(12) + keys)) == expected
    assert project.findings(sweep(12) + keys) == []


def test_without_a_sweep_a_pack_changes_nothing(project):
    assert project.render(BASE + "time: 1h\npack: {points: 8, parallel: 4}") == project.render(BASE + "time: 1h")


def test_points_of_different_sizes_have_packs_of_their_own(project):
    project.write(
        "job.yaml", BASE + "time: 10m\npack: {points: 8, parallel: 4}\nsweep: {cpus: [1, 4], env.I: [1, 2, 3]}"
    )
    assert [size(header_of(script)) for script in project.scripts("job.yaml").values()] == [
        f"partition=cpu ntasks-per-node=3 cpus-per-task={cpus} time=00:12:00 array=0" for cpus in (1, 4)
    ]


def test_a_script_ends_only_between_packs(project):
    project.write("commands", "".join(f"echo {number}\n" for number in range(450)))
    project.write("job.yaml", "time: 1m\npack: 150\nsweep: {run: {lines: commands}}")
    assert [header_of(script)["array"] for script in project.scripts("job.yaml").values()] == ["0-1", "0"]


def test_the_slots_get_the_memory_that_the_site_gives_each_job(project):
    recipe = "cluster: {partitions: {p: {default_memory_per_node: 4G}}}\nrun: a\ntime: 1h\nsweep: {env.I: [1, 2, 3]}\n"
    assert project.header(recipe + "pack: {parallel: 3}")["mem"] == "12G"


def test_no_two_slots_share_a_core(project):
    recipe = "run: a\ntime: 1h\nsweep: {env.I: {range: 8}}\npack: {parallel: 8}\n"
    assert project.header(recipe)["ntasks-per-core"] == "1"
    recipe += "cluster: {name: c, partitions: {p: {node_types: [{cpus: 24, threads_per_core: 2}]}}}\n"
    assert project.header(recipe)["cpus-per-task"] == "2"
    assert fixed(project, recipe + "cpus: 3")["changes"] == {"pack": {"points": 8, "parallel": 6}}


def test_the_size_counts_the_hours_of_each_slot(project):
    project.write("job.yaml", sweep(9) + "gpus: 1\ntime: 59m\npack: {points: 8, parallel: 4}")
    # Four slots for two rounds, and one for the last point.
    hours = 4 * 2 + 61 / 60
    assert api.load("job.yaml").size == f"9 points in 2 Slurm jobs, 1 node x 1 GPU, at most {hours:.6g} GPU-hours"


@pytest.mark.parametrize(
    ("keys", "rule", "pack"),
    [
        ("gpus: a100\ntime: 1h\npack: {points: 8, parallel: 8}", "no-partition-fits", {"points": 8, "parallel": 4}),
        ("partition: cpu\ntime: 1h\npack: 100", "partition-limit", {"points": 100, "parallel": 5}),
        ("partition: cpu\ncpus: 16\ntime: 1h\npack: 100", "partition-limit", 23),
        ("partition: cpu\nmemory: 20G\ntime: 1h\npack: {parallel: 8}", "node-limit", {"points": 69, "parallel": 3}),
    ],
)
def test_a_pack_that_is_too_large_gets_one_that_fits(project, keys, rule, pack):
    recipe = sweep(100) + keys
    first = project.findings(recipe)[0]
    assert (first["rule"], first["changes"], first["line"]) == (rule, {"pack": pack}, recipe.count("\n") + 1)
    assert api.check(api.load("job.yaml", overrides=first["changes"])) == []


def test_a_point_that_is_too_large_gets_its_own_fix(project):
    finding = fixed(project, sweep(4) + "partition: cpu\ncpus: 20\ntime: 1h\npack: 2")
    assert finding["changes"] == {"cpus": 16}


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        (sweep(1000) + "time: 10s", {"pack": 200}),
        (sweep(1000) + "time: 1m", {"pack": {"points": 200, "parallel": 4}}),
        (sweep(1000) + "time: 1m\npack: {points: 50, parallel: 8}", {"pack": {"points": 200, "parallel": 8}}),
        (sweep(40) + "time: 10m\ngpus: a100", {"pack": {"points": 8, "parallel": 2}}),
        (BASE + "time: 1m\nsweep: {cpus: [1, 2], env.I: {range: 10}}", {"pack": 5}),
        (BASE + "time: 1m\nsteps: {a: {}, b: {after: a, sweep: {env.I: {range: 21}}}}", {"steps.b.pack": 6}),
    ],
)
def test_a_sweep_over_a_submit_limit_gets_a_pack_that_fits(project, recipe, changes):
    finding = fixed(project, recipe + "\nqos: short")
    assert (finding["rule"], finding["changes"]) == ("qos-limit", changes)
    assert "pack: " in finding["fix"]


def test_where_no_pack_fits_a_submit_limit_none_is_offered(project):
    (finding,) = project.findings(sweep(1000) + "time: 50m\nqos: short")
    assert (finding["changes"], finding["fix"].partition(":")[0]) == ({}, "no `pack` fits")


@pytest.mark.parametrize("keys", ["nodes: 2\nlauncher: torchrun", "launcher: none\nrun: srun hostname"])
def test_points_that_take_a_whole_job_run_one_after_another(project, keys):
    recipe = sweep(4).replace("run: python a.py\n", "" if "run: " in keys else "run: python a.py\n")
    assert fixed(project, f"{recipe}time: 1h\npack: {{parallel: 2}}\n{keys}")["changes"] == {"pack.parallel": 1}


@pytest.mark.parametrize("recipe", [sweep(4) + "sbatch: {signal: USR1@60}", BASE + "sbatch: {array: 0-9}"])
def test_what_holds_for_a_whole_job_is_refused(project, recipe):
    assert [each["rule"] for each in project.findings(recipe + "\ntime: 1h\npack: 2")] == ["conflict"]


@pytest.mark.parametrize(
    ("keys", "rules"),
    [
        ("args: {out: out/$SLURM_JOB_ID}", ["shared-job-id"]),
        ("setup: export SEED=$SLURM_ARRAY_TASK_ID", ["shared-job-id"]),
        ("args: {out: out/$SLURM_JOB_ID/$HPCJOBS_POINT}", []),
        ('setup: echo "in job $SLURM_JOB_ID"', []),
    ],
)
def test_a_job_id_does_not_keep_points_apart(project, keys, rules):
    assert [each["rule"] for each in project.findings(f"{sweep(4)}time: 1h\npack: 2\n{keys}")] == rules


@pytest.mark.parametrize(
    "keys",
    [
        "pack: 3",
        "pack: {parallel: 2}\ngpus: 2\nlauncher: torchrun\nrequeue: {finished: exit-0}\nnode_teardown: ls",
        "pack: {parallel: 2}\ngpus: 1\nsrun: {mpi: none}\nnode_setup: ls",
        "pack: 2\nnodes: 2\nlauncher: srun\nrequeue: 2",
    ],
)
def test_a_pack_passes_shellcheck(project, keys):
    assert shellcheck(project.render(f"{sweep(6)}time: 1h\n{keys}")) == ""
