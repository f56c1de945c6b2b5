"""The launch, from the inside out: the command, its launcher, the container, srun.

A layer that starts a new shell hands it the functions below with `declare -f`, so their variables are expanded where
they run and no sooner.
"""

import re
from typing import NamedTuple

from hpcjobs.planning.command import Command
from hpcjobs.planning.job import Job
from hpcjobs.planning.launchers import RANK_LAUNCHERS
from hpcjobs.render import containers, supervision
from hpcjobs.render.jinja import fill
from hpcjobs.render.launchers import makes_ray_token, rank_launcher, ray_cluster
from hpcjobs.render.node_files import signal_forwarding
from hpcjobs.render.resources import SLOT_MEMORY, cpus_per_task, is_multi_node, known_cpus
from hpcjobs.render.software import with_conda_ready
from hpcjobs.render.supervision import stop_signal
from hpcjobs.shell.quoting import (
    BASH,
    as_body,
    continued,
    exported,
    function,
    in_new_shell,
    lines,
    literal,
    paragraphs,
    word,
    wrapped,
)
from hpcjobs.slurm.options import option_values
from hpcjobs.spec.slurm_options import Options

_RANK_ZERO = "export RANK=0 LOCAL_RANK=0 WORLD_SIZE=1"
_FILE = re.compile(r"(python[\d.]*|bash|sh|env|[^\s=#]*/[^\s=]*)(\s|$)")  # Not a builtin or a function.


class _Layer(NamedTuple):
    shell: str
    functions: dict[str, str]  # The bodies of those that it needs, by name, the innermost first.
    is_tracked: bool = False  # Whether it, or one of them, calls `_track`.

    def named(self, name: str) -> "_Layer":
        return self._replace(shell=name, functions={**self.functions, name: self.shell})

    def under(self, shell: str) -> "_Layer":
        return self._replace(shell=shell)

    @property
    def code(self) -> str:
        """The word for `bash -c`."""
        return in_new_shell(self.shell, *(["_track"] if self.is_tracked else []), *self.functions)

    @property
    def text(self) -> str:
        return lines(*(function(name, body) for name, body in self.functions.items()), self.shell)


def render_launch(job: Job) -> str:
    is_launched = job.has_srun and job.launch.launcher != "none"
    launch = _under_srun(job) if is_launched else _in_this_shell(job)
    requeue = job.recipe.requeue if supervision.requeues(job) else None
    ending = fill("requeue_end", most=requeue.max, finished=requeue.finished) if requeue else ""
    token = fill("ray_token") if makes_ray_token(job) else ""
    launch = lines("_track launch" if job.recipe.stall else "", launch, ending)
    return paragraphs(_node_teardown(job), _node_setup(job), token, job.before_launch, launch)


def _node_teardown(job: Job) -> str:
    """The batch shell's `_finish` gives the cue."""
    if not job.recipe.node_teardown:
        return ""
    hook = function("run_node_teardown", with_conda_ready(as_body(job.recipe.node_teardown), job))
    srun = [*_srun_options(job, tasks=1, takes_share=False)[:-1], "--kill-on-bad-exit=0", "--overlap", "--mem=0"]
    code = in_new_shell("await_end", "run_node_teardown", "await_end")
    start = wrapped(["exec 7> >(trap : HUP INT TERM USR1 USR2;", *(srun if job.has_srun else ()), f"{BASH} {code})"])
    return lines(hook, fill("node_teardown", srun=job.on_slurm and start))


def _node_setup(job: Job) -> str:
    if not job.recipe.node_setup:
        return ""
    options = _srun_options(job, tasks=1) if job.has_srun else []
    layer = _Layer(with_conda_ready(as_body(job.recipe.node_setup), job), {}).named("run_node_setup")
    return layer.under(wrapped([*options, f"{BASH} {layer.code}"])).text


def _under_srun(job: Job) -> str:
    srun = _srun_options(job, job.launch.tasks, job.recipe.srun)
    container = job.container
    is_alone = job.launch.launcher == "srun" and job.launch.processes == 1 and not is_multi_node(job)
    if is_alone and not container and _needs_no_shell(job.command) and not stop_signal(job):
        return lines(_RANK_ZERO, _awaited(job, srun, list(map(word, job.command.words))))
    before = ""
    if container and container.runtime == "pyxis":
        task = _on_the_node(job, replace_shell=True)
        task = task.under(containers.inside(job, container, task.shell))
        srun, before = srun + containers.pyxis_options(job, container), containers.pyxis_gpus(job)
    else:
        task = _contained(job, replace_shell=True)
    name = "in_each_task" if job.launch.launcher == "srun" else "on_each_node"
    task = task.under(lines(_ranks(job), task.shell)).named(name)
    return task.under(lines(before, _awaited(job, srun, [BASH, task.code]))).text


