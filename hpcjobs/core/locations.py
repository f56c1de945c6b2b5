"""Where bundled files and the user's own files are, and finding one by its name or path."""

import itertools
import os
import re
from pathlib import Path

from hpcjobs.core.findings import Place, refusal, suggest

_SUFFIXES = (".yaml", ".yml")
_MOST_SCANNED, _MOST_SUGGESTED = 1000, 200
_PACKAGE = Path(__file__).parent.parent
MARKS_OF_NO_CODE = ("pyvenv.cfg", "conda-meta", "hpcjobs.json")  # In an environment's folder, or a run's.
laptop_settings: list[Path] = []  # Under `--host`, the copy of the laptop's config and profiles, which come first.


def bundled(folder: str) -> Path:
    """`templates` and `recipes` lie inside the package in a wheel, and beside it in a checkout."""
    inside = _PACKAGE / folder
    return inside if inside.is_dir() else _PACKAGE.parent / folder


def home() -> Path:
    return Path(os.path.expanduser(os.environ.get("HPCJOBS_HOME") or "~/.hpcjobs")).absolute()


def recipe_folders() -> list[Path]:
    return [bundled("recipes")]


def profile_folders(use_config: bool) -> list[Path]:
    return [folder / "clusters" for folder in (*laptop_settings, home())] * use_config + [
        bundled("recipes") / "clusters"
    ]


def named_files(folders: list[Path]) -> dict[str, Path]:
    """The YAML files in these folders by name; an earlier folder hides a later one."""
    found: dict[str, Path] = {}
    for folder in folders:
        for path in sorted(path for suffix in _SUFFIXES for path in folder.glob(f"*{suffix}")):
            found.setdefault(path.stem, path)
    return found


def neighbours(path: Path, suffixes: tuple[str, ...] = ("",)) -> list[str]:
    """Names beside a missing file, to suggest. Few enough that checking a large folder stays linear."""
    try:
        with os.scandir(path.parent) as entries:
            names = [entry.name for entry in itertools.islice(entries, _MOST_SCANNED) if entry.name.endswith(suffixes)]
    except OSError:
        return []
    return sorted(names) if len(names) <= _MOST_SUGGESTED else []


def locate(kind: str, reference: str, place: Place, folders: list[Path], but: Path | None = None) -> Path:
    """Find a recipe or profile. A name skips the file `but`, so a file can extend the bundled one that it hides."""
    path = Path(os.path.normpath(place.folder / os.path.expanduser(reference)))
    written = place.folder / os.path.expanduser(reference)
    if os.path.exists(written) and not os.path.isdir(written):
        return path if os.path.exists(path) and os.path.samefile(path, written) else written
    is_name = os.sep not in reference and not reference.endswith(_SUFFIXES)
    candidates = [folder / f"{reference}{suffix}" for folder in folders * is_name for suffix in _SUFFIXES]
    for candidate in candidates + [Path(f"{written}{suffix}") for suffix in _SUFFIXES]:
        if os.path.isfile(candidate) and not (but and candidate.samefile(but)):
            return candidate
    nearby = (os.path.join(os.path.dirname(reference), name) for name in neighbours(path, _SUFFIXES))
    known = [*named_files(folders), *nearby]
    message = f"`{reference}` is a folder, not a {kind}" if os.path.isdir(path) else f"there is no {kind} `{reference}`"
    raise refusal(
        f"unknown-{kind}", place, message, suggest(reference, known) if known else "give the path of its file"
    )


def is_real_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def holds_no_code(folder: Path) -> bool:
    """Whether it is an environment, or a run's folder."""
    return any(os.path.exists(folder / mark) for mark in MARKS_OF_NO_CODE)


def file_name(name: str) -> str:
    """A job's name, as far as it is safe in a file name."""
    return re.sub(r"[^\w.+-]+", "_", name, flags=re.ASCII).strip("_.-")[:64] or "job"
