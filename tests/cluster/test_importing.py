"""Scripts and their imported recipes, as a real Slurm reads and runs them."""

import random
import re
import sys

import pytest

from hpcjobs.slurm.directives import read_header
from tests.cluster.test_environments import conda_environment, image  # noqa: F401
from tests.importer.conversion import imported, recipe_of, round_trip, script
from tests.importer.headers import comparable, random_script, slurms_readings


def test_the_parser_agrees_with_sbatch(login):
    generator = random.Random(7)
    scripts = [random_script(generator, faults=0.15) for _ in range(500)]
    readings = slurms_readings(login, scripts)
    assert 40 < readings.count(None) < 120
    for text, reading in zip(scripts, readings, strict=True):
        header = read_header(text)
        assert bool(header.faults) == (reading is None), text
        if reading is not None:
            assert comparable(header.values, login.folder) == comparable(reading, login.folder), text


@pytest.mark.parametrize("profile", [(), ("--cluster", "site.yaml")], ids=["plain", "profile"])
def test_an_imported_header_asks_for_the_same(login, profile):
    login.write("site.yaml", "extends: lab.yaml\ngpu_request: gpus\ndefaults: {account: biology, time: 5m, cpus: 2}\n")
    generator = random.Random(len(profile))
    scripts = [random_script(generator) for _ in range(80)]
    rendered = [round_trip(login, text, "--no-check", *profile) for text in scripts]
    for text, before, after in zip(scripts, *map(slurms_readings, [login] * 2, (scripts, rendered)), strict=True):
        assert comparable(after, login.folder) == comparable({"job-name": "job.sh", **before}, login.folder), text


def test_odd_values_that_sbatch_reads_come_back_unchanged(login):
    odd = """
        --gpus=$N --gpus=<n> --gpus=1, --gpus-per-node=[type:]number --gpus-per-task=${G} --gres=gpu:$GPUS --gres=none
        --gres=gpu:1g.10gb:1 --gres=gpu:1,gpumem:20g --array=[1-5]%2 --array=1-$N --array=1-N --array=0-9%0 --mem=+4G
        --mem=512000KB --time=1- --time=00:90:00 --partition=<partition> --account=1e5
    """
    scripts = [script("hostname", each) for each in (*odd.split(), '--mail-user="Your Email"')]
    rendered = [round_trip(login, text) for text in scripts]
    for text, before, after in zip(scripts, *map(slurms_readings, [login] * 2, (scripts, rendered)), strict=True):
        assert after == {"job-name": "job.sh", **before}, text


def test_missing_files_are_found_and_do_not_keep_a_recipe_from_rendering(login):
    login.write("job.sh", script("source venv/bin/activate\npython x.py", "-t 5 -o logs/%j.out"))
    found = login.hpcjobs("check", "job.sh", "--json").json["findings"]
    assert [(each["rule"], each["severity"], each["line"]) for each in found if each["severity"] != "note"] == [
        ("missing-log-folder", "warning", 2),
        ("missing-environment", "warning", 3),
        ("missing-script", "error", 4),
    ]
    login.write("job.yaml", login.hpcjobs("import", "job.sh").ok().out)
    assert "warning: there is no file" in login.hpcjobs("render", "job.yaml").ok().err


def outputs(login, text, count=1):
    """What the script prints under sbatch, once its recipe is seen to print the same under `hpcjobs submit`."""
    login.write("job.yaml", imported(login, text).ok().out)
    printed = []
    for submit in (("sbatch", "--wait", "job.sh"), (sys.executable, "-m", "hpcjobs", "submit", "job.yaml", "--wait")):
        login.run(*submit).ok()
        logs = sorted(login.folder.glob("out*.txt"))
        assert len(logs) == count
        printed.append([sorted(re.findall(r"^= (.*)", log.read_text(), re.M)) for log in logs])
        for log in logs:
            log.unlink()
    assert printed[0] == printed[1]
    return printed[0]


