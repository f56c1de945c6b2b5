"""The user's config, `config.yaml` in the hpcjobs home folder: reading it, and saving defaults to it."""

import copy
import itertools
import os
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Finding, Place, Refusal, refusal
from hpcjobs.core.locations import home, laptop_settings
from hpcjobs.core.permissions import widest_mode
from hpcjobs.core.variables import UnsetVariable, expand
from hpcjobs.spec import readers as read
from hpcjobs.spec.readers import Reading, frozen, key, optional
from hpcjobs.spec.tree import Mapping, Node, Null, Scalar, plain
from hpcjobs.spec.yaml import read_mapping, to_yaml

CONFIG_FORMAT = 1
CONFIG = "config.yaml"
ALIAS = r"[^\s'\"`$\\;&|<>(){}-][^\s'\"`$\\;&|<>(){}]*"  # What ssh takes for a destination.


def _folder(node: Node, reading: Reading) -> Path:
    try:
        return home() / expand(read.line(node, reading), os.environ)
    except UnsetVariable as unset:
        raise read.BadValue(f"${unset.name} is not set", f"export {unset.name}, or write the path out") from None


@frozen
class Host:
    setup: str | None = optional(read.text)
    runs_dir: str | None = optional(read.line)
    multiplex: bool = key(read.boolean, True)


@frozen
class Config:
    format: int = key(read.count, CONFIG_FORMAT)
    default_cluster: Node | None = optional(read.raw)
    runs_dir: Path | None = optional(_folder)
    soonest: bool = key(read.boolean, False)
    clusters: dict[str, Node] = key(read.mapping(read.raw), {})  # Recipe keys alone.
    hosts: dict[str, Host] = key(read.mapping(read.record(Host), (ALIAS, "what you type after `ssh`")), {})
    cluster_hosts: dict[str, str] = field(default_factory=dict)  # The `host` of each cluster that has one.


def load_config(with_runs_dir: bool = True) -> Config:
    """On a login node that a laptop drives, the laptop's config is laid over the login node's own."""
    problems: list[Finding] = []
    tree, reading = read_config(home(), problems), Reading("", problems, {})
    for folder in laptop_settings:
        tree = _laid_over(tree, read_config(folder, problems))
    hosts, tree = _without_hosts(tree, reading)
    if not with_runs_dir or (hosts and not laptop_settings and _lacks_a_variable(tree.entries.get("runs_dir"))):
        tree = tree.without("runs_dir")  # It is meant for a login node.
    hints = {"cluster": "did you mean `default_cluster`?", "host": "write it under its cluster: `clusters.NAME.host`"}
    config = read.record(Config, hints)(tree, reading)
    if problems:
        raise Refusal(*problems)
    return replace(config, cluster_hosts=hosts)


def read_config(folder: Path, problems: list[Finding]) -> Mapping:
    path = folder / CONFIG
    if not os.path.exists(path):
        return Mapping(Place(str(path)), {})
    tree = read_mapping(path, problems)
    written = tree.entries.get("format")
    if isinstance(written, Scalar) and written.text.isdecimal() and int(written.text) > CONFIG_FORMAT:
        message = f"the config has format {written.text}, and this hpcjobs reads up to {CONFIG_FORMAT}"
        raise refusal("newer-format", written.place, message, "upgrade hpcjobs")
    return tree


def _laid_over(lower: Mapping, upper: Mapping) -> Mapping:
    """Unlike `merge` it keeps nulls, which have yet to delete a profile's defaults."""
    entries = dict(lower.entries)
    for name, node in upper.entries.items():
        below = entries.get(name)
        are_maps = isinstance(below, Mapping) and isinstance(node, Mapping) and name != "default_cluster"
        entries[name] = _laid_over(below, node) if are_maps else node  # type: ignore[arg-type]
    return Mapping(upper.place, entries)


def _without_hosts(tree: Mapping, reading: Reading) -> tuple[dict[str, str], Mapping]:
    """`host` stands among a cluster's recipe keys, and is none."""
    clusters, hosts = tree.entries.get("clusters"), {}
    if not isinstance(clusters, Mapping):
        return {}, tree
    for name, keys in clusters.entries.items():
        if isinstance(keys, Mapping) and (host := keys.entries.get("host")):
            reader = read.matching(ALIAS, "what you type after `ssh`", "`lumi` or `me@login.example.org`")
            if not isinstance(host, Null) and (alias := reading.child(f"clusters.{name}.host", host, reader)):
                hosts[name] = alias
            clusters = clusters.with_entry(name, keys.without("host"))
    return hosts, tree.with_entry("clusters", clusters)


def _lacks_a_variable(node: Node | None) -> bool:
    try:
        expand(node.text if isinstance(node, Scalar) else "", os.environ)
    except UnsetVariable:
        return True
    return False


def save_defaults(cluster: str | None, name: str, account: str | None, host: str | None = None) -> Path | None:
    """Returns the file if it changed. Its comments cannot be kept, so the old one stays beside it."""
    path = home() / CONFIG
    load_config(with_runs_dir=host is None)
    before: Any = plain(read_mapping(path, [])) if path.exists() else {}
    config = {"format": str(CONFIG_FORMAT), **copy.deepcopy(before)}
    config["default_cluster"] = cluster or config["default_cluster"]
    if keys := {key: value for key, value in (("host", host), ("account", account)) if value}:
        clusters = config["clusters"] = config.get("clusters") or {}
        clusters[name] = {**(clusters.get(name) or {}), **keys}
    if config == {"format": str(CONFIG_FORMAT), **before}:
        return None
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        backups = (path.with_name(f"config.yaml.{number}.bak") for number in itertools.count(1))
        backup = next(backup for backup in backups if not backup.exists())
        write_atomically(backup, path.read_bytes(), widest_mode([path], path.parent) & 0o666)
    write_atomically(path.resolve(), to_yaml(config))
    return path
