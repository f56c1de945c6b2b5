"""The laptop's config and profiles, which also hold on the login node."""

import json
import os
import re
from pathlib import Path

from hpcjobs.core.files import MAX_FILE_BYTES
from hpcjobs.core.locations import home
from hpcjobs.remote.routing import Route
from hpcjobs.spec.config import CONFIG, read_config
from hpcjobs.spec.tree import Items, Mapping, Node, Null, Scalar

Settings = dict[str, tuple[str, int]]  # Each file's bytes, as Latin-1, and its mode; by path in the home folder.


def settings_for(route: Route) -> Settings:
    """What is said of another host's cluster, such as a token in its `env`, stays here."""
    if not route.needs_settings:
        return {}
    files = {f"clusters/{path.name}": path for path in sorted(home().glob("clusters/[!.]*"))}
    tree, default = read_config(home(), []).without("hosts"), route.default_cluster
    if isinstance(default, Scalar) and os.path.isfile(path := home() / os.path.expanduser(default.text)):
        default = default._replace(text=f"default/{path.name}")
        files[default.text] = path
    tree = tree.with_entry("default_cluster", default) if default else tree.without("default_cluster")
    if route.host.runs_dir:
        tree = tree.with_entry("runs_dir", Scalar(tree.place, route.host.runs_dir))
    if isinstance(clusters := tree.entries.get("clusters"), Mapping):
        tree = tree.with_entry("clusters", clusters.without(*route.other_clusters))
    settings = {
        name: (path.read_bytes().decode("latin-1"), _mode(path))
        for name, path in files.items()
        if path.is_file() and path.stem not in route.other_clusters and path.stat().st_size <= MAX_FILE_BYTES
    }
    return {**settings, CONFIG: (_with_each_value_on_its_line(tree).encode().decode("latin-1"), _mode(home() / CONFIG))}


def _mode(path: Path) -> int:
    return path.stat().st_mode & 0o666 if path.exists() else 0o666


def _with_each_value_on_its_line(tree: Mapping) -> str:
    """As YAML, so that a finding in the copy names the right line of the original."""
    text = ""

    def add(node: Node, key: str = "") -> None:
        nonlocal text
        text += "\n" * ((node.place.line or 1) - 1 - text.count("\n")) + key
        if isinstance(node, Scalar):
            is_plain = not node.is_quoted and re.fullmatch(r"-?\w[\w.+-]*", node.text)
            text += node.text if is_plain else json.dumps(node.text, ensure_ascii=False)
        elif isinstance(node, Null):
            text += node.spelling if key else "null"
        elif isinstance(node, Items):
            add_all("[", [(item, "") for item in node.items], "]")
        else:
            entries = node.entries.items()
            add_all("{", [(value, f"{json.dumps(name, ensure_ascii=False)}: ") for name, value in entries], "}")

    def add_all(opening: str, children: list[tuple[Node, str]], closing: str) -> None:
        nonlocal text
        text += opening
        for child in children:
            add(*child)
            text += ", "
        text += closing

    add(tree)
    return text
