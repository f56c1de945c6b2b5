"""Readers for the options of sbatch and srun, and for the recipe keys that stand for one."""

import re

from hpcjobs.spec import readers as read
from hpcjobs.spec.readers import BadValue, Reading
from hpcjobs.spec.tree import Items, Node

# Options of sbatch or srun by long name. Several values stand for a list.
Options = dict[str, tuple[str, ...]]

# A space after a comma is never meant in these. Other options may hold free text.
_COMMA_LISTS = frozenset(
    "acctg-freq array batch cluster-constraint clusters constraint container-env container-mounts cpu-bind dependency "
    "distribution exclude export gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags "
    "licenses mail-type mail-user mem-bind network nodelist nodes partition prefer profile propagate qos reservation "
    "tres-bind tres-per-task".split()
)


@read.takes(read.lines)
def _option(node: Node, reading: Reading) -> tuple[str, ...]:
    values, name = read.lines(node, reading), reading.key.rpartition(".")[2]
    if name not in _COMMA_LISTS or not any(" " in value for value in values):
        return values
    if name in ("partition", "mail-type"):
        return read.names(node, reading)
    signs = "[,&|]" if name.endswith(("constraint", "prefer")) else ","
    return tuple("".join(part.strip(" ") for part in re.split(f"({signs})", value)) for value in values)


@read.takes(read.lines)
def joined(node: Node, reading: Reading) -> str | None:
    """A key that stands for one of these options."""
    return ",".join(_option(node, reading)) or None


@read.takes(read.line)
def constraint(node: Node, reading: Reading) -> str | None:
    if isinstance(node, Items):
        raise BadValue("a list does not say whether all features are needed", "write `a&b` for all, or `a|b` for any")
    return joined(node, reading)


@read.takes(read.lines)
def mail(node: Node, reading: Reading) -> str | None:
    addresses = [each.strip() for value in read.lines(node, reading) for each in value.split(",")]
    if any(" " in address for address in addresses):
        raise BadValue("a mail address has no spaces", "write it like `name@example.org`")
    return ",".join(addresses) or None


options = read.mapping(_option, (r"[a-z][a-z0-9-]+", "the option's long name, such as `mail-type`"))
