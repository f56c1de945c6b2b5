"""`--soonest`, and the note of a plain `submit`, with estimates that the test chooses."""

import subprocess
import sys
import time

import pytest
import yaml
from click.testing import CliRunner

from hpcjobs import api
from hpcjobs.cli import main
from hpcjobs.lifecycle import sooner, soonest
from tests.detect.stand_ins import Slurm, node, pending
from tests.support import header_of

HOUR = 3600
JOB = "cluster: lab.yaml\naccount: physics\ngpus: 1\ntime: 10m\nrun: echo hello\n"
SAME_SCRIPT = "cpus: 2\nmemory: 2G\nprecision: fp32\n"
NO_K80 = "torch: 2.4.1+cu121\n"
REFUSED = (1, "allocation failure: Requested node configuration is not available")
SILENT = subprocess.TimeoutExpired("sbatch", 2)


@pytest.fixture
def slurm(project, monkeypatch):
    monkeypatch.setattr("hpcjobs.api.placing.is_login_node", lambda: True)
    slurm = Slurm(monkeypatch)
    slurm.answers["sbatch"] = "12\n"
    return slurm


@pytest.fixture
def load(project):
    def load(more="", profile=None, **overrides):
        project.write("job.yaml", yaml.safe_dump(yaml.safe_load(JOB) | (yaml.safe_load(more) or {}), sort_keys=False))
        if profile:
            project.write("lab.yaml", profile)
        return api.load("job.yaml", overrides=overrides)

    return load


def headers(recipe, **how):
    return {name: header_of(script) for name, script in api.dry_run(recipe, **{"soonest": True, **how}).items()}


def where(recipe, **how):
    (header,) = headers(recipe, **how).values()
    return header.get("partition"), header.get("gres")


def ranking(recipe):
    return api.rank_placements(recipe).placements


def reasons(recipe):
    return {each.partition: each.reason for each in ranking(recipe) if each.reason}


def sites(*partitions, **keys):
    return yaml.safe_dump({"name": "lab", **keys, "partitions": dict(partitions)}, sort_keys=False)


def with_gpus(gpus="a100:4", **keys):
    return {"node_types": [{"count": 1, "cpus": 32, "memory": "128G", "gpus": gpus}], **keys}


