"""Which of the files that a snapshot does not copy are found through a link, and which each run makes anew."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hpcjobs.core.findings import refusal
from hpcjobs.core.locations import holds_no_code
from hpcjobs.lifecycle import outputs
from hpcjobs.lifecycle.writes import written_by
from hpcjobs.planning.job import Job

MOST_LINKS = 1000  # For the files of one folder. Above it, the folder itself becomes the link.

_CLUTTER = re.compile(
    r"__pycache__|.*\.(py[co]|egg-info|sw[op])|.*~|\.(git|pixi|DS_Store|coverage|idea|vscode|[tn]ox|ipynb_checkpoints)"
    r"|\.(mypy|pytest|ruff)_cache"
)
_CODE = (".py", ".sh", ".yaml", ".yml", ".toml")
# Through a link, these would change the original environment.
_CHANGES_ENVIRONMENTS = re.compile(r"\b(uv|pixi|virtualenv|install|create)\b|-m +venv")


class Sorting:
    """What the recipes of one run say, or show, about the paths in `root`. `source` is their working folder."""

    def __init__(self, jobs: Sequence[Job], source: Path, root: Path) -> None:
        self.source, self.root = source, root
        named = dict.fromkeys(pair for job in jobs for pair in outputs.named_paths(job))
        self.linked = {path for job in jobs for path in self._stated_links(job)}
        self.fresh = self._paths(
            found for job in jobs if job.snapshot for text in job.snapshot.fresh for found in self._matches(text)
        )
        self.written = self._paths(value for name, value in named if outputs.is_output_option(name))
        self.written |= self._paths(written_by(jobs, source))
        self.read = self._paths(value for name, value in named if outputs.is_input_option(name))
        self._shell = " ".join(
            {str(each) for job in jobs for each in (job.recipe.setup, job.recipe.node_setup, job.recipe.run)}
        )

    def _paths(self, texts: Iterable[str]) -> set[Path]:
        paths = {Path(os.path.normpath(self.source / text)) for text in texts}
        return {path for path in paths if self.root in path.parents} - {self.source, *self.source.parents}

    def _matches(self, pattern: str) -> list[str]:
        return [pattern] if os.path.lexists(self.source / pattern) else glob.glob(pattern, root_dir=self.source)

    def _stated_links(self, job: Job) -> Iterator[Path]:
        for index, text in enumerate(job.snapshot.link if job.snapshot else ()):
            if not (paths := self._paths(self._matches(text))):
                message = f"`snapshot.link` names {text}, and there is no such file or folder within {self.root}"
                place = job.recipe.origins.place(f"snapshot.link.{index}")
                raise refusal("snapshot-refused", place, message, "create it, or give its path from the working folder")
            yield from paths

    def sorted(self, ignored: Iterable[Path]) -> tuple[list[Path], list[Path]]:
        """The paths to link to, and the outputs that are left out."""
        entries = [path for path in ignored if self._is_wanted(path)]
        left_out = {path for path in entries if is_within(path, self.written) or self._looks_like_output(path)}
        asked_for = {path for path in self.read - self.written if is_within(path, left_out) and os.path.exists(path)}
        kept_out = self.fresh | self.written
        kept = {*entries} - left_out
        links = [*_around(kept | asked_for, kept_out), *_around(self.linked, self.fresh)]
        left_out |= {path for path in self.written if is_within(path, kept) and os.path.lexists(path)}
        return links, sorted(left_out - {*links})

    def _is_wanted(self, path: Path) -> bool:
        if any(map(_CLUTTER.fullmatch, path.relative_to(self.root).parts)):
            return False
        if holds_no_code(path):
            return f"{path.name}/bin/" in self._shell and not _CHANGES_ENVIRONMENTS.search(self._shell)
        return True

    def _looks_like_output(self, path: Path) -> bool:
        names = tuple(name for name in Path(os.path.relpath(path, self.source)).parts if name != "..")
        return outputs.looks_like_output(path, names)


def is_within(path: Path, folders: set[Path]) -> bool:
    return bool(folders) and not folders.isdisjoint((path, *path.parents))


def _around(paths: Iterable[Path], kept_out: set[Path]) -> Iterator[Path]:
    """Each path; or, if it holds something that must not be reached through a link, all else in it."""
    holders, waiting = {folder for each in kept_out for folder in each.parents}, list(paths)
    while waiting:
        if (path := waiting.pop()) in kept_out:
            continue
        if path in holders and os.path.isdir(path) and os.access(path, os.R_OK):
            waiting += path.iterdir()
        else:
            yield path


def gathered(links: list[Path], files: list[Path], source: Path, kept_out: Iterable[Path] = ()) -> list[Path]:
    """The same links, with a folder that has many of them and no code as one, and none that another leads to."""
    with_code = {
        source,
        *source.parents,
        *(folder for path in kept_out for folder in path.parents),
        *(folder for path in files if path.suffix in _CODE for folder in path.parents),
    }

    def highest_without_code(link: Path) -> Path:
        return next((folder for folder in reversed(link.parents) if folder not in with_code), link)

    holders = {link: highest_without_code(link) for link in links}
    counts = Counter(holders.values())
    chosen = {holder if counts[holder] > MOST_LINKS else link for link, holder in holders.items()}
    taken = chosen.union(files)  # A copied file that has paths below it is a link too.
    return sorted(link for link in chosen if not is_within(link.parent, taken))