def test_one_gpu_with_conda(login, tools, conda_environment):  # noqa: F811
    login.write("work/show.sh", 'echo "= ${CONDA_PREFIX##*/} $CUDA_VERSION $CUDA_VISIBLE_DEVICES $SEED ${PWD##*/} $1"')
    body = f"""
        module purge
        module load cuda/12.4
        source {tools}/etc/profile.d/conda.sh
        conda activate {conda_environment}
        export SEED=3
        cd {login.folder}/work
        bash show.sh "${{OMP_NUM_THREADS-unset}}"
    """
    text = script(body, "-p debug --gres=gpu:t4:1", "-c 4 --mem=2G -t 5", "-o out.txt")
    assert recipe_of(login, text).keys() >= {"modules", "conda", "env", "workdir", "gpus"}
    assert outputs(login, text) == [["science 12.4 0 3 work unset"]]


def test_a_container(login, tools, image):  # noqa: F811
    login.write("data/value", "42\n")
    login.write("show.sh", 'echo "= $(</mnt/value) ${APPTAINER_NAME:+inside} $SEED $RATE $1"')
    body = f"""
        module load singularity
        export SEED=3 RATE=0.1
        singularity exec -B {login.folder}/data:/mnt {image} bash show.sh "two words"
    """
    text = script(body, "-t 5 -o out.txt")
    assert recipe_of(login, text)["container"]["binds"] == [f"{login.folder}/data:/mnt"]
    assert outputs(login, text) == [["42 inside image 0.1 two words"]]  # The image sets SEED too.


def test_torchrun_on_two_nodes(login, torch_venv):
    launcher = f'#!/bin/bash\nexec {torch_venv}/bin/python -m torch.distributed.run "$@"\n'
    (torch_venv / "bin/torchrun").write_text(launcher)
    (torch_venv / "bin/torchrun").chmod(0o755)
    login.write(
        "sum.py",
        """
        import os, sys, time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.tensor([dist.get_rank() + 1])
        dist.all_reduce(total)
        os.write(1, f"= {dist.get_rank()} of {dist.get_world_size()}: {total.item()} {sys.argv[1:]}\\n".encode())
        dist.destroy_process_group()
        time.sleep(0.1)  # On CPUs, gloo can abort a process that exits at once.
        """,
    )
    body = f"""
        source {torch_venv}/bin/activate
        nodes=( $(scontrol show hostnames "$SLURM_JOB_NODELIST") )
        export MASTER_ADDR=${{nodes[0]}}
        export MASTER_PORT=29511
        srun torchrun --nnodes=$SLURM_NNODES --nproc_per_node=1 --rdzv_id=$RANDOM --rdzv_backend=c10d \\
            --rdzv_endpoint=$MASTER_ADDR:$MASTER_PORT sum.py --lr 0.1
    """
    text = script(body, "-A physics -p gpu -N 2 --ntasks-per-node=1", "--gres=gpu:1 -c 4 --mem=4G -t 9 -o out.txt")
    recipe = recipe_of(login, text)
    assert (recipe["launcher"], recipe["run"], "setup" in recipe) == ("torchrun", "python sum.py --lr 0.1", False)
    assert outputs(login, text) == [[f"{rank} of 2: 3 ['--lr', '0.1']" for rank in range(2)]]


def test_an_array(login):
    body = """
        rates=(0.1 0.01 0.001)
        grep -q absent /dev/null
        for fold in a b; do
          srun echo "= $SLURM_ARRAY_TASK_ID ${rates[$SLURM_ARRAY_TASK_ID]} $fold"
        done
    """
    printed = outputs(login, script(body, "--array=0-2%2 -t 5 --mem=100M", "--output=out-%a.txt"), count=3)
    assert printed == [["0 0.1 a", "0 0.1 b"], ["1 0.01 a", "1 0.01 b"], ["2 0.001 a", "2 0.001 b"]]
