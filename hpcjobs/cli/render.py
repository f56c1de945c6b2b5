from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from hpcjobs import api
from hpcjobs.cli import completion
from hpcjobs.cli.common import recipe_options, tell
from hpcjobs.core import mirrors
from hpcjobs.remote.link import laptop
from hpcjobs.render.jinja import keep_compiled_templates

if TYPE_CHECKING:
    from hpcjobs.remote.channel import Message
    from hpcjobs.remote.client import LoginNode


@click.command("render", short_help="Check a recipe, then print or write its script.")
@click.argument("recipe", shell_complete=completion.recipes)
@click.option("-o", "--output", metavar="PATH", help="Write the script here, with hpcjobs.zip beside it.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["sbatch", "torchrun"]),
    default="sbatch",
    help="torchrun is for hosts without Slurm.",
)
@click.option("--no-check", is_flag=True, help="Render even what the checks would refuse.")
@recipe_options
def command(
    recipe: str, output: str | None, form: Literal["sbatch", "torchrun"], no_check: bool, options: dict[str, Any]
) -> None:
    """Check RECIPE, a path or a bundled recipe's name, then print or write its script.

    \b
    hpcjobs render cifar-a100 --cluster komondor --set account=my_project
    hpcjobs render train.yaml -o job.sh && sbatch job.sh
    """
    keep_compiled_templates()
    mirrors.release()  # A script alone has no snapshot, so it is the same with and without a host.
    loaded = api.load(recipe, **options)
    if output is None or output == "-":
        click.echo(api.render(loaded, format=form, check=not no_check, notify=tell), nl=False)
        if loaded.needs_zip:
            tell("hpcjobs: the workload needs hpcjobs.zip beside the script; `-o PATH` writes both")
    elif channel := laptop():
        from hpcjobs.cli.outputs import for_laptop

        with for_laptop(channel, "scripts", loaded.name) as folder:
            api.write_scripts(loaded, folder, format=form, check=not no_check, notify=tell)
    elif paths := api.write_scripts(loaded, output, format=form, check=not no_check, notify=tell):
        _announce(paths, form)


def _announce(paths: list[Path], form: str) -> None:
    written = str(paths[0]) if len(paths) == 1 else f"{len(paths)} scripts in {paths[0].parent}"
    order = f"; {paths[-1]} queues them in order" if paths[-1].name == "submit-all" else ""
    beside = "hpcjobs.zip and hpcjobs.sh" if order or form == "torchrun" else "hpcjobs.zip"
    tell(f"wrote {written}, and {beside} there{order}")


def on_laptop(channel: "LoginNode", message: "Message") -> None:
    from hpcjobs.api.recipes import script_paths
    from hpcjobs.cli.outputs import own_parameters, received, write_all
    from hpcjobs.render.node_files import BOOKKEEPING_NAME, ZIP_NAME

    parameters, (name, files) = own_parameters(command, channel), received(message)
    helpers = [file for file in files if file in (ZIP_NAME, BOOKKEEPING_NAME)]
    scripts = sorted(files.keys() - helpers, key=lambda file: (file == "submit-all", file))
    places = script_paths(parameters["output"], {file: file for file in scripts}, name)
    first = next(iter(places))
    is_device = first.exists() and not first.is_file()
    beside = {} if is_device else {first.parent / file: file for file in helpers}
    write_all({path: files[file] for path, file in (places | beside).items()})
    if not is_device:
        _announce(list(places), parameters["form"])
