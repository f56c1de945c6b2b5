"""`free`, on answers like those of Slurm 22.05, 24.11 and 26.05."""

import json
import subprocess

import pytest
from click.testing import CliRunner

from hpcjobs import api
from hpcjobs.cli import main
from hpcjobs.detect.facts import User
from tests.detect.drafts import config, partition
from tests.detect.stand_ins import Slurm, node, pending

A100 = "gpu:a100:4(S:0-1)"
ONE_USED = {"used": "gpu:a100:1(IDX:0)", "CPUAlloc": 4, "AllocMem": 8000, "State": "MIXED"}
ENFORCED = config(ClusterName="site", SLURM_VERSION="24.11.5", AccountingStorageEnforce="associations,limits,qos")


@pytest.fixture
def slurm(monkeypatch):
    monkeypatch.setattr("hpcjobs.detect.free.current_user", lambda: User("alice", frozenset({"alice", "team"})))
    slurm = Slurm(monkeypatch)
    slurm.answers = {
        "config": config(ClusterName="site"),
        "partition": partition("main", "n1"),
        "node": node("n1", A100),
    }
    return slurm


def column(name):
    return {(row.partition, row.gpu): getattr(row, name) for row in api.free().gpus}


@pytest.mark.parametrize(
    ("fields", "free"),
    [
        ({}, 4),
        (ONE_USED, 3),
        ({"used": "gpu:a100:3(IDX:0,2-3)", "State": "MIXED", "CPUAlloc": 31}, 1),
        (ONE_USED | {"CPUAlloc": 32, "State": "ALLOCATED"}, 0),
        (ONE_USED | {"CPUAlloc": 30, "CPUEfctv": 30}, 0),
        (ONE_USED | {"CPUEfctv": None}, 3),
        (ONE_USED | {"AllocMem": 128000}, 0),
        (ONE_USED | {"AllocMem": 127500}, 0),
        (ONE_USED | {"AllocMem": 120000, "MemSpecLimit": 8000}, 0),
        (ONE_USED | {"AllocMem": 127000}, 3),
        ({"RealMemory": 1}, 4),
        (ONE_USED | {"Owner": "bob(61004)"}, 0),
        (ONE_USED | {"Owner": "alice(61001)"}, 3),
        (ONE_USED | {"MCS_label": "others"}, 0),
        (ONE_USED | {"MCS_label": "team"}, 3),
        (ONE_USED | {"GresUsed": None}, 0),
        ({"State": "IDLE+DRAIN", "reason": "was State=IDLE [root]"}, 0),
        *(({"State": state}, 0) for state in ("DOWN", "DOWN+NOT_RESPONDING", "IDLE*", "UNKNOWN", "MIXED+FAIL")),
        *(({"State": f"IDLE+{flag}"}, 0) for flag in ("RESERVED", "MAINTENANCE", "POWERING_DOWN", "REBOOT_ISSUED")),
        *(({"State": f"IDLE+{flag}"}, 4) for flag in ("PLANNED", "CLOUD+POWERED_DOWN", "DYNAMIC_NORM", "COMPLETING")),
        ({"used": "gpu:a100:1(IDX:0),shard:a100:2(IDX:1-2),mps:a100:0(IDX:N/A)"}, 1),
        ({"used": "gpu:a100:1(IDX:0),shard:a100:13(-/16,10/16,3/16,0/16)"}, 1),
        ({"used": "gpu:a100:0(IDX:N/A),mps:a100:30(30/100,0/100,0/100,0/100)"}, 3),
        ({"used": "nic:2,gpu:a100:1(IDX:0),gpumem:no_consume:0,egpu:3"}, 3),
    ],
)
def test_what_a_node_has_free(slurm, fields, free):
    slurm.answers["node"] = node("n1", A100, **fields)
    (row,) = api.free().gpus
    assert (row.free, row.total, row.most_on_a_node) == (free, 4, free)


