import sys
from typing import TYPE_CHECKING, Any

import click

from hpcjobs import api
from hpcjobs.cli import completion
from hpcjobs.cli.common import recipe_options, tell

if TYPE_CHECKING:
    from hpcjobs.remote.client import LoginNode


@click.command("shell", short_help="Open a shell with a recipe's resources and environment.")
@click.argument("recipe", shell_complete=completion.recipes)
@click.option(
    "--forward", multiple=True, metavar="[LOCAL:]PORT", help="Reach this port of the node at the same one here."
)
@recipe_options
def command(recipe: str, forward: tuple[str, ...], options: dict[str, Any]) -> None:
    """Open a shell on a compute node, with RECIPE's resources, modules, environment and container.

    \b
    hpcjobs shell train.yaml --set time=30m
    hpcjobs --host lumi shell train.yaml --forward 8888    then start Jupyter in it
    """
    sys.exit(1 if api.shell(api.load(recipe, **options), forward=forward, notify=tell) else 0)


def on_laptop(channel: "LoginNode", _: object) -> None:
    from hpcjobs.cli.outputs import own_parameters
    from hpcjobs.remote.ports import read_forward
    from hpcjobs.remote.terminal import attend

    attend(channel, [read_forward(text) for text in own_parameters(command, channel)["forward"]])
