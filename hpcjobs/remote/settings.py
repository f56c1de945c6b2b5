"""The laptop's config and profiles, which also hold on the login node."""

import hashlib
import json
import os
from pathlib import Path

from hpcjobs.core.files import read_text, write_atomically
from hpcjobs.core.locations import home, laptop_settings, named_files
from hpcjobs.spec.config import CONFIG, FOR_THIS_HOST, Host

Settings = dict[str, tuple[str, int]]  # Text and mode, by path in the hpcjobs home folder.


def settings_for(host: Host, default_cluster: str | None, has_profiles: bool) -> Settings:
    """`default_cluster` is the name or path of the profile for that host. Without one, the login node's own holds."""
    files = {CONFIG: home() / CONFIG} if os.path.isfile(home() / CONFIG) else {}
    if has_profiles:
        files |= {f"clusters/{path.name}": path for path in named_files([home() / "clusters"]).values()}
        if default_cluster and os.path.isfile(path := home() / os.path.expanduser(default_cluster)):
            default_cluster = f"default/{path.name}"
            files[default_cluster] = path
    settings = {name: (read_text(path), path.stat().st_mode & 0o666) for name, path in files.items()}
    chosen = {"default_cluster": default_cluster, **({"runs_dir": host.runs_dir} if host.runs_dir else {})}
    return {**settings, FOR_THIS_HOST: (json.dumps(chosen, ensure_ascii=False), 0o666)}


def adopt_settings(settings: Settings) -> Path:
    """On the login node. A folder's files never change, so commands with different settings can run at once."""
    folder = home() / "settings" / hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:12]
    for name, (text, mode) in settings.items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, text, mode)
    laptop_settings.append(folder)
    return folder