@pytest.mark.parametrize(
    ("more", "waits", "expected"),
    [
        ("", {}, ("legacy", "gpu:1")),
        ("", {"legacy": 30}, ("legacy", "gpu:1")),
        ("setup: source env/bin/activate", {}, ("gpu", "gpu:1")),
        ("setup: source env/bin/activate", {"gpu": HOUR, "debug": HOUR}, ("legacy", "gpu:1")),
        ("", {"legacy": HOUR}, ("gpu", "gpu:1")),
        ("", {"legacy": REFUSED}, ("gpu", "gpu:1")),
        ("", {"legacy": HOUR, "gpu": HOUR}, ("debug", "gpu:1")),
        ("time: 1h", {"legacy": 3 * HOUR, "gpu": 2 * HOUR}, ("gpu", "gpu:1")),
        ("time: null", {"legacy": 3 * HOUR, "gpu": 2 * HOUR}, ("gpu", "gpu:1")),
        ("account: biology\ntime: 1h", {"legacy": HOUR}, ("legacy", "gpu:1")),
        ("", dict.fromkeys(("legacy", "debug", "gpu"), REFUSED), ("legacy", "gpu:1")),
        (NO_K80, {"legacy": HOUR}, ("gpu", "gpu:1")),
        (NO_K80, {"gpu": HOUR}, ("legacy", "gpu:p100:1")),
        (NO_K80, {("legacy", "gpu:p100:1"): 2 * HOUR, "gpu": HOUR, "debug": 2 * HOUR}, ("gpu", "gpu:1")),
        ("torch: 2.9.0+cu128", {"gpu": HOUR, "debug": 2 * HOUR}, ("gpu", "gpu:1")),
        ("torch: 2.4.1+cpu", {"legacy": HOUR}, ("gpu", "gpu:1")),
        ("precision: bf16", {"gpu": HOUR}, ("gpu", "gpu:1")),
        ("args: {precision: bf16-mixed}", {"gpu": HOUR}, ("gpu", "gpu:1")),
        ("gpus: {min_memory: 30G}", {"gpu": HOUR}, ("gpu", "gpu:1")),
        ("gpus: p100", {"legacy": HOUR}, ("legacy", "gpu:p100:1")),
        ("gpus: {type: [p100, a100]}", {"legacy": HOUR}, ("gpu", "gpu:1")),
        ("partition: legacy", {"legacy": HOUR}, ("legacy", "gpu:1")),
        (f"partition: legacy\n{NO_K80}", {"legacy": HOUR}, ("legacy", "gpu:p100:1")),
        ("partition: legacy,scavenge", {"legacy": HOUR}, ("legacy,scavenge", "gpu:1")),
        (f"sbatch: {{partition: 'legacy,scavenge'}}\n{NO_K80}", {"legacy": HOUR}, ("scavenge", "gpu:1")),
        (f"gpus: null\nsbatch: {{gres: 'gpu:1'}}\n{NO_K80}", {"gpu": HOUR}, ("legacy", "gpu:p100:1")),
        (f"exact: true\nlauncher: none\n{NO_K80}", {"gpu": HOUR}, ("legacy", "gpu:p100:1")),
        ("sbatch: {partition: false}", {"": HOUR}, (None, "gpu:1")),
        ("gpus: null", {"cpu": HOUR}, ("cpu", None)),
        (SAME_SCRIPT, {"legacy": HOUR}, ("gpu,debug,legacy", "gpu:1")),
        (SAME_SCRIPT + NO_K80, {"legacy": HOUR}, ("gpu,debug", "gpu:1")),
        (SAME_SCRIPT, {"legacy": HOUR, "debug": REFUSED}, ("gpu,legacy", "gpu:1")),
        (SAME_SCRIPT, {"legacy": HOUR, "gpu,debug,legacy": REFUSED}, ("gpu", "gpu:1")),
    ],
)
def test_where_a_job_goes_and_that_its_stored_recipe_says_so(slurm, load, more, waits, expected):
    slurm.waits = waits
    folder = api.submit(load(more), soonest=True, notify=lambda _: None).dir
    script = (folder / "job.sh").read_text()
    assert (header_of(script).get("partition"), header_of(script).get("gres")) == expected
    assert api.render(folder / "recipe.yaml") == script


def reserved_in(seconds):
    return f"ReservationName=r StartTime={int(time.time()) + seconds} Nodes=gpu[1-2] NodeCnt=2 State=INACTIVE\n"


