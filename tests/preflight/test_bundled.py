"""No recipe that comes with hpcjobs gets a finding from preflight, in an environment that has its packages."""

import shutil

import pytest

from hpcjobs import api
from tests.support import ROOT

# These name a site's own modules, environments or images.
FOR_ONE_SITE = ("komondor-module", "komondor-singularity", "probe-teton")
# The tests that sync the other two submit them, and so pass through preflight.
COOKBOOK = sorted({path.parent.name for path in ROOT.glob("cookbook/*/job.yaml")} - {"uv", "pixi"})


@pytest.mark.slow
def test_the_bundled_recipes(preflight, torch_venv):
    for path in sorted(path for path in (ROOT / "recipes").glob("*.yaml") if path.stem not in FOR_ONE_SITE):
        found = preflight(f"extends: {path.stem}\nvenv: {torch_venv}\ntorch: 2.0.1+cu117", notes=True)
        assert [each for each in found if each.rule != "few-cpus"] == [], path.stem


@pytest.mark.parametrize("entry", COOKBOOK)
def test_the_cookbook(preflight, project, frameworks, entry):
    shutil.copytree(ROOT / "cookbook" / entry, project.folder, dirs_exist_ok=True)
    (project.folder / ".venv").symlink_to(frameworks)
    if entry == "tensorboard":  # Installed, it would become the logger of the frameworks' tests.
        project.write("tensorboard/summary.py", "class Writer: ...")
    found = []
    api.dry_run("job.yaml", strict=True, notify=found.append)
    assert {each.rule for each in found} == {"no-profile"}
