"""Whether a command line is for a login node, for which, and what has to travel with it."""

import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hpcjobs.core.findings import Place, Refusal, refusal
from hpcjobs.spec.config import ALIAS, Config, Host, load_config
from hpcjobs.spec.tree import Node, Scalar

_WITH_A_RECIPE = ("submit", "try", "shell", "render", "check")
_MAY_NAME_A_FILE = ("why", "import", "cluster", "gpus", "free", "recipes")
_SUBMITTING = ("submit", "try", "resume", "rerun")
_WITHOUT_SETTINGS = ("status", "logs", "cancel", "clean", "pull")
_STANDARD_INPUT = ("-", "/dev/stdin")


class Route(NamedTuple):
    alias: str
    host: Host
    default_cluster: Node | None  # For that host. Without one, the login node's own holds.
    other_clusters: list[str]  # Those of other hosts.
    arguments: list[str]
    needs: Literal["nothing", "folder", "files"] = "nothing"  # Of the project.

    @property
    def submits(self) -> bool:
        return self.arguments[0] in _SUBMITTING

    @property
    def needs_settings(self) -> bool:
        return self.arguments[0] not in _WITHOUT_SETTINGS

    @property
    def rank(self) -> str | None:
        return _value_of("--rank", self.arguments)

    @property
    def reads_input(self) -> bool:
        """As a file."""
        return any(word in _STANDARD_INPUT for word in _operands(self.arguments))


def route(alias: str | None, arguments: Sequence[str], parsed: Callable[[], Mapping[str, Any]]) -> Route | None:
    """None for a command that runs here. `parsed` gives its parameters, at the price of importing it."""
    name = arguments[0]
    config = Config() if "--no-user-config" in arguments and not alias else load_config(with_runs_dir=False)
    if alias is None:
        if not config.cluster_hosts or _is_about_this_machine(arguments):
            return None
        parameters = parsed() if name in _WITH_A_RECIPE else {"cluster": _value_of("--cluster", arguments)}
        alias = _configured_host(config, parameters)
    return None if alias is None else route_to(alias, config, _relative(arguments))._replace(needs=_needs(arguments))


def route_to(alias: str, config: Config, arguments: list[str]) -> Route:
    if not re.fullmatch(ALIAS, alias):
        raise refusal("bad-value", Place("--host"), f"`{alias}` is not a host", "give what you type after `ssh`")
    there = [name for name, host in config.cluster_hosts.items() if host == alias]
    others = [name for name in config.cluster_hosts if name not in there]
    default = config.default_cluster
    if (name := _profile_name(default, config)) not in there and (there or name in others):
        default = Scalar(Place("--host"), there[0]) if there else None
    return Route(alias, config.hosts.get(alias, Host()), default, others, arguments)


def _is_about_this_machine(arguments: Sequence[str]) -> bool:
    if arguments[0] == "why":
        words = _operands(arguments)
        return any(word in _STANDARD_INPUT or (os.path.exists(word) and not os.path.isdir(word)) for word in words)
    if arguments[0] == "cluster":
        return arguments[1:] != ["detect"]
    return _value_of("--backend", arguments) == "local"


def _configured_host(config: Config, parameters: Mapping[str, Any]) -> str | None:
    """That of the command's cluster, or else that of the default one. None on that cluster's own login node."""
    from hpcjobs.slurm.environment import cluster_name, is_login_node

    hosts = config.cluster_hosts
    named = _named_cluster(parameters)
    names = (_profile_name(each, config) for each in (named, config.default_cluster))
    only = next(iter(hosts)) if len(hosts) == 1 and config.default_cluster is None else None
    name = next((name for name in names if name in hosts), only)
    if name is None and config.default_cluster and not named and not is_login_node():
        from hpcjobs.spec.load import load_profile

        load_profile(config.default_cluster)  # With a misspelt name, `status` would find no runs here.
    if name is None or (is_login_node() and name.replace("-", "").lower() == (cluster_name() or "").replace("-", "")):
        return None
    return hosts[name]


def _named_cluster(parameters: Mapping[str, Any]) -> Node | None:
    if parameters.get("cluster"):
        return Scalar(Place("--cluster"), parameters["cluster"])
    recipe = parameters.get("recipe") or next(iter(parameters.get("paths") or ()), None)
    if not recipe or not os.path.isfile(recipe):
        return None
    from hpcjobs.spec.load import LoadOptions, stated_cluster

    try:
        return stated_cluster(LoadOptions(recipe, assignments=parameters.get("assignments") or ()))
    except Refusal:  # It may be an sbatch script. What is wrong with a recipe is said there.
        return None


def _profile_name(reference: Node | None, config: Config) -> str | None:
    if isinstance(reference, Scalar) and reference.text in config.cluster_hosts:
        return reference.text
    if reference is None or not config.cluster_hosts:
        return None
    from hpcjobs.spec.load import load_profile

    try:
        return load_profile(reference).cluster.name
    except Refusal:  # It may be on the login node alone.
        return None


def _needs(arguments: Sequence[str]) -> Literal["nothing", "folder", "files"]:
    name = arguments[0]
    if name in _WITH_A_RECIPE or _value_of("--code", arguments) == "current":
        return "files"
    if name in _MAY_NAME_A_FILE and any(os.path.isfile(word) for word in _relative(arguments)[1:] if word[:1] != "/"):
        return "files"
    return "folder" if "--here" in arguments else "nothing"


def _relative(arguments: Sequence[str]) -> list[str]:
    """A full path to an input in this project would mean nothing there."""
    inputs = _operands(arguments) if arguments[0] in _WITH_A_RECIPE + _MAY_NAME_A_FILE else []

    def relative(word: str) -> str:
        if word not in inputs or not os.path.isabs(word) or not os.path.exists(word):
            return word
        from hpcjobs.remote.listing import project_of

        path = Path(word).parent.resolve() / Path(word).name
        return os.path.relpath(path) if path.is_relative_to(project_of(Path.cwd())) else word

    return [relative(word) for word in arguments]


def _operands(arguments: Sequence[str]) -> list[str]:
    """The words that may name an input."""
    pairs = itertools.pairwise(arguments)
    return [word for before, word in pairs if before not in ("-o", "--output", "--note")]


def _value_of(option: str, arguments: Sequence[str]) -> str | None:
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith(f"{option}=") else [word])]
    return dict(itertools.pairwise(words)).get(option)
