import pytest


@pytest.mark.parametrize(
    ("keys", "rules"),
    [
        ("stall: 20m\ntime: 1h", []),
        ("stall: 20m\ntime: 30m", ["stall-has-no-effect"]),
        ("stall: 90\ntime: 1h", ["stall-has-no-effect"]),
        ("stall: 1:30\ntime: 12h", ["ambiguous-time"]),
    ],
)
def test_a_stall_that_is_not_what_was_meant(project, keys, rules):
    found = project.findings(f"{keys}\nignore: [no-profile]\nrun: 'true'\n")
    assert [each["rule"] for each in found] == rules


@pytest.mark.parametrize(
    ("keys", "is_warned"),
    [
        ("run: PYTHONPATH=. python train.py", True),
        ("run: python3 -u -I train.py", True),
        ("run: python train.py\nnode_setup: export PYTHONPATH=$PWD/src", True),
        ("run: PYTHONPATH=.:$PYTHONPATH python -u train.py -S 3", False),
        ("run: python train.py\nenv: {PYTHONPATH: src}\nsetup: export PYTHONPATH=src", False),
    ],
)
def test_a_python_that_could_give_no_stack(project, keys, is_warned):
    found = project.findings(f"stall: 20m\ntime: 1h\n{keys}\n")
    assert ("stall-without-stacks" in [each["rule"] for each in found]) == is_warned


def test_hosts_without_slurm_are_not_watched(project):
    project.write("job.yaml", "stall: 20m\ntime: 2h\nnodes: 2\nlauncher: torchrun\nrun: python train.py\n")
    rendered = project.hpcjobs("render", "job.yaml", "--format", "torchrun").ok()
    assert ("stall-has-no-effect" in rendered.err, "stall=" in rendered.out) == (True, False)
