import click

from hpcjobs import api
from hpcjobs.cli.common import json_option, print_json, print_table, report, tell


@click.command("free", short_help="Show the GPUs that you could have now.")
@json_option
def command(as_json: bool) -> None:
    """Show how many GPUs are free and how many jobs wait, for each partition and kind of GPU that you may use.

    A GPU is not free if its node is drained or reserved, or has no CPU or memory left. It asks Slurm, and needs no
    profile.

    \b
    hpcjobs free
    """
    free = api.free()
    report(free.findings)
    if as_json:
        print_json({"gpus": [row._asdict() for row in free.gpus]})
    elif free.gpus:
        rows = [
            (row.partition, row.gpu or "unnamed", row.free, row.total, row.waiting, row.most_on_a_node, row.note)
            for row in free.gpus
        ]
        print_table(("PARTITION", "GPU", "FREE", "TOTAL", "WAITING", "ON ONE NODE", "NOTE"), rows)
    else:
        tell("no partition that you may use has GPUs that Slurm schedules")