@pytest.mark.parametrize(
    ("more", "answers", "starts_now"),
    [
        ("", {}, True),
        ("", {"squeue": pending("gpu", "QOSMaxGRESPerUser", "1-99")}, True),
        ("", {"squeue": pending("gpu", "None", "1-3")}, True),
        ("", {"reservation": reserved_in(99 * HOUR)}, True),
        ("", {"squeue": pending("gpu", "None", "1-4")}, False),
        ("", {"squeue": pending("gpu", "Dependency") + pending("gpu", "Resources")}, False),
        ("", {"squeue": ""}, False),
        ("", {"squeue": SILENT}, False),
        ("", {"reservation": reserved_in(HOUR // 2)}, False),
        ("", {"node": node("gpu1", "gpu:a100:4", "gpu:a100:4", "gpu")}, False),
        ("", {"node": node("gpu1", "gpu:a100:4", partitions="gpu", CPUAlloc=31)}, False),
        ("", {"node": node("gpu1", "gpu:a100:4", partitions="gpu", AllocMem=126500)}, False),
        ("", {"node": (1, "Access/permission denied")}, False),
        ("exclusive: true", {"node": node("gpu1", "gpu:a100:4", partitions="gpu", CPUAlloc=1)}, False),
        ("sbatch: {begin: now+1day}", {}, False),
    ],
)
def test_jobs_that_wait_for_something_else_do_not_hide_idle_gpus(slurm, load, more, answers, starts_now):
    slurm.waits = {"legacy": HOUR, "gpu": 24 * HOUR}
    idle = node("gpu1", "gpu:a100:4", partitions="gpu")
    slurm.answers |= {"squeue": pending("gpu", "Dependency"), "node": idle} | answers
    recipe = load(f"time: 1h\ncpus: 2\nmemory: 2G\n{more}")
    assert (where(recipe)[0] == "gpu") == bool(hint(recipe)) == starts_now


def test_a_partition_that_went_down_after_the_profile_was_saved_does_not_start_now(slurm, load):
    slurm.waits = {"legacy": HOUR}
    slurm.answers["partition"] = "PartitionName=legacy Default=NO State=UP\nPartitionName=gpu Default=NO State=DOWN\n"
    recipe = load("time: 1h")
    assert (where(recipe)[0], reasons(recipe)["gpu"], hint(recipe)) == ("legacy", "its state is down", None)
    slurm.waits = {}
    assert hint(load("time: 1h\npartition: gpu")).changes == {"partition": "legacy"}


def test_the_ranking_gives_a_reason_for_each_that_is_turned_down(slurm, load):
    slurm.waits = {"legacy": HOUR}
    ranking = api.rank_placements(load(f"time: 3h\n{NO_K80}")).placements
    assert [(each.partition, each.gpus, each.chosen, each.changes) for each in ranking[:2]] == [
        ("gpu", ["a100"], True, {"partition": "gpu"}),
        ("legacy", ["p100"], False, {"partition": "legacy", "gpus": "p100"}),
    ]
    assert [each.wait for each in ranking] == [0, pytest.approx(HOUR, abs=60), None, None, None, None]
    assert {each.partition: each.reason for each in ranking[2:]} == {
        "cpu": "it has no GPUs",
        "legacy": "torch 2.4.1+cu121 has no kernels for a K80 (compute capability 3.7)",
        "debug": "it allows at most 30m, and the job has 3h",
        "scavenge": "it is used only when it is named",
    }
    assert [header["partition"] for header in slurm.asked] == ["gpu", "legacy"]


@pytest.mark.parametrize(
    ("other", "more", "reason"),
    [
        (with_gpus(whole_nodes=True), "", "whole nodes"),
        (with_gpus(4), NO_K80, "no known model"),
        ({}, NO_K80, "no known model"),
        (with_gpus("p100:2"), "container: a.sif", "not all can use the P100"),
        (with_gpus("k80:2"), "setup: source env/bin/activate", "not all can use the K80"),
        (with_gpus("k80:2"), "run: python train.py", "not all can use the K80"),
        (with_gpus("mi250x:8"), "modules: [pytorch]", "not all can use the MI250X"),
        (with_gpus(default_time="1h"), "time: null", "only 1h"),
        (with_gpus(state="down"), "", "down"),
        (with_gpus(max_memory_per_cpu="1G"), "cpus: 2\nmemory: 8G", "will raise the CPUs"),
        (with_gpus(max_submitted_jobs=2), "sweep: {env.A: [1, 2, 3]}", "2 queued jobs"),
        (with_gpus("a100:1"), "launcher: torchrun\nrun: python a.py\nsweep: {gpus: [1, 2]}", "at most 1 GPU"),
    ],
)
def test_a_free_partition_that_would_serve_the_job_badly_is_not_taken(slurm, load, other, more, reason):
    slurm.waits = {"main": HOUR}
    recipe = load(more, sites(("main", with_gpus(default=True)), ("other", other)))
    assert reason in reasons(recipe)["other"]
    assert {header["partition"] for header in headers(recipe).values()} == {"main"}


def test_a_job_is_not_submitted_where_it_may_get_a_card_that_cannot_run_it(slurm, load):
    mixed = {"node_types": [{"gpus": card, "slurm_name": None} for card in ("k80:2", "p100:2")]}
    recipe = load(NO_K80, sites(("main", mixed)))
    with pytest.raises(api.Refusal, match=r"(?s)may land on a K80.*--no-soonest"):
        api.submit(recipe, soonest=True)
    assert where(recipe, check=False) == where(recipe, soonest=False) == ("main", "gpu:1")


@pytest.mark.parametrize("card", ["t4", "h100"])
def test_a_torch_that_cannot_be_read_may_move_to_a_current_card(slurm, load, card):
    slurm.waits = {"main": HOUR}
    profile = sites(("main", with_gpus()), ("other", with_gpus(f"{card}:2")))
    assert where(load("modules: [pytorch]", profile))[0] == "other"


def test_a_locked_environment_is_synced_before_its_torch_decides(slurm, load, project, monkeypatch):
    def sync(*_):
        project.write(".venv/lib/python3.11/site-packages/torch/version.py", "__version__ = '2.4.1'\ncuda = '12.1'")

    monkeypatch.setattr("hpcjobs.lifecycle.sync.sync_environments", sync)
    project.write("pyproject.toml", "")
    project.write("uv.lock", "")
    recipe = load("uv: true")
    assert ["k80", "p100"] in [each.gpus for each in api.rank_placements(recipe, sync=False).placements]
    ranking = api.rank_placements(recipe).placements
    assert [each.gpus for each in ranking if each.wait == 0] == [["a100"], ["p100"], ["t4"]]


def test_features_keep_the_job_from_bad_cards_that_have_no_type(slurm, load):
    mixed = {"node_types": [{"gpus": f"{card}:2", "slurm_name": None, "features": [card]} for card in ("k80", "p100")]}
    assert headers(load(NO_K80, sites(("main", mixed))))["job.sh"]["constraint"] == "p100"


def test_partitions_that_options_select(slurm, load):
    kinds = {name: with_gpus(sbatch={"qos": name, "constraint": "gpu"}) for name in ("regular", "shared")}
    asked = api.rank_placements(load("", sites(*kinds.items())))
    assert [(each.partition, each.chosen) for each in asked.placements] == [("regular", True), ("shared", False)]
    assert reasons(load("qos: shared")) == {"regular": "QOS shared selects another partition"}


def test_steps_and_sweeps_are_each_placed_and_stored(slurm, load):
    slurm.waits = {"gpu": HOUR, "debug": HOUR}
    steps = """
    gpus: 2
    launcher: torchrun
    run: python train.py
    steps:
      prepare: {gpus: null, launcher: none}
      train: {after: prepare, sweep: {args.lr: [1, 2], time: [10m, 20m]}}
      compare: {after: train, gpus: 1, ignore: [torch-no-kernels], sweep: {partition: [legacy, gpu]}}
      test: {after: train, precision: bf16}
    """
    notes = []
    folder = api.submit(load(steps, torch="2.4.1+cu121"), soonest=True, notify=notes.append).dir
    stored = api.render_all(folder / "recipe.yaml")
    assert stored == {name: (folder / name).read_text() for name in stored}
    assert {name: (header_of(text)["partition"], header_of(text).get("gres")) for name, text in stored.items()} == {
        "prepare.sh": ("cpu", None),
        "train.1.sh": ("legacy", "gpu:p100:2"),
        "train.2.sh": ("legacy", "gpu:p100:2"),
        "compare.1.sh": ("legacy", "gpu:1"),
        "compare.2.sh": ("gpu", "gpu:1"),
        "test.sh": ("gpu", "gpu:2"),
    }
    assert [each.message for each in notes if each.rule == "soonest"] == [
        "step compare sweeps over `partition`, so it is not moved"
    ]


def test_a_sweep_whose_points_need_different_partitions_stays_as_it_is(slurm, load):
    for values in ("[0, 1]", "[p100, a100]"):
        recipe = load(f"sweep: {{gpus: {values}}}")
        assert api.dry_run(recipe, soonest=True) == api.render_all(recipe)


def test_a_pack_is_placed_by_what_the_whole_of_it_asks_for(slurm, load):
    slurm.waits = {"main": HOUR}
    profile = sites(("main", with_gpus()), ("small", with_gpus("h100:2")), ("whole", with_gpus(whole_nodes=True)))
    assert where(load("sweep: {env.A: {range: 8}}\npack: {parallel: 4}", profile)) == ("whole,main", "gpu:4")
    assert {header["gres"] for header in slurm.asked} == {"gpu:4"}


def test_without_a_profile_or_slurm_the_job_stays_as_it_is(slurm, load):
    slurm.answers["scontrol"] = FileNotFoundError(2, "No such file or directory")
    said = []
    assert where(load("cluster: null"), notify=said.append) == (None, "gpu:1")
    assert "none could be detected: cannot run scontrol" in said[0].message


def many_partitions(slurm):
    """Only the last has room."""
    names = [f"p{number}" for number in range(40)]
    slurm.waits = dict.fromkeys(names[:-1], HOUR)
    slurm.answers["node"] = "".join(
        node(name, "gpu:a100:4", f"gpu:a100:{4 * (name in slurm.waits)}", name) for name in names
    )
    return sites(
        *(
            (name, with_gpus(cpus_per_gpu=1 + index % 8, memory_per_gpu=f"{index + 1}G"))
            for index, name in enumerate(names)
        )
    )


@pytest.mark.parametrize("more", ["", yaml.safe_dump({"steps": {f"s{n}": {"time": f"{n}h"} for n in range(1, 6)}})])
def test_the_queries_are_bounded_and_go_first_where_there_is_room(slurm, load, more):
    assert next(iter(headers(load(more, many_partitions(slurm))).values()))["partition"] == "p39"
    assert len(slurm.asked) <= soonest.MOST_QUERIES
    assert len(slurm.calls) == len(slurm.asked) + 3


@pytest.mark.parametrize("failure", [SILENT, FileNotFoundError(2, "No such file"), (1, "Unable to contact slurm"), ""])
def test_without_an_answer_the_first_that_passes_is_taken(slurm, load, failure):
    slurm.waits = {"legacy": failure}
    said = []
    assert where(load(f"partition: legacy\n{NO_K80}"), notify=said.append) == ("legacy", "gpu:p100:1")
    assert where(load()) == ("legacy", "gpu:1")
    assert [each.severity for each in said if each.rule == "soonest"] == ["warning"]
    assert len(slurm.calls) == 2


def test_the_config_makes_it_the_default_for_submit_alone(slurm, load, project):
    slurm.waits = {"legacy": HOUR}
    project.write(project.home / "config.yaml", "soonest: true")
    recipe = load()
    assert where(recipe, soonest=None)[0] == "gpu"
    slurm.calls.clear()
    assert where(recipe, soonest=False)[0] == where(recipe, soonest=None, backend="local")[0] == "legacy"
    assert header_of(api.render(recipe))["partition"] == "legacy"
    assert "=legacy" in CliRunner().invoke(main, "submit job.yaml --dry-run --no-soonest").stdout
    assert slurm.calls == []
    assert "=gpu\n" in CliRunner().invoke(main, "submit job.yaml --dry-run").stdout
    with pytest.raises(api.Refusal, match="no placement to choose"):
        where(recipe, backend="local")


def test_the_command_shows_the_ranking(slurm, load):
    slurm.waits = {"legacy": 2 * HOUR}
    load()
    done = CliRunner().invoke(main, "submit job.yaml --soonest --json", catch_exceptions=False)
    assert [" ".join(line.split()) for line in done.stderr.splitlines()[:4]] == [
        "PARTITION GPU START NOTE",
        "gpu a100 now chosen",
        "debug t4 now -",
        "legacy k80, p100 in 2h -",
    ]
    result = yaml.safe_load(done.stdout)
    assert (result["jobs"][0]["id"], result["ranking"][0]["partition"], len(slurm.asked)) == ("12", "gpu", 3)


def hint(recipe, **how):
    said = []
    assert api.submit(recipe, notify=said.append, **how).job_ids
    return next((each for each in said if each.rule == "starts-sooner"), None)


@pytest.mark.parametrize(
    ("more", "waits", "changes", "queries"),
    [
        ("", {"legacy": HOUR}, {"partition": "gpu"}, 2),
        ("", {"legacy": REFUSED}, {"partition": "gpu"}, 2),
        ("partition: legacy", {"legacy": HOUR}, {"partition": "gpu"}, 2),
        (f"time: 1h\n{NO_K80}", {"gpu": HOUR}, {"partition": "legacy", "gpus": "p100"}, 2),
        ("steps: {a: {}, b: {after: a}}", {"legacy": HOUR}, {"steps.a.partition": "gpu"}, 2),
        ("", {}, None, 1),
        ("partition: legacy,debug", {"legacy": HOUR}, None, 2),
        ("", {"legacy": 9 * HOUR, "gpu": HOUR, "debug": HOUR}, None, 3),
        ("", {"legacy": SILENT}, None, 1),
        ("", {"legacy": HOUR, "gpu": SILENT}, None, 2),
        ("precision: bf16", {"gpu": HOUR}, None, 0),
        ("gpus: null", {"cpu": HOUR}, None, 0),
        ("cluster: null", {"": HOUR}, None, 0),
        ("sbatch: {begin: now+1hour}", {"legacy": HOUR}, None, 0),
        ("ignore: [starts-sooner]", {"legacy": HOUR}, None, 0),
    ],
)
def test_a_plain_submit_says_when_another_placement_starts_now(slurm, load, more, waits, changes, queries):
    slurm.waits = waits
    found = hint(load(more))
    assert (found and found.changes, len(slurm.asked)) == (changes, queries)
    assert all(timeout <= 3 for command, timeout in slurm.calls if "--test-only" in command)
    if found:
        assert "--soonest" in found.fix
        assert all(f"--set {key}={value}" in found.fix for key, value in changes.items())
        assert hint(load(more, **changes)) is None


def test_the_hint_finds_room_among_many_partitions(slurm, load):
    assert hint(load("", many_partitions(slurm))).changes == {"partition": "p39"}
    assert len(slurm.asked) <= sooner.MOST_QUERIES


def test_soonest_keeps_a_named_partition_and_says_what_that_costs(slurm, load):
    slurm.waits = {"legacy": HOUR}
    assert hint(load("partition: legacy"), soonest=True).changes == {"partition": "gpu"}


@pytest.mark.parametrize(
    ("partition", "key", "value"),
    [({"allow_accounts": ["physics"]}, "account", "physics"), ({"allow_qos": ["gpu"]}, "qos", "gpu")],
)
def test_another_account_or_qos_is_offered_and_never_chosen(slurm, load, partition, key, value):
    slurm.waits = {"main": HOUR}
    accounts = {name: {"qos": ["normal", "gpu"]} for name in ("biology", "physics")}
    profile = sites(("main", with_gpus()), ("other", with_gpus(**partition)), accounts=accounts)
    recipe = load("account: null", f"default_account: biology\n{profile}")
    assert [(each.partition, each.wait == 0, each.chosen, each.reason) for each in ranking(recipe)] == [
        ("other", True, False, f"add `--set {key}={value}` to allow it"),
        ("main", False, True, None),
    ]
    assert key not in headers(recipe)["job.sh"]
    assert f"`--set {key}={value} --set partition=other`; with `{key}: {value}`, `--soonest`" in hint(recipe).fix
    assert where(load("account: null", **{key: value}))[0] == "other,main"
    assert hint(load("account: biology\nqos: normal")) is None


@pytest.mark.parametrize(
    ("more", "program", "cuda", "expected"),
    [
        ("", "import torch", "'12.1'", ("legacy", "gpu:p100:1")),
        ("", "import torch", "'13.0'", ("gpu", "gpu:1")),
        ("modules: [site]", "", "'13.0'", ("gpu", "gpu:1")),
        ("steps: {a: {gpus: null}, b: {after: a}}", "import torch", "'13.0'", ("gpu", "gpu:1")),
        ("", "import json", "'13.0'", ("legacy", "gpu:1")),
        ("launcher: torchrun", "import torch", "None", ("legacy", "gpu:1")),
    ],
)
def test_a_torch_that_only_the_jobs_python_finds_decides_too(
    slurm, load, project, monkeypatch, more, program, cuda, expected
):
    monkeypatch.setattr("hpcjobs.checks.whereabouts.is_login_node", lambda: True)
    monkeypatch.setattr("hpcjobs.checks.preflight.run.SUBMIT_SECONDS", 120)
    monkeypatch.setenv("BASH_FUNC_module%%", f"() {{ export PYTHONPATH={project.folder}/site LOADEDMODULES=site; }}")
    monkeypatch.setenv("PYTHONPATH", "" if "modules" in more else f"{project.folder}/site")
    version = "2.9.0" if "13" in cuda else "2.4.1"
    project.write("site/torch/version.py", f"__version__ = '{version}'\ncuda = {cuda}")
    project.write("site/torch/__init__.py", "")
    project.write("train.py", program)
    slurm.waits = {"gpu": HOUR, "debug": 2 * HOUR}
    recipe = api.rank_placements(load(f"run: {sys.executable} train.py\n{more}")).recipe
    header = [*headers(recipe, check=False).values()][-1]
    assert (header["partition"], header["gres"]) == expected
