"""The user's config, `config.yaml` in the hpcjobs home folder: reading it, and saving defaults to it."""

import copy
import itertools
import os
from pathlib import Path
from typing import Any

from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Finding, Refusal, refusal
from hpcjobs.core.locations import home
from hpcjobs.core.permissions import widest_mode
from hpcjobs.core.variables import UnsetVariable, expand
from hpcjobs.spec import readers as read
from hpcjobs.spec.readers import Reading, frozen, key, optional
from hpcjobs.spec.tree import Node, Scalar, plain
from hpcjobs.spec.yaml import read_mapping, to_yaml

CONFIG_FORMAT = 1


def _folder(node: Node, reading: Reading) -> Path:
    try:
        return home() / expand(read.line(node, reading), os.environ)
    except UnsetVariable as unset:
        raise read.BadValue(f"${unset.name} is not set", f"export {unset.name}, or write the path out") from None


@frozen
class Config:
    format: int = key(read.count, CONFIG_FORMAT)
    default_cluster: Node | None = optional(read.raw)
    runs_dir: Path | None = optional(_folder)
    soonest: bool = key(read.boolean, False)
    clusters: dict[str, Node] = key(read.mapping(read.raw), {})


def load_config() -> Config:
    path = home() / "config.yaml"
    if not os.path.exists(path):
        return Config()
    problems: list[Finding] = []
    tree = read_mapping(path, problems)
    written = tree.entries.get("format")
    if isinstance(written, Scalar) and written.text.isdecimal() and int(written.text) > CONFIG_FORMAT:
        message = f"the config has format {written.text}, and this hpcjobs reads up to {CONFIG_FORMAT}"
        raise refusal("newer-format", written.place, message, "upgrade hpcjobs")
    config = read.record(Config, {"cluster": "did you mean `default_cluster`?"})(tree, Reading("", problems, {}))
    if problems:
        raise Refusal(*problems)
    return config


def save_defaults(cluster: str | None, name: str, account: str | None) -> Path | None:
    """Returns the file if it changed. Its comments cannot be kept, so the old one stays beside it."""
    path = home() / "config.yaml"
    load_config()
    before: Any = plain(read_mapping(path, [])) if path.exists() else {}
    config = {"format": str(CONFIG_FORMAT), **copy.deepcopy(before)}
    config["default_cluster"] = cluster or config["default_cluster"]
    if account:
        clusters = config["clusters"] = config.get("clusters") or {}
        clusters[name] = {**(clusters.get(name) or {}), "account": account}
    if config == {"format": str(CONFIG_FORMAT), **before}:
        return None
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        backups = (path.with_name(f"config.yaml.{number}.bak") for number in itertools.count(1))
        backup = next(backup for backup in backups if not backup.exists())
        write_atomically(backup, path.read_bytes(), widest_mode([path], path.parent) & 0o666)
    write_atomically(path.resolve(), to_yaml(config))
    return path
