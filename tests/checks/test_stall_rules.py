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


def test_hosts_without_slurm_are_not_watched(project):
    project.write("job.yaml", "stall: 20m\ntime: 2h\nnodes: 2\nlauncher: torchrun\nrun: python train.py\n")
    rendered = project.hpcjobs("render", "job.yaml", "--format", "torchrun").ok()
    assert ("stall-has-no-effect" in rendered.err, "stall=" in rendered.out) == (True, False)
