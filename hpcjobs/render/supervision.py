"""Passing signals on to the program: what a script asks of `_track` in hpcjobs.sh, which explains the options."""

import re

from hpcjobs.planning.command import Command
from hpcjobs.planning.job import Job
from hpcjobs.planning.launchers import PYTHON_LAUNCHERS
from hpcjobs.render.jinja import fill
from hpcjobs.shell.commands import is_python
from hpcjobs.shell.lexer import parse_shell
from hpcjobs.shell.quoting import lines

_NO_SIGNALS = {"EXIT", "0", "ERR", "DEBUG", "RETURN"}
_ENDINGS = {"TERM", "15", "INT", "2", "HUP", "1", "QUIT", "3"}
_CHANGES_THE_SHELL = re.compile(r"(^|[\s;&|(])((cd|pushd|source|\.|export|read|module|ml|conda)\s|\w+\+?=|\w+ *\(\))")


def requeues(job: Job) -> bool:
    """A pack does this for its points."""
    return job.on_slurm and job.recipe.requeue is not None and not job.pack


def has_ending(job: Job) -> bool:
    """Whether the script has work to do after the program, which must not depend on hpcjobs.sh."""
    return has_teardown(job) or requeues(job)


def has_teardown(job: Job) -> bool:
    return bool(job.recipe.teardown or job.recipe.node_teardown)


def has_own_launcher(job: Job) -> bool:
    """Whether a program of the job's environment stands between srun and `run`."""
    return job.launch.launcher in PYTHON_LAUNCHERS


def stop_signal(job: Job) -> str | None:
    return job.recipe.requeue.signal if job.recipe.requeue and job.on_slurm else None


def is_python_itself(command: Command) -> bool:
    """Not a wrapper, which might keep a signal from it."""
    return command.is_simple and is_python((command.shell.split() or command.words)[0])


def is_left_alone(job: Job) -> bool:
    """Whether the launch must stay in the foreground, in the shell whose signals or jobs the recipe handles."""
    recipe = job.recipe
    if job.on_slurm and recipe.requeue:
        return False
    if "pty" in recipe.srun or _trapped(lines(job.cluster.setup, recipe.setup)):
        return True
    if job.container or (job.on_slurm and job.launch.launcher != "none") or has_own_launcher(job):
        return False
    awaits_setup = _calls(job.command.shell, "wait") and re.search(r"[^&>|]&(?![&>])", recipe.setup)
    return bool((recipe.exact and "signal" in recipe.sbatch) or awaits_setup or _trapped(job.command.shell) - _ENDINGS)


def left_for_teardown(job: Job) -> str | None:
    """`run` shares the batch shell with `teardown`. The names that it may hand over, if it may change that shell."""
    teardown, shell = job.recipe.teardown, job.command.shell
    is_shared = job.launch.launcher == "none" or (not job.on_slurm and job.launch.launcher == "node")
    if not (teardown and is_shared and _CHANGES_THE_SHELL.search(shell)) or job.container or is_left_alone(job):
        return None
    names = set(re.findall(r"\$\{?[#!]?([A-Za-z_]\w*)", teardown)) & set(re.findall(r"(?<![\w${])\w+", shell))
    return "".join(f" {name}" for name in sorted(names))


def has_deadline(job: Job) -> bool:
    # No SIGKILL follows a SIGTERM that the job asked for as its warning.
    is_warned = re.match(r"\w*B\w*:(SIG)?(TERM|15)\b", str(job.directives.get("signal", "")), re.IGNORECASE)
    return bool(job.on_slurm and has_teardown(job) and not is_warned)


def batch_options(job: Job, is_replaced: bool) -> str:
    """For what the batch shell starts without srun."""
    is_direct = is_replaced or (not job.container and _passes_it_on(job))
    options = {"batch": True, "exec": is_replaced, "direct": is_direct, "deadline": has_deadline(job)}
    return _listed({**options, "requeue": requeues(job)})


def process_options(job: Job, is_top: bool, is_replaced: bool) -> str:
    """For one process of the program. `is_top` says that Slurm, torchrun or a container starts its shell."""
    has_log = job.log_ranks > 1
    log = {"node" if job.launch.launcher == "node" else "rank": has_log, "err": has_log and "error" in job.directives}
    is_direct = is_replaced and is_python_itself(job.command)
    is_noted = job.on_slurm and job.launch.launcher in ("srun", "node") and has_log
    if not is_top or (is_direct and not is_noted) or "pty" in job.recipe.srun:
        return _listed(log)
    shell = job.command.shell
    signals = {
        "task": True,
        "exec": is_replaced,
        "direct": is_direct or _passes_it_on(job),
        "own": is_replaced or bool(_trapped(shell)) or _calls(shell, "exec"),
        "noted": is_noted,
    }
    return _listed(log | signals)


def signal_relay(job: Job, is_replaced: bool) -> str:
    """Each process's own shell sends the signal of `requeue`, since torchrun dies of those that it does not know."""
    if stop_signal(job) is None:
        return ""
    handles_it = is_replaced or re.search(r"(^|[;&\n])\s*(trap|exec) ", job.command.shell) is not None
    return fill("signal_relay", signal=stop_signal(job), to_children=not handles_it)


def signals_to_keep_from_tee(job: Job) -> str:
    """Where every process gets the signal, a tee that died would break the pipe of the program that is saving."""
    shell = job.command.shell
    has_tee = 0 < len(re.findall(r"[^|]\|&?\s*tee\s", shell)) == len(re.findall(r"\btee\s", shell))
    return " ".join(dict.fromkeys(("TERM", stop_signal(job) or "TERM"))) if has_tee else ""


def _passes_it_on(job: Job) -> bool:
    return bool(_trapped(job.command.shell) & {"TERM", "15"}) and _calls(job.command.shell, "wait")


def _listed(options: dict[str, bool]) -> str:
    return ",".join(name for name, applies in options.items() if applies)


def _calls(shell: str, program: str) -> bool:
    return any(words[0].text == program for words in parse_shell(shell).commands)


def _trapped(shell: str) -> set[str]:
    traps = ([word.text for word in words if word.text != "--"] for words in parse_shell(shell).commands)
    return {name.upper().removeprefix("SIG") for each in traps if each[0] == "trap" for name in each[2:]} - _NO_SIGNALS
