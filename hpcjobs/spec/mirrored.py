"""A recipe that came from a laptop runs in a snapshot, since the next command may change the project's copy."""

from collections import abc
from pathlib import Path

from hpcjobs.core.findings import Place
from hpcjobs.core.mirrors import MOST_BYTES, held, mirror_of
from hpcjobs.core.variables import UnsetVariable, expand
from hpcjobs.spec.tree import Mapping, Node, Scalar


def with_snapshot_of_mirror(tree: Mapping, recipe: Place, environ: abc.Mapping[str, str]) -> Mapping:
    """Unless the recipe says otherwise, runs only workloads, or works in a folder outside the copy."""
    if not held or "snapshot" in tree.entries:
        return tree
    steps = _entries(tree.entries.get("steps")).values()
    jobs = [{**tree.entries, **_entries(step)} for step in steps] or [tree.entries]
    if any("workload" not in job and _works_in_mirror(job, environ) for job in jobs):
        return tree.with_entry("snapshot", Mapping(recipe, {"max_size": Scalar(recipe, f"{MOST_BYTES // 1024**3}G")}))
    return tree


def _works_in_mirror(job: abc.Mapping[str, Node], environ: abc.Mapping[str, str]) -> bool:
    folder = job.get("workdir") or _entries(job.get("sbatch")).get("chdir")
    try:
        return mirror_of(Path(expand(folder.text, environ) if isinstance(folder, Scalar) else ".")) in held
    except (UnsetVariable, ValueError):
        return False


def _entries(node: Node | None) -> abc.Mapping[str, Node]:
    return node.entries if isinstance(node, Mapping) else {}
