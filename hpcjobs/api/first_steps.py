"""Saving a cluster and an account as defaults, and writing a first recipe."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hpcjobs.checks.registry import check_plan
from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Finding, Place, Refusal, refusal, suggest
from hpcjobs.core.locations import file_name, home, named_files, profile_folders
from hpcjobs.planning.inputs import load_inputs
from hpcjobs.planning.plan import make_plan
from hpcjobs.render.jinja import fill_starter
from hpcjobs.slurm.environment import is_login_node
from hpcjobs.spec.cluster import Cluster
from hpcjobs.spec.config import load_config, save_defaults
from hpcjobs.spec.load import LoadOptions, chosen_profile
from hpcjobs.spec.schema import json_schema
from hpcjobs.spec.tree import Mapping, Node, Scalar
from hpcjobs.spec.yaml import to_yaml

_SCHEMA_FILE = "recipe.schema.json"
_EXAMPLE_PROFILE = "perlmutter"
_NAME_LINE = r"(?m)^name: (.*)"

Ask = Callable[[str, list[str], str | None], str]  # Takes a question, its choices and a default.


class Initialised(NamedTuple):
    path: Path
    is_complete: bool  # Otherwise the recipe has a placeholder for the cluster or the account.
    is_login_node: bool


def init(
    path: str | os.PathLike[str] = "job.yaml",
    *,
    cluster: str | None = None,
    account: str | None = None,
    force: bool = False,
    ask: Ask | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Initialised:
    """On a login node the cluster is detected. `ask` settles what cannot be, and `say` hears of each step."""
    path = _recipe_path(path)
    if path.exists() and not force:
        raise refusal("would-overwrite", Place(str(path)), "the file is there already", "name another, or add --force")
    if not cluster and is_login_node():
        from hpcjobs.detect.profile import detect_live

        detected = detect_live()
        cluster = _kept(detected.name, detected.text, detected.notes, force, say)
    elif not cluster and ask and load_config().default_cluster is None:
        names = list(named_files(profile_folders(use_config=True)))
        cluster = ask("This is no login node. Which cluster do you use", names, None)
    keys = _saved(cluster, account, None, ask, say)
    _write_recipe(path, keys)
    return Initialised(path, not keys, is_login_node())


def init_with_host(
    path: Path,
    host: str,
    output_of: Callable[..., str],
    *,
    cluster: str | None,
    account: str | None,
    force: bool,
    ask: Ask | None,
    say: Callable[[str], None],
) -> tuple[Initialised, bool]:
    """`output_of` runs hpcjobs on that login node. Also returns whether the recipe is new: a project may have one."""
    path = _recipe_path(path)
    if cluster:
        output_of("--version")
    else:
        text = output_of("cluster", "detect")
        named = re.search(_NAME_LINE, text)
        name = file_name(named[1] if named else host)
        if load_config(with_runs_dir=False).cluster_hosts.get(name, host) != host:  # Many are called `cluster`.
            name = file_name(f"{name}-{host}")
            text = re.sub(_NAME_LINE, f"name: {name}", text, count=1)
        cluster = _kept(name, text, [], force, say)
    keys = _saved(cluster, account, host, ask, say)
    if is_new := force or not path.exists():
        _write_recipe(path, keys)
    return Initialised(path, not keys, is_login_node()), is_new


def _recipe_path(path: str | os.PathLike[str]) -> Path:
    return Path(path, "job.yaml") if os.path.isdir(path) else Path(path)


def _saved(
    cluster: str | None, account: str | None, host: str | None, ask: Ask | None, say: Callable[[str], None]
) -> dict[str, str]:
    """Saves the defaults, and returns the placeholders that the recipe needs."""
    chosen = os.path.abspath(cluster) if cluster and os.path.isfile(cluster) else cluster
    profile = chosen_profile(chosen)
    is_example = profile is None
    profile = profile or chosen_profile(_EXAMPLE_PROFILE)
    assert profile is not None
    earlier = load_config(with_runs_dir=host is None).clusters.get(profile.cluster.name)
    account = _settled_account(profile.cluster, account, earlier, ask, say)
    keys = {"cluster": _EXAMPLE_PROFILE} if is_example else {}
    if not is_example and (saved := save_defaults(chosen, profile.cluster.name, account, host)):
        what = f"{profile.cluster.name} on host {host}" if host else profile.cluster.name
        say(f"saved {f'{what} and account {account}' if account else what} as your defaults in {saved}")
    if (is_example and account) or (profile.cluster.require_account and not account):
        keys["account"] = account or "your_project"
    return keys


def _kept(name: str, text: str, notes: list[Finding], force: bool, say: Callable[[str], None]) -> str:
    """Keeps a detected profile, and returns its name."""
    name = file_name(name)
    known = named_files(profile_folders(use_config=True))
    if name in known and not force:
        # A bundled profile knows the site's submit filters, which detection cannot see.
        say(f"keeping the profile {known[name]}; --force puts the detected one in its place")
        return name
    for finding in notes:
        say(str(finding))
    path = home() / "clusters" / f"{name}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text)
    say(f"detected cluster {name}, and wrote its profile to {path}")
    return name


def _settled_account(
    cluster: Cluster, named: str | None, saved: Node | None, ask: Ask | None, say: Callable[[str], None]
) -> str | None:
    mine = list(cluster.accounts)
    if named and mine and named.lower() not in mine:
        raise refusal(
            "account-refused", Place("--account"), f"account {named} is not one of yours", suggest(named, mine)
        )
    earlier = saved.entries.get("account") if isinstance(saved, Mapping) else None
    if named or isinstance(earlier, Scalar):
        return named or (earlier.text if isinstance(earlier, Scalar) else None)

    def merit(account: str) -> tuple[int, bool]:
        partitions = sum(account in (each.allow_accounts or [account]) for each in cluster.partitions.values())
        return partitions, account == cluster.default_account

    likely = max(mine, key=merit, default=cluster.default_account)
    if ask and (len(mine) > 1 or (cluster.require_account and not mine)):
        return ask("Which account", mine, likely)
    if len(mine) > 1:
        say(f"of your accounts ({', '.join(mine)}) this takes {likely}; --account names another")
    return likely


def _write_recipe(path: Path, keys: dict[str, str]) -> None:
    """With a GPU where the checks allow one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    home().mkdir(parents=True, exist_ok=True)
    schema = home() / _SCHEMA_FILE
    address = schema.as_uri() if " " in str(schema) else schema
    write_atomically(schema, json.dumps(json_schema("recipe"), indent=1) + "\n")
    for has_gpu, time in ((True, "10m"), (False, "10m"), (False, "1m")):
        write_atomically(
            path, fill_starter(schema=address, keys=to_yaml(keys) if keys else "", has_gpu=has_gpu, time=time)
        )
        try:
            findings = check_plan(
                make_plan(load_inputs(LoadOptions(str(path)), os.environ)), os.environ, see_files=False
            )
        except Refusal as refused:
            findings = refused.findings
        if not (errors := [finding for finding in findings if finding.severity == "error"]):
            return
    raise Refusal(*errors)
