import itertools
import re
import subprocess
import sys
import zipfile

import pytest

from hpcjobs.core.locations import named_files, recipe_folders
from tests.support import ROOT, header_of, shellcheck

BUNDLED = sorted(named_files(recipe_folders()))


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_recipes_pass_shellcheck(project, name):
    scripts = project.scripts(name)
    if len(scripts) == 1:
        scripts["torchrun"] = project.hpcjobs("render", name, "--format", "torchrun").ok().out
    assert {file: shellcheck(script) for file, script in scripts.items()} == dict.fromkeys(scripts, "")


ENVIRONMENTS = [
    "modules: [purge, use /opt/m, a/1.0]\nconda: ~/envs/a",
    "conda: a\nworkdir: $SCRATCH/x\nenv: {PATH: '/a:$PATH', B: '$$5 `x` \"y\" \\'}",
    "venv: .venv\nsetup: echo a\nnode_setup: echo b\nteardown: echo c",
    "container: {image: a.sif, binds: [/a], args: [--cleanenv]}\nvenv: /opt/v",
    "requeue: {max: 2, signal: USR1}\nteardown: echo c\nsbatch: {array: 0-3, error: e.log}",
]


@pytest.mark.parametrize(
    ("launcher", "environment"), list(itertools.product(["torchrun", "srun", "node", "none"], ENVIRONMENTS))
)
def test_every_part_passes_shellcheck(project, launcher, environment):
    recipe = f"nodes: 2\ngpus: 2\nlauncher: {launcher}\nrun: python a.py\nargs: {{out: $HOME/a b}}\n{environment}"
    for form in ("sbatch", "torchrun"):
        assert shellcheck(project.render(recipe, "--format", form)) == ""


def test_a_one_gpu_job_fits_on_one_screen_and_holds_only_what_it_needs(project):
    script = project.render("gpus: 1\ntime: 1h\nrun: python train.py\n")
    assert len(script.splitlines()) <= 40
    assert not any(word in script for word in ("module", "conda", "apptainer", "torch.distributed", "requeue"))


def test_the_same_input_gives_the_same_bytes_and_imports_no_torch(project):
    program = "import sys; from hpcjobs.cli import main; main(standalone_mode=False); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", program, "render", "cifar-ddp", "--cluster", "lab.yaml"]
    assert (
        project.run(*command, env={"PYTHONHASHSEED": 1}).ok().out
        == project.run(*command, env={"PYTHONHASHSEED": 2}).out
    )


def test_writing_a_script_also_writes_the_zip_and_the_log_folder(project):
    printed = project.render("workload: cifar\noutput: logs/%x/%j.out\n")
    project.hpcjobs("render", "job.yaml", "-o", "out/job.sh").ok()
    assert (project.folder / "out/job.sh").read_text() == printed
    assert (project.folder / "logs/job").is_dir()
    packages = {name.split("/")[1] for name in zipfile.ZipFile(project.folder / "out/hpcjobs.zip").namelist()}
    assert packages == {"__init__.py", "runtime", "workloads"}


def test_a_script_never_replaces_its_recipe(project):
    recipe = project.write("job.yaml", "run: x\n")
    assert "[would-overwrite]" in project.hpcjobs("render", "job.yaml", "-o", "job.yaml").err
    assert recipe.read_text() == "run: x\n"


def test_the_zip_does_not_hide_an_installed_hpcjobs(project):
    project.hpcjobs("render", "cifar-cpu", "-o", "job.sh").ok()
    program = "import hpcjobs.cli, hpcjobs.runtime; print(hpcjobs.cli.__file__, hpcjobs.runtime.__file__)"
    cli, runtime = project.run(sys.executable, "-c", program, env={"PYTHONPATH": "hpcjobs.zip"}).ok().out.split()
    assert cli.startswith(str(ROOT))
    assert "hpcjobs.zip" in runtime


@pytest.mark.parametrize(("gpus", "flag"), [("gpus: a100", "--nv "), ("gpus: mi250x", "--rocm "), ("", "--pwd ")])
def test_a_container_gets_the_jobs_gpus(project, gpus, flag):
    assert f"apptainer exec {flag}" in project.render(f"container: a.sif\nrun: x\n{gpus}")


def test_pyxis_options_go_to_srun(project):
    """No Pyxis can run here, so a stand-in for srun shows what it would be given."""
    script = project.render("""
        gpus: 1
        container: {runtime: pyxis, image: "registry.example.org#nvidia/pytorch:24.05-py3", binds: [/data, "/a:/b:ro"]}
        env: {SEED: 1}
        run: python a.py
    """)
    assert not any(name.startswith("container") for name in header_of(script))
    project.write("bin/srun", '#!/bin/sh\nprintf "%s\\n" "$NVIDIA_VISIBLE_DEVICES" "$@"\n', 0o755)
    project.write("job.sh", script)
    here = project.folder
    given = subprocess.check_output(
        f"PATH=$PWD/bin:$PATH bash job.sh --run-dir={here}/run", shell=True, text=True
    ).split("\n")
    assert given[0] == "all"
    assert "--container-image=registry.example.org#nvidia/pytorch:24.05-py3" in given
    assert f"--container-mounts={here}:{here},{here}/run:{here}/run,/data:/data,/a:/b:ro" in given
    assert f"--container-workdir={here}" in given
    assert "--container-env=MASTER_ADDR,MASTER_PORT,OMP_NUM_THREADS,PYTHONUNBUFFERED,SEED" in given
    assert any(line.strip().startswith("export PYTHONNOUSERSITE=1") for line in given)


@pytest.mark.parametrize(
    ("template", "line", "words"),
    [
        ("{{ header }}\n{{ plan }}", 2, "'plan' is undefined"),
        ("{{ header }}\n\n{% if %}", 3, "Expected an expression"),
        ("{{ header }}\n{{ name.__class__.__mro__ }}", 2, "unsafe"),
        ("#!/bin/bash\necho early\n{{ header }}", 1, "ignore them"),
    ],
)
def test_a_fault_in_the_users_template_has_its_line(project, template, line, words):
    project.write("mine.j2", template)
    (finding,) = project.findings("template: mine.j2\ntime: 1h\nrun: x\n")
    assert (finding["file"], finding["line"], finding["rule"]) == ("mine.j2", line, "bad-template")
    assert words in finding["message"]


@pytest.mark.parametrize(
    ("recipe", "modules"),
    [
        ("cluster: teton\nconda: /a\nmodules: [purge, cuda/11, gcc]", "swset/2018.05 miniconda3/4.3.30 cuda/11 gcc"),
        ("cluster: jean-zay\ngpus: h100\nmodules: [pytorch]", "arch/h100 pytorch"),
        ("cluster: komondor\ncontainer: a.sif", "singularity"),
    ],
)
def test_a_site_adds_the_modules_that_a_job_needs(project, recipe, modules):
    script = project.render(f"{recipe}\naccount: a\nrun: x\n")
    assert re.findall(r"^load_module (\S+)$", script.rpartition("module purge")[2], re.M) == modules.split()
