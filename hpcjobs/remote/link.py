"""The other end of this process's connection, for the few commands that have to know of one."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcjobs.remote.server import Laptop

laptops: "list[Laptop]" = []  # At most one.


def laptop() -> "Laptop | None":
    """On a login node, the channel to the laptop whose command this is."""
    return laptops[0] if laptops else None
