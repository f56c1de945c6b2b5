"""Recipes as people type them: which rule looks at which value. The rules see how it was written, and on which line.

Most values cannot be at fault, so a rule is imported only when one may be.
"""

import re
from collections.abc import Iterable, Iterator

from hpcjobs.checks.secrets import literal_secret
from hpcjobs.core.findings import Finding, in_reading_order
from hpcjobs.planning.plan import Plan
from hpcjobs.spec.cluster import Cluster
from hpcjobs.spec.misspelt_sweeps import misspelt_sweep
from hpcjobs.spec.readers import Reading
from hpcjobs.spec.recipe import Recipe, read_recipe
from hpcjobs.spec.tree import Items, Mapping, Node, Scalar

Values = Iterable[tuple[str, Node]]

_HOOKS = ("setup", "node_setup", "node_teardown", "teardown", "container.setup")
_NAMES = ("account", "conda", "constraint", "mail", "modules", "partition", "qos", "sbatch", "srun")
_FREE_TEXT = ("sbatch.comment", "sbatch.job-name", "sbatch.output", "sbatch.error", "sbatch.chdir", "sbatch.extra")


def check_typing(plan: Plan) -> Iterator[Finding]:
    known: dict[tuple[str, int], list[Finding]] = {}  # Steps and points share most of their values.

    def findings(values: Values) -> Iterator[Finding]:
        for key, node in values:
            if (key, id(node)) not in known:
                known[key, id(node)] = list(_check_value(key, node))
            yield from known[key, id(node)]

    unused = () if plan.steps else ("run", "args")  # `hpcjobs shell` plans one job with a command of its own.
    for job in plan.jobs:
        values = (each for each in job.recipe.origins.nodes.items() if not each[0].startswith(unused))
        yield from _as_it_applies(job.recipe, findings(values))
        yield from _as_it_applies(job.recipe, findings(_site_hooks(job.cluster, job.container is not None)))
    for step in plan.steps:
        if (recipe := step.recipe).sweep:
            faults = list(misspelt_sweep(recipe.sweep, recipe.args))
            told = {finding.place for finding in faults}
            others = findings(_swept_texts(recipe.sweep))
            faults += (each for each in others if each.rule != "joined-words" or each.place not in told)
            yield from _as_it_applies(recipe, faults)


def check_profile(cluster: Cluster) -> list[Finding]:
    defaults = Reading("", [], {})
    ignored = read_recipe(cluster.defaults, defaults).ignore if cluster.defaults else ()
    values = (*_site_hooks(cluster, with_container=True), *defaults.nodes.items())
    return in_reading_order(each for value in values for each in _check_value(*value) if each.rule not in ignored)


def _as_it_applies(recipe: Recipe, findings: Iterable[Finding]) -> Iterator[Finding]:
    for finding in (each for each in findings if each.rule not in recipe.ignore):
        # sbatch would take the script that an exact recipe stands for. Only YAML folds lines.
        yield finding._replace(severity="warning") if recipe.exact and finding.rule != "folded-commands" else finding


def _site_hooks(cluster: Cluster, with_container: bool) -> Values:
    keys = ("setup", "container.setup") if with_container else ("setup",)
    return [(key, cluster.origins.nodes[key]) for key in keys if cluster.origins.has(key)]


def _swept_texts(sweep: Node) -> Values:
    """A point's recipe has only a variable in place of these."""
    for row in sweep.items if isinstance(sweep, Items) else (sweep,):
        for key, node in row.entries.items() if isinstance(row, Mapping) else ():
            values = node.items if isinstance(node, Items) and row is sweep else (node,)
            texts = (each for each in values if not (isinstance(each, Scalar) and each.text.isdecimal()))
            yield from ((key, each) for each in texts if key.startswith(("args.", "env.")))


def _check_value(key: str, node: Node) -> Iterator[Finding]:
    if re.search(r"\.\d+$", key) and key.rpartition(".")[0] in (*_HOOKS, "run", "args", "container.args"):
        yield from literal_secret(key.rpartition(".")[0], node) if isinstance(node, Scalar) else ()
    elif key in _HOOKS or (key == "run" and isinstance(node, Scalar)):
        if (
            not isinstance(node, Scalar)
            or not re.fullmatch(r"[\w./]+( [ -\[\]-~]*)?", node.text, re.ASCII)
            or node.lines
        ):
            from hpcjobs.checks.typed_shell import check_shell

            yield from check_shell(key, node)
    elif key in ("run", "args", "container.args") and isinstance(node, Items):
        from hpcjobs.checks.typed_words import check_words

        yield from check_words(key, node)
    elif isinstance(node, Scalar):
        yield from _check_text(key, node)


def _check_text(key: str, node: Scalar) -> Iterator[Finding]:
    yield from literal_secret(key, node)
    if not (key + node.text).isascii():
        from hpcjobs.checks import typed_words

        is_name = key.partition(".")[0] in _NAMES and not key.startswith(_FREE_TEXT) and "/" not in node.text[:1]
        yield from typed_words.pasted_in_name(key, node.place)
        yield from (typed_words.pasted_in_name if is_name else typed_words.pasted_in_value)(node.text, node.place)
    if any(sign in node.text for sign in ("$(", "${", "`", ":~", " ")):
        from hpcjobs.checks import typed_words

        label = re.sub(r"\.\d+$", "", key)
        yield from typed_words.shell_in_text(label, node)
        yield from typed_words.several_values(label, node) if key.startswith("args.") else ()
