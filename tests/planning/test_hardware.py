import pytest

from hpcjobs.hardware.builds import driver_suffices, kernels_of, parse_build
from hpcjobs.runtime.precision import a_card

SPELLINGS = {
    "k20": ["Tesla K20m", "Tesla K20Xm", "k20c"],
    "k40": ["Tesla K40m"],
    "k80": ["Tesla K80", "teslak80"],
    "m40": ["Tesla M40 24GB"],
    "p100": ["Tesla P100-PCIE-16GB", "p100l", "Tesla P100-SXM2-16GB"],
    "p1000": ["Quadro P1000"],
    "p40": ["Tesla P40"],
    "gtx1080ti": ["NVIDIA GeForce GTX 1080 Ti", "geforce_gtx_1080_ti", "1080ti", "GTX1080TI"],
    "gtx1080": ["GeForce GTX 1080"],
    "v100": ["Tesla V100S-PCIE-32GB", "v100l", "tesla_v100-sxm3-32gb", "V100SXM2", "v100-16g", "GRID V100D-8Q"],
    "t4": ["Tesla T4", "T4", "tesla_t4"],
    "t400": ["NVIDIA T400 4GB"],
    "rtx2080ti": ["geforce_rtx_2080_ti", "2080ti", "RTX2080Ti"],
    "rtx6000": ["Quadro RTX 6000", "rtx_6000"],
    "rtx8000": ["Quadro RTX 8000", "rtx8000"],
    "a100": ["NVIDIA A100-SXM4-40GB", "NVIDIA A100 80GB PCIe", "nvidia_a100_1g.5gb", "NVlink_A100_40GB", "a10080gb"],
    "a10": ["NVIDIA A10", "A10G"],
    "a30": ["NVIDIA A30"],
    "a3000": ["RTX A3000"],
    "a40": ["NVIDIA A40"],
    "a4000": ["NVIDIA RTX A4000"],
    "a5000": ["NVIDIA RTX A5000", "rtxa5000"],
    "a6000": ["NVIDIA RTX A6000"],
    "rtx3090": ["NVIDIA GeForce RTX 3090", "3090"],
    "l4": ["NVIDIA L4"],
    "l40s": ["NVIDIA L40S", "l40spcie"],
    "l40": ["NVIDIA L40"],
    "rtx4090": ["NVIDIA GeForce RTX 4090"],
    "rtx6000ada": ["NVIDIA RTX 6000 Ada Generation", "rtx6000ada", "a6000_ada"],
    "h100": ["NVIDIA H100 80GB HBM3", "H100 NVL", "h100pcie"],
    "h200": ["NVIDIA H200 NVL"],
    "gh200": ["NVIDIA GH200 120GB", "GH200 144G HBM3e"],
    "b200": ["NVIDIA B200"],
    "gb200": ["NVIDIA GB200"],
    "rtxpro6000": ["NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "rtx_pro_6000"],
    "mi100": ["AMD Instinct MI100"],
    "mi210": ["mi210"],
    "mi250x": ["AMD Instinct MI250X", "mi250"],
    "mi300a": ["MI300A"],
    "mi300x": ["AMD Instinct MI300X"],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_card_is_found_by_any_spelling(project, name):
    found = {project.hpcjobs("gpus", each, "--json").ok().json["gpus"][0]["name"] for each in (name, *SPELLINGS[name])}
    assert found == {name}


@pytest.mark.parametrize("name", ["RTX A1000", "RTX A400", "titan", "quadro", "ampere", "Tesla PG500-216", "6000", ""])
def test_a_look_alike_is_not_taken_for_a_card(name):
    from hpcjobs.hardware.catalogue import identify

    assert not identify(name).is_known


@pytest.mark.parametrize(
    ("name", "capability", "precision", "memory"),
    [
        ("k80", "3.7", "fp32", [12]),
        ("Tesla P100-PCIE-16GB", "6.0", "fp32", [16]),
        ("v100l", "7.0", "fp16", [32]),
        ("t4", "7.5", "fp16", [16]),
        ("t400", "7.5", "fp32", []),
        ("a100", "8.0", "bf16", [40, 80]),
        ("nvidia_a100_1g.5gb", "8.0", "bf16", [5]),
        ("GH200 480GB", "9.0", "bf16", [96, 144]),
        ("mi250x", None, "bf16", [64]),
    ],
)
def test_what_is_known_of_a_card(project, name, capability, precision, memory):
    (gpu,) = project.hpcjobs("gpus", name, "--json").json["gpus"]
    assert (gpu["capability"], gpu["precision"], gpu["memory_gb"]) == (capability, precision, memory)


def test_a_profile_can_add_a_card(project):
    project.write("site.yaml", "gpus:\n  titan: {capability: 7.0, memory: 12G, aliases: [PG500-216]}\n")
    assert project.hpcjobs("gpus", "Tesla PG500-216").status == 1
    (gpu,) = project.hpcjobs("gpus", "Tesla PG500-216", "--json", "--cluster", "site.yaml").json["gpus"]
    assert (gpu["name"], gpu["precision"]) == ("titan", "fp16")


CARDS = {"k20": (3, 5), "k80": (3, 7), "p100": (6, 0), "p40": (6, 1), "v100": (7, 0), "t4": (7, 5), "a100": (8, 0)}
CARDS |= {"l4": (8, 9), "h100": (9, 0), "b200": (10, 0)}


@pytest.mark.parametrize(
    ("build", "cards"),
    [
        ("1.6.0", "k80 p100 p40 v100 t4"),
        ("1.12.1", "k80 p100 p40 v100 t4"),
        ("2.0.1+cu117", "k80 p100 p40 v100 t4 a100 l4"),
        ("2.7.1", "p100 p40 v100 t4 a100 l4 h100"),
        ("2.10.0", "v100 t4 a100 l4 h100 b200"),
        ("2.11.0+cu128", "t4 a100 l4 h100 b200"),
        ("2.14.1", "t4 a100 l4 h100 b200"),
        ("2.14.1+cu126", "p100 p40 v100 t4 a100 l4 h100"),
    ],
)
def test_the_cards_that_a_build_runs_on(build, cards):
    kernels = kernels_of(parse_build(build))
    assert [name for name, capability in CARDS.items() if kernels.run_on(capability)] == cards.split()


def test_nothing_is_claimed_of_a_build_that_is_not_listed():
    assert kernels_of(parse_build("2.16.0")) is None


@pytest.mark.parametrize(
    ("driver", "build", "suffices"),
    [("550", "2.14.1", False), ("550", "2.14.1+cu126", True), ("525", "2.4.1", True), ("525.50", "2.4.1", False)],
)
def test_drivers(driver, build, suffices):
    assert driver_suffices(driver, parse_build(build)) == suffices


@pytest.mark.parametrize("words", ["an A100", "an H100", "an MI250X", "an NVIDIA L4", "a K80", "a Radeon VII", "a T4"])
def test_a_card_gets_the_article_that_its_name_is_read_with(words):
    assert a_card(words.partition(" ")[2]) == words