def test_each_kind_of_gpu_has_a_row_under_the_name_that_a_recipe_takes(slurm):
    slurm.answers["node"] = (
        node("n1", "gpu:a100:2,gpu:1g.5gb:14,shard:64", "gpu:a100:2(IDX:0-1),gpu:1g.5gb:3(IDX:2-4)")
        + node("n2", "gpu:2", "gpu:(null):1(IDX:0)", AvailableFeatures="ib,v100")
        + node("n3", "gpu:8", "gpu:3")
        + node("n4", "gpu:model_a:1")
        + node("n5", "gpu:h100:8", State="FUTURE")
        + node("n6")
    )
    assert [(row.gpu, row.card, row.free, row.total) for row in api.free().gpus] == [
        (None, None, 5, 8),
        ("1g.5gb", "A100 1g.5gb", 11, 14),
        ("a100", "A100", 0, 2),
        ("model_a", None, 1, 1),
        ("v100", "V100", 1, 2),
    ]


def test_partitions_that_share_nodes_or_are_closed(slurm):
    kinds = {
        "main": {},
        "whole": {"OverSubscribe": "EXCLUSIVE"},
        "stopped": {"State": "DOWN"},
        "booked": {"ReqResv": "YES"},
        "scavenge": {},
        "ours": {"AllowGroups": "team"},
        "theirs": {"AllowGroups": "staff"},
        "admin": {"RootOnly": "YES"},
    }
    slurm.answers["partition"] = "".join(partition(name, "n[1-2]", **keys) for name, keys in kinds.items())
    every = ",".join(kinds)
    slurm.answers["node"] = node("n1", A100, partitions=every) + node("n2", A100, partitions=every, **ONE_USED)
    assert {row.partition: (row.free, row.total, row.most_on_a_node, row.note) for row in api.free().gpus} == {
        "main": (7, 8, 4, None),
        "whole": (4, 8, 4, None),
        "stopped": (0, 8, 0, "its state is down"),
        "booked": (0, 8, 0, "it needs a reservation"),
        "scavenge": (7, 8, 4, "preemptible"),
        "ours": (7, 8, 4, None),
    }


def test_a_reservation_counts_before_the_nodes_show_it(slurm):
    slurm.answers["node"] = "".join(node(f"n{number}", A100) for number in range(1, 5))
    slurm.answers["reservation"] = "".join(
        f"ReservationName=r StartTime=x Nodes={nodes} NodeCnt=1 Users=bob State={state} BurstBuffer=(null)\n"
        for nodes, state in (("n[1-2]", "ACTIVE"), ("n3", "INACTIVE"), ("(null)", "ACTIVE"))
    )
    assert column("free") == {("main", "a100"): 8}


def test_accounts_and_qos_decide_what_is_listed(slurm):
    kinds = {
        "main": {},
        "physics": {"AllowAccounts": "physics"},
        "parent": {"AllowAccounts": "science"},
        "others": {"AllowAccounts": "law"},
        "denied": {"DenyAccounts": "physics,biology"},
        "urgent": {"AllowQos": "high"},
        "none": {"QoS": "nogpu"},
    }
    slurm.answers |= {
        "config": ENFORCED,
        "partition": "".join(partition(name, "n1", **keys) for name, keys in kinds.items()),
        "node": node("n1", "gpu:a100:1,gpu:H100:1,gpu:t4:1", partitions=",".join(kinds)),
        "qos": "Name|Flags|MaxTRES|MaxTRESPU\nnormal|||gres/gpu:h100=0\nnogpu||gres/gpu=0|\nhigh|||\n",
        "association": "Cluster|Account|User|ParentName|QOS|GrpTRES\nsite|physics||root||\nsite|biology||science||\n"
        "site|physics|alice||normal|\nsite|biology|alice||normal|gres/gpu:t4=0\n",
    }
    assert column("note") == {
        ("main", "a100"): None,
        ("main", "t4"): "account physics",
        ("physics", "a100"): "account physics",
        ("physics", "t4"): "account physics",
        ("parent", "a100"): "account biology",
    }
    assert len(slurm.calls) == 7