def _awaited(job: Job, srun: list[str], program: list[str]) -> str:
    if supervision.is_left_alone(job):
        return lines(_gpu_samples(job), continued(srun, program, margin=0))
    if not supervision.has_ending(job):
        return continued(["_track job", *srun], program, margin=0)
    start = "(trap : HUP TERM USR1 USR2; _track job"
    command = continued([start, *srun], [*program[:-1], f"{program[-1]})"], margin=0)
    has_deadline, requeues = supervision.has_deadline(job), supervision.requeues(job)
    return fill("background_srun", command=command, has_deadline=has_deadline, requeues=requeues)


def _gpu_samples(job: Job) -> str:
    return "_track gpus" if job.on_slurm and job.request.gpus.count else ""


def _in_this_shell(job: Job) -> str:
    before = ""
    if job.on_slurm and not job.has_srun:
        before = {"none": "", "srun": f"{_RANK_ZERO} NODE_RANK=0"}.get(job.launch.launcher, "export NODE_RANK=0")
    elif job.on_slurm and known_cpus(job) and not job.recipe.exact:
        before = f"export SRUN_CPUS_PER_TASK={cpus_per_task(job, job.launch.tasks)} # Some versions of srun forget it."
    elif not job.on_slurm and job.launch.processes * job.request.nodes == 1 and job.launch.launcher == "node":
        before = _RANK_ZERO
    if not supervision.is_left_alone(job):
        return lines(before, _with_signals(job))
    launch = _contained(job, replace_shell=False)
    awaits_signal = job.recipe.exact and "signal" in job.recipe.sbatch  # It would not reach a subshell.
    if not (job.container or awaits_signal) and re.search(r"\bexec +[^<>\d]|\btrap\b.*\b(EXIT|0)\b", job.command.shell):
        launch = launch.under(lines("( # A subshell, so that the exit status is still recorded.", launch.shell, ")"))
    return lines(_gpu_samples(job), before, launch.text)


def _with_signals(job: Job) -> str:
    is_replaced = supervision.has_own_launcher(job) and not job.container
    launch = _contained(job, is_replaced)
    launch = launch.named("start_launcher" if job.container or is_replaced else "run_program")
    start = fill(
        "in_batch_shell",
        name=launch.shell,
        options=supervision.batch_options(job, is_replaced),
        leaves=supervision.left_for_teardown(job) is not None,
        forwarding=signal_forwarding() if supervision.has_ending(job) else "",
        has_gpus=bool(_gpu_samples(job)),
    )
    return launch.under(start).text


def _contained(job: Job, replace_shell: bool) -> _Layer:
    if job.container is None:
        return _on_the_node(job, replace_shell)
    inner = _on_the_node(job, replace_shell=True)
    inner = inner.under(containers.inside(job, job.container, inner.shell)).named("in_container")
    return inner.under(containers.in_apptainer(job, job.container, inner.code, replace_shell))


def _srun_options(job: Job, tasks: int, own: Options | None = None, takes_share: bool = True) -> list[str]:
    is_explicit = job.launch.launcher == "srun" and own is not None and not job.recipe.processes
    total = str(tasks)
    if is_explicit and job.request.total_tasks:
        total = str(job.request.total_tasks)
    elif is_multi_node(job):
        total = '"$HPCJOBS_NODES"' if tasks == 1 else f"$((HPCJOBS_NODES * {tasks}))"
    is_uneven = is_explicit and (job.request.total_tasks or "ntasks-per-gpu" in job.directives)
    options: dict[str, str | bool] = {
        "ntasks": total,
        "ntasks-per-node": not is_uneven and (is_multi_node(job) or job.request.tasks != tasks) and str(tasks),
        "cpus-per-task": cpus_per_task(job, tasks),
        "kill-on-bad-exit": "1",
    }
    has_share = takes_share and job.pack is not None and job.pack.shape.parallel > 1
    if job.pack and has_share:
        gpus = {name: literal(value) for name, value in job.pack.shape.gpu_options.items()}
        options |= {"ntasks-per-node": str(tasks), "exact": True, **gpus}
    if job.launch.launcher == "ray" and own is not None:
        # The workers get time to end by themselves. If srun ended them, their status would hide the driver's.
        options |= {"kill-on-bad-exit": "0", "wait": "30"}
    for name, value in option_values(own or {}).items():
        options[name] = word(value) if isinstance(value, str) else value
        if name == "cpus-per-gpu" and value:
            options["cpus-per-task"] = False
    return [
        "srun",
        *([SLOT_MEMORY] if has_share else []),
        *(f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value),
    ]


