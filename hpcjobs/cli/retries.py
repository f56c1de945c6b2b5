"""What `status` and `why` print about `retry`."""

from hpcjobs import api

_MOST_NAMED = 4


def retry_lines(status: api.Status) -> list[str]:
    """Jobs with the same story share its lines, so that a sweep takes few."""
    stories: dict[tuple[str, ...], list[str]] = {}
    for job in status.jobs:
        stories.setdefault(job.retry_notes, []).append(job.id or "?")
    stories.pop((), None)
    lines = []
    for notes, ids in list(stories.items())[: 2 * _MOST_NAMED]:
        more = f" and {len(ids) - _MOST_NAMED} more" if len(ids) > _MOST_NAMED else ""
        named = f"job {', '.join(ids[:_MOST_NAMED])}{more}: " if len(status.jobs) > 1 else ""
        lines += [named + "".join(char if char.isprintable() else "?" for char in note) for note in notes]
    return lines + (["`hpcjobs status --json` has the other jobs' retries"] if len(stories) > 2 * _MOST_NAMED else [])
