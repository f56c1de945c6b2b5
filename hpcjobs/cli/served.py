"""Where a command starts on a login node, when it was given with `--host` on a laptop."""

from hpcjobs.cli import errors_told, main
from hpcjobs.cli.common import tell
from hpcjobs.remote.server import Laptop, serving


def serve(mark: str) -> None:
    with serving(mark) as laptop:
        with errors_told():
            if (earlier := laptop.prepare()) and _carried_on(laptop, earlier):
                return
        main(laptop.arguments, prog_name="hpcjobs")


def _carried_on(laptop: Laptop, earlier: dict[str, object]) -> bool:
    from hpcjobs.cli.follow import announce
    from hpcjobs.remote.repeats import queued_earlier

    if run := queued_earlier(earlier):
        tell("this command had submitted its run before the connection broke; for another run, give it once more")
        announce(run, as_json="--json" in laptop.arguments, wait="--wait" in laptop.arguments)
    return run is not None
