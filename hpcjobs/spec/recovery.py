"""The keys of a recipe that keep a job going: `requeue`, `retry` and `stall`."""

from hpcjobs.core.units import UNLIMITED
from hpcjobs.spec import readers as read
from hpcjobs.spec.readers import BadValue, Reading, frozen, key, optional
from hpcjobs.spec.tree import Node, Scalar


@read.takes(read.text)
def _signal(node: Node, reading: Reading) -> str:
    bare = Scalar(node.place, read.text(node, reading).strip().lower().removeprefix("sig"))
    return read.choice("usr1", "usr2", "term", "int", "hup", "quit", "alrm", "urg", "xcpu")(bare, reading).upper()


@frozen
class Requeue:
    max: int = key(read.whole_number(0), 3)
    warning: int | None = optional(read.duration)
    signal: str | None = optional(_signal)
    finished: str = key(read.choice("done-file", "exit-0"), "done-file")


@read.takes(read.boolean, read.whole_number(0), Requeue)
def requeue(node: Node, reading: Reading) -> Requeue | None:
    if isinstance(node, Scalar) and node.text.lower() in read.BOOLEANS:
        return Requeue() if read.BOOLEANS[node.text.lower()] else None
    return (
        Requeue(read.whole_number(0)(node, reading))
        if isinstance(node, Scalar)
        else read.record(Requeue)(node, reading)
    )


@frozen
class Retry:
    max: int = key(read.whole_number(0), 3)
    max_memory: int | None = optional(read.memory)


@read.takes(read.boolean, read.whole_number(0), Retry)
def retry(node: Node, reading: Reading) -> Retry | None:
    if not isinstance(node, Scalar):
        found = read.record(Retry, dict.fromkeys(("memory", "mem"), "did you mean `max_memory`?"))(node, reading)
    elif node.text.lower() in read.BOOLEANS:
        return Retry() if read.BOOLEANS[node.text.lower()] else None
    else:
        found = Retry(read.whole_number(0)(node, reading))
    return found if found.max else None


@read.takes(read.duration, {"enum": [False]})
def stall(node: Node, reading: Reading) -> int | None:
    if read.is_off(node):
        return None
    if isinstance(node, Scalar) and node.text.lower() in read.BOOLEANS:
        raise BadValue("it needs a time", "say how long the job may be silent, as in `stall: 20m`")
    seconds = read.duration(node, reading)
    return None if seconds >= UNLIMITED else seconds
