"""Which host a command goes to, and the config that holds there."""

import click.testing
import pytest

from hpcjobs.cli import main
from tests.support import LAB_PROFILE, header_of

TWO_HOSTS = """\
default_cluster: lab
clusters:
  lab: {host: far, account: physics}
  lumi: {host: other, env: {TOKEN: of-lumi}}
"""


@pytest.fixture
def laptop(laptop):
    laptop.configure(TWO_HOSTS)
    laptop.write(laptop.home / "clusters/lab.yaml", LAB_PROFILE)
    laptop.write("job.yaml", "run: echo hello")
    return laptop


@pytest.mark.parametrize(
    ("line", "host"),
    [
        ("status", "far"),
        ("submit job.yaml", "far"),
        ("check --live job.yaml", "far"),
        ("check --live job.sh", "far"),
        ("cluster detect", "far"),
        ("why 4711", "far"),
        ("submit job.yaml --cluster lumi", "other"),
        ("submit --note x on-lumi.yaml", "other"),
        ("submit job.yaml --cluster komondor", "far"),
        ("--host other render job.yaml", "other"),
        ("logs -f --host third", "third"),
        ("submit job.yaml --note --host", "far"),
        ("render job.yaml", None),
        ("check job.yaml", None),
        ("cluster show", None),
        ("why job.yaml", None),
        ("why /dev/null", None),
        ("status --help", None),
        ("status --no-host", None),
        ("submit job.yaml --backend=local --dry-run", None),
        ("submit job.yaml --no-user-config --dry-run", None),
    ],
)
def test_where_a_command_runs(laptop, monkeypatch, line, host):
    laptop.write("job.sh", "#!/bin/bash\n#SBATCH --time=5\nhostname\n")
    laptop.write("base.yaml", "cluster: lumi")
    laptop.write("on-lumi.yaml", "extends: base.yaml\nrun: x")
    asked = []
    monkeypatch.setattr("hpcjobs.cli.host._run", lambda route: asked.append(route.alias) or 0)
    result = click.testing.CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert (result.exit_code, asked) == (0, [host] if host else [])


def test_a_clusters_own_login_node_does_not_connect_to_itself(laptop):
    conf = laptop.write("slurm.conf", "ClusterName=lab")
    path = laptop.write("bin/sbatch", "", 0o755).parent
    laptop.hpcjobs("status", env={"SLURM_CONF": conf, "PATH": path}).ok()
    assert laptop.logins == []


def test_a_script_is_the_same_here_and_there_and_another_hosts_settings_stay_here(laptop):
    laptop.write(laptop.home / "clusters/lab.yaml", LAB_PROFILE + "defaults: {qos: short, modules: [x]}\n")
    keys = 'qos: null, env: {A: \'a: "é"\', B: 007}, modules: [y, z/1], setup: "a\\nb", account'
    laptop.configure(TWO_HOSTS.replace("account", keys))
    laptop.write("job.yaml", "snapshot: true\nrun: echo hello")
    script = laptop.hpcjobs("render", "job.yaml").ok().out
    assert "qos" not in header_of(script)
    assert laptop.hpcjobs("submit", "job.yaml", "--dry-run").ok().out == script
    assert len(laptop.logins) == 1
    assert "of-lumi" not in "".join(path.read_text() for path in laptop.login.glob(".hpcjobs/settings/*/*.yaml"))


def test_a_recipe_reads_the_same_there_without_libyaml(laptop):
    recipe = 'time:\t1h\t# long\nmodules: [a?b,\tc]\t\nenv: {A: "x\ty\\\t?"}\nrun: echo a\tb?\n'
    (laptop.folder / "job.yaml").write_text(recipe)
    script = laptop.there("render", "job.yaml").ok().out
    assert script == laptop.hpcjobs("render", "job.yaml").ok().out
    assert all(text in script for text in ("--time=01:00:00", "a?b", "b?"))


def test_an_escape_beyond_unicode_is_a_syntax_error_there_too(laptop):
    (laptop.folder / "job.yaml").write_text('time: 1h\nrun: "echo \\UFFFFFFFF"\n')
    assert "job.yaml:2: error: " in laptop.there("render", "job.yaml").err


def test_a_finding_names_the_line_of_the_file_on_the_laptop(laptop):
    laptop.configure("clusters:\n  lumi:\n    host: other\n  lab:\n    host: far\n    time: soon\n")
    assert f"{laptop.home}/config.yaml:6: error: `time`" in laptop.there("render", "job.yaml").err


def test_the_login_nodes_own_config_lies_below_and_its_variables_are_used(laptop):
    (laptop.login / ".hpcjobs/config.yaml").write_text("clusters: {lab: {account: biology, env: {A: there}}}")
    with (laptop.login / ".bash_profile").open("a") as profile:
        profile.write("export SCRATCH=$HOME/scratch\n")
    laptop.configure(TWO_HOSTS + "runs_dir: $SCRATCH/runs\n")
    laptop.hpcjobs("render", "job.yaml").ok()
    folder = laptop.there("submit", "job.yaml", "--backend", "local", "--json").ok().json["dir"]
    assert folder.startswith(f"{laptop.login}/scratch/runs/")
    script = (laptop.runs[0] / "job.sh").read_text()
    assert header_of(script)["account"] == "physics"
    assert "A=there" in script


def test_a_base_recipe_outside_the_project_is_looked_for_there(laptop, tmp_path):
    (tmp_path / "base.yaml").write_text("time: 1h")
    laptop.write("job.yaml", "extends: ../base.yaml\nrun: x")
    refused = laptop.there("render", laptop.folder / "job.yaml")
    assert refused.status == 1
    assert refused.err.endswith("are not sent there\n")
    assert "job.yaml:1: error: there is no recipe `../base.yaml`" in refused.err


def test_init_keeps_a_recipe_and_adds_the_host(laptop):
    done = laptop.hpcjobs("init", "--host", "third", "--cluster", "komondor", "--account", "mine").ok()
    assert done.out == "kept job.yaml; run: hpcjobs submit job.yaml --wait\n"
    assert (laptop.folder / "job.yaml").read_text() == "run: echo hello"
    laptop.hpcjobs("status").ok()
    assert [login.split()[-2] for login in laptop.logins] == ["third", "third"]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("default_cluster: lan\nclusters: {lab: {host: far}}", "did you mean `lab`?"),
        ("host: far", "write it under its cluster"),
        ("clusters: {lab: {host: ssh far}}", "what you type after `ssh`"),
        ("clusters: {lab: {host: far}}\nhosts: {far: {set-up: x}}", "did you mean `setup`?"),
    ],
)
def test_a_wrong_config_is_refused(laptop, config, said):
    laptop.configure(config)
    refused = laptop.hpcjobs("status")
    assert (refused.status, laptop.logins) == (1, [])
    assert said in refused.err