@pytest.mark.parametrize(
    ("job", "a100", "v100"),
    [
        ({}, 1, 1),
        *(({"gres": gres}, 1, 0) for gres in ("gres/gpu:a100:2", "gres:gpu:a100:1", "gpu:A100", "gres/shard:a100:1")),
        ({"per": "task", "gres": "cpu=4,gres/gpu:v100=1"}, 0, 1),
        ({"per": "job", "gres": "gres/gpu=8"}, 1, 1),
        ({"per": "socket"}, 1, 1),
        ({"gres": "N/A"}, 0, 0),
        ({"gres": "gres/nic:1"}, 0, 0),
        ({"constraint": "nvlink|other"}, 1, 0),
        ({"tasks": "0,2,4,20-30%2"}, 14, 14),
        ({"tasks": "7"}, 1, 1),
        ({"partition": "other,main"}, 1, 1),
        ({"partition": "other"}, 0, 0),
        *(({"reason": reason}, 1, 1) for reason in ("Resources", "None", "ReqNodeNotAvail, Reserved for maintenance")),
        *(({"reason": reason}, 0, 0) for reason in ("JobHeldUser", "launch failed requeued held", "Dependency")),
        *(({"reason": reason}, 0, 0) for reason in ("BeginTime", "JobArrayTaskLimit", "QOSMaxGRESPerUser")),
    ],
)
def test_which_jobs_wait_for_a_kind_of_gpu(slurm, job, a100, v100):
    slurm.answers["node"] = node("n1", A100, AvailableFeatures="ib,nvlink") + node("n2", "gpu:v100:2")
    slurm.answers["squeue"] = "Welcome to the cluster\n" + pending(**job) * 2
    assert column("waiting") == {("main", "a100"): 2 * a100, ("main", "v100"): 2 * v100}


@pytest.mark.parametrize(
    ("answers", "waiting", "rule"),
    [
        ({"config": config(PrivateData="jobs,usage")}, None, "private-data"),
        ({"squeue": subprocess.TimeoutExpired("squeue", 60)}, None, "slurm-unreachable"),
        ({"config": ENFORCED, "sacctmgr": (1, "sacctmgr: error: Connection refused")}, 0, "no-accounting"),
    ],
)
def test_what_cannot_be_learned_is_said_and_the_rest_is_shown(slurm, answers, waiting, rule):
    slurm.answers |= answers
    found = api.free()
    assert [(row.free, row.waiting) for row in found.gpus] == [(4, waiting)]
    assert [finding.rule for finding in found.findings] == [rule]


@pytest.mark.parametrize(
    ("answers", "rule"),
    [
        ({"config": FileNotFoundError(2, "No such file or directory")}, "slurm-unreachable"),
        ({"node": (1, "slurm_load_node error: Unable to contact slurm controller")}, "slurm-unreachable"),
        ({"config": config(PrivateData="nodes"), "node": (1, "Access/permission denied")}, "private-data"),
        ({"node": "\x00 nonsense\n"}, "no-partitions"),
    ],
)
def test_without_the_nodes_nothing_is_counted(slurm, answers, rule):
    slurm.answers |= answers
    done = CliRunner().invoke(main, ["free", "--json"], catch_exceptions=False)
    assert (done.exit_code, done.stdout) == (1, "")
    assert f"[{rule}]" in done.stderr


def test_the_command(slurm):
    slurm.answers["squeue"] = pending()
    (row,) = json.loads(CliRunner().invoke(main, ["free", "--json"]).stdout)["gpus"]
    assert row.items() >= {"partition": "main", "gpu": "a100", "free": 4, "total": 4, "waiting": 1}.items()
    assert CliRunner().invoke(main, ["free"]).stdout.splitlines()[1].split() == "main a100 4 4 1 4 -".split()
    slurm.answers["node"] = node("n1")
    assert "has GPUs" in CliRunner().invoke(main, ["free"]).stderr
