import shutil

import pytest

from tests.lab.laptop import Laptop


@pytest.fixture
def wrapped(project):
    """Puts shell before Slurm's commands, in which `real` runs the command itself. Returns the variables for that."""

    def wrap(**scripts):
        shutil.rmtree(project.folder / "wrappers", ignore_errors=True)
        for name, script in scripts.items():
            real = f'arguments=("$@"); real() {{ {shutil.which(name)} "${{arguments[@]}}"; }}'
            project.write(f"wrappers/{name}", f"#!/bin/bash\n{real}\n{script}\n", 0o755)
        return {"PATH": f"{project.folder}/wrappers:/usr/bin:/bin"}

    return wrap


@pytest.fixture
def laptop(login_to):
    """A laptop with an empty project. Its login node wants a second factor, and has no hpcjobs."""
    laptop = Laptop(login_to("--passcode").lab)
    yield laptop
    laptop.reset()