def _ranks(job: Job) -> str:
    if job.launch.launcher != "srun":
        return "export NODE_RANK=$SLURM_NODEID"
    local_size = [] if job.request.total_tasks else [f"LOCAL_WORLD_SIZE={job.launch.processes}"]
    ranks = ["RANK=$SLURM_PROCID", "LOCAL_RANK=$SLURM_LOCALID", "WORLD_SIZE=$SLURM_NTASKS"]
    return exported([*ranks, *local_size, "NODE_RANK=$SLURM_NODEID"], margin=2)


def _on_the_node(job: Job, replace_shell: bool) -> _Layer:
    if job.launch.launcher == "ray":
        driver = _process(job, replace_shell)
        return driver.under(lines(ray_cluster(job), driver.shell))
    if job.launch.launcher not in RANK_LAUNCHERS:
        return _process(job, replace_shell)
    before, (first, *options) = rank_launcher(job)
    launch = _ranks_under([f"exec {first}" if replace_shell else first, *options], job)
    return launch.under(lines(before, launch.shell))


def _ranks_under(launcher: list[str], job: Job) -> _Layer:
    if _needs_no_shell(job.command) and job.log_ranks == 1 and not stop_signal(job):
        return _Layer(continued(launcher, list(map(word, job.command.words))), {})
    process = _process(job, replace_shell=True)
    if not process.functions:
        process = process.named("run_program")
    launcher = [*launcher[:-1], f"{launcher[-1]} {BASH}"]
    # torchrun fills its arguments in as Python templates, in which `$$` is a dollar sign.
    is_filled_in = job.launch.launcher == "torchrun" or (job.launch.launcher == "accelerate" and job.log_ranks > 1)
    if is_filled_in and re.search(r"\$(\$|\{?local_rank)", process.text):
        return process.under(lines(f"_code={process.code}", wrapped([*launcher, '"${_code//\\$/\\$\\$}"'])))
    return process.under(wrapped([*launcher, process.code], margin=0))


def _needs_no_shell(command: Command) -> bool:
    """srun takes a lone `:` for the start of another job."""
    return (
        not command.shell
        and supervision.is_python_itself(command)
        and not any(re.search(r"\$|^~|^:$", each) for each in command.words)
    )


def _process(job: Job, replace_shell: bool) -> _Layer:
    """`exec` makes the program the task itself, which is the process that Slurm signals."""
    command = job.command
    words = list(map(word, command.words))
    is_in_function = replace_shell or not supervision.is_left_alone(job)
    if command.shell:
        is_replaced = replace_shell and command.is_simple and _FILE.match(command.shell) is not None
        program = wrapped([f"exec {command.shell}" if is_replaced else command.shell, *words])
        program = with_conda_ready(as_body(program) if is_in_function else program, job)
    else:
        is_replaced = replace_shell
        start = ["exec" if replace_shell else "command", *(["--"] if words[0].startswith("-") else [])]
        program = wrapped([*(start if replace_shell or not command.python else ()), *words])
    program = lines(supervision.signal_relay(job, is_replaced), program)
    leaves, shields_tee = supervision.left_for_teardown(job), supervision.signals_to_keep_from_tee(job)
    if is_in_function and (leaves is not None or shields_tee):
        program = fill("program", shell=program, leaves=leaves, shields_tee=shields_tee)
    options = supervision.process_options(job, replace_shell, is_replaced)
    if not options:
        return _Layer(program, {})
    if not replace_shell:
        return _Layer(lines(f"_track {options}", program), {}, is_tracked=True)
    return _Layer(f"_track {options} run_program", {"run_program": program}, is_tracked=True)
