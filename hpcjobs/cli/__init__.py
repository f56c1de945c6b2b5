"""The `hpcjobs` command: a module for each subcommand, imported only when it is used."""

import contextlib
import importlib
import os
import re
import sys
from collections.abc import Iterator

import click

from hpcjobs import __version__
from hpcjobs.core.findings import Place, Refusal, error, suggest
from hpcjobs.core.locations import home
from hpcjobs.remote.link import laptop

_COMMANDS = """
    init render submit check try shell status logs why report pull cancel resume rerun clean import cluster free gpus
    recipes schema completion
""".split()
_WITHOUT_A_CONNECTION = ("render", "check", "import", "gpus", "recipes", "schema")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"there is no command `{cmd_name}`; {suggest(cmd_name, _COMMANDS)}")
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _with_host_first(args))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if _may_have_a_host(ctx, args):
            from hpcjobs.cli.host import run_on_its_host

            run_on_its_host(ctx, args, lambda: super(_Commands, self).resolve_command(ctx, args)[1])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with errors_told():
            return super().invoke(ctx)


def _with_host_first(args: list[str]) -> list[str]:
    """`--host` and `--no-host` may also follow the command."""
    for index, word in enumerate(args[: args.index("--") if "--" in args else None]):
        if word.partition("=")[0] in ("--host", "--no-host") and args[index - 1 : index] != ["--note"]:
            end = index + (2 if word == "--host" else 1)
            return [word] if end > len(args) else [*args[index:end], *_with_host_first(args[:index] + args[end:])]
    return args


def _may_have_a_host(ctx: click.Context, args: list[str]) -> bool:
    """Decided without reading YAML, so that a command without one starts no later."""
    if ctx.resilient_parsing or laptop() or args[0] not in _COMMANDS or args[0] in ("init", "completion"):
        return False
    if ctx.params["no_host"] or "--help" in args or "-h" in args:
        return False
    if ctx.params["host"] is not None:
        return True
    if args[0] in _WITHOUT_A_CONNECTION and "--live" not in args:
        return False
    with contextlib.suppress(OSError):
        return bool(re.search(rb"\bhost\W*:", (home() / "config.yaml").read_bytes().replace(b"\0", b"")))
    return False


@contextlib.contextmanager
def errors_told() -> Iterator[None]:
    try:
        yield
        return
    except Refusal as refused:
        from hpcjobs.cli.common import suggest_host, tell

        tell(refused)
        suggest_host(refused.findings)
        for remark in channel.remarks(refused.findings) if (channel := laptop()) else ():
            tell(f"note: this ran on the login node; {remark}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as problem:
        place = Place(str(problem.filename or "hpcjobs"))
        fix = "check that the path exists, that you may write there, and that the disk and your quota have room"
        click.echo(error("file-system", place, problem.strerror or str(problem), fix), err=True)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    raise SystemExit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="hpcjobs", message="%(prog)s %(version)s")
@click.option("--host", metavar="ALIAS", help="Run the command on this login node, over ssh, with this project.")
@click.option("--no-host", is_flag=True, help="Run it here, although your config names a host.")
def main(host: str | None, no_host: bool) -> None:
    """Run PyTorch jobs on Slurm from a few lines of YAML.

    \b
    hpcjobs init                      set up this cluster, and write job.yaml
    hpcjobs render job.yaml           see its script
    hpcjobs submit job.yaml --wait    run it
    """
    if host is not None and no_host:
        raise click.UsageError("give --host or --no-host, not both")
    for stream in (sys.stdout, sys.stderr):
        # Scripts are UTF-8 whatever the login node's locale is.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(
                encoding="utf-8", errors="surrogateescape" if stream is sys.stdout else "backslashreplace"
            )
