"""The recipe that a run keeps: writing it, and loading it again with changes, as if from where it was submitted."""

import contextlib
import os
import re
import zlib
from collections import abc
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hpcjobs.core.files import write_atomically
from hpcjobs.core.findings import Place, Refusal, refusal
from hpcjobs.core.variables import variables
from hpcjobs.planning.inputs import Inputs, load_inputs
from hpcjobs.runs.folder import ORIGIN, Run, read_record, write_record
from hpcjobs.runs.labels import Labels, read_labels
from hpcjobs.runs.settings import STORED_BYTES, leaves, overrides_in
from hpcjobs.spec.config import load_config
from hpcjobs.spec.load import EXPANDED_WHEN_RENDERING, LoadOptions
from hpcjobs.spec.recipe import Recipe
from hpcjobs.spec.tree import Items, Mapping, Node, Scalar, plain
from hpcjobs.spec.yaml import to_yaml


class Origin(NamedTuple):
    """What a stored recipe does not say of itself."""

    file: str = ""  # The user's own recipe.
    checksum: int | None = None
    variables: abc.Mapping[
        str, str
    ] = {}  # Those that the directives use, as they were. Empty for one that was not set.
    overrides: abc.Mapping[str, str] = {}  # From earlier attempts. The labels keep them, and not this record.


def origin_of(inputs: Inputs) -> Origin:
    file = os.path.realpath(inputs.loaded.recipe.origins.file.file)
    return Origin(file, _checksum(file))


def read_origin(run: Run) -> Origin:
    origin, path = Origin(overrides=read_labels(run.files).overrides), run.files / ORIGIN
    if not os.access(path, os.R_OK):  # Early runs have none.
        return origin
    try:
        data = read_record(path)
        values = {name: str(value) for name, value in data["variables"].items()}
        return origin._replace(file=str(data["file"]), checksum=data["checksum"], variables=values)
    except (Refusal, KeyError, AttributeError):
        fix = "restore the file, or remove it to take the values from your present shell"
        message = "the record of the variables in the run's directives is damaged"
        raise refusal("damaged-run", Place(str(path)), message, fix) from None


def is_edited(origin: Origin) -> bool:
    return _checksum(origin.file) not in (None, origin.checksum)


def _checksum(file: str) -> int | None:
    return zlib.crc32(Path(file).read_bytes()) if os.path.isfile(file) and os.access(file, os.R_OK) else None


def labels_of(inputs: Inputs, origin: Origin, note: str | None) -> Labels:
    keys = dict(leaves(inputs.loaded.tree)) if origin.overrides else {}
    earlier = {key: text for key, text in origin.overrides.items() if key in keys}
    return Labels(earlier | overrides_in(inputs.loaded.tree), note)


def write_stored(inputs: Inputs, origin: Origin, folder: Path, mode: int) -> None:
    """With every layer merged in, so that these files alone render the same script."""
    tree, profile = inputs.loaded.tree, inputs.loaded.profile
    if profile:
        write_atomically(folder / "cluster.yaml", to_yaml(plain(profile.tree.without("defaults"))), mode)
        tree = tree.with_entry("cluster", Scalar(tree.place, "cluster.yaml"))
    recipes = [inputs.loaded.recipe, *(recipe for step in inputs.loaded.steps for recipe in step.variants)]
    copies: dict[str, str] = {}
    renamed: dict[Node, str] = {}
    for recipe, template in ((recipe, found) for recipe in recipes if (found := inputs.template_of(recipe))):
        if template.path not in copies:
            copies[template.path] = f"template{f'.{len(copies) + 1}' if copies else ''}.sh.j2"
            write_atomically(folder / copies[template.path], template.source, mode)
        renamed[recipe.origins.nodes["template"]] = copies[template.path]
    write_atomically(folder / "recipe.yaml", to_yaml(plain(_with_texts(tree, renamed) if renamed else tree)), mode)
    values = {name: origin.variables.get(name, os.environ.get(name, "")) for name in _directives_variables(recipes)}
    write_record(folder / ORIGIN, {"file": origin.file, "checksum": origin.checksum, "variables": values}, mode)


def _with_texts(node: Node, texts: dict[Node, str]) -> Node:
    if isinstance(node, Mapping):
        return Mapping(node.place, {key: _with_texts(each, texts) for key, each in node.entries.items()})
    if isinstance(node, Items):
        return Items(node.place, tuple(_with_texts(each, texts) for each in node.items))
    return Scalar(node.place, texts[node]) if node in texts else node


def _directives_variables(recipes: list[Recipe]) -> list[str]:
    nodes = (each for recipe in recipes for each in recipe.origins.nodes.items())
    used = (node for key, node in nodes if key.partition(".")[0] in (*EXPANDED_WHEN_RENDERING, "sbatch"))
    names = {name for node in used if isinstance(node, Scalar) for name in variables(node.text)}
    return sorted(names - {"HOME", "USER"})  # A colleague who reruns it has others.


def load_stored(run: Run, assignments: Sequence[str] = ()) -> Inputs:
    """Call it within `working_in`. The user's config has given its defaults already, unless the cluster is another."""
    recipe = run.files / "recipe.yaml"
    if not os.path.exists(recipe):
        raise refusal("damaged-run", Place(str(recipe)), "the run's recipe is gone", "submit your own recipe anew")
    has_other_cluster = any(re.match("cluster[.=]", each) for each in assignments)
    options = LoadOptions(str(recipe), None, tuple(assignments), has_other_cluster, limit=STORED_BYTES)
    inputs = load_inputs(options, {**os.environ, **read_origin(run).variables})
    return inputs._replace(loaded=inputs.loaded._replace(config=load_config()))


@contextlib.contextmanager
def working_in(folder: str) -> Iterator[None]:
    """A recipe's relative paths start from the folder that it was submitted from."""

    def enter(path: str) -> None:
        os.chdir(path)
        os.environ["PWD"] = path

    before = os.getcwd()
    enter(folder)
    try:
        yield
    finally:
        enter(before)
