"""What the cluster has free."""

from hpcjobs.detect.free import Free, FreeGpus, free_gpus

__all__ = ["Free", "FreeGpus", "free"]


def free() -> Free:
    """For each partition and kind of GPU that you may use, how many are free and how many jobs wait."""
    return free_gpus()
