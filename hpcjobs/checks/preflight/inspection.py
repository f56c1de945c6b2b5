"""All that is looked at for one job, once its environment has been entered."""

import posixpath
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hpcjobs.checks import gpu
from hpcjobs.checks.preflight import commands, python
from hpcjobs.checks.preflight.arguments import place_of, workload_arguments
from hpcjobs.checks.preflight.course import CHOOSES_SOFTWARE, Call, Course, Doubt, Unset
from hpcjobs.checks.preflight.entering import Entry, failure, skipped, unset_at_entry
from hpcjobs.checks.preflight.inside.parsers import ANY_WORDS, ONE_WORD
from hpcjobs.checks.preflight.programs import Program
from hpcjobs.checks.preflight.session import Session
from hpcjobs.checks.preflight.words import Variables, is_set_on_nodes, is_unknown, may_be_set_on_nodes
from hpcjobs.checks.suggest import Wording
from hpcjobs.core.findings import Finding, error, nearest
from hpcjobs.core.variables import variables
from hpcjobs.hardware.builds import Build
from hpcjobs.planning.command import PYTHON
from hpcjobs.planning.installed_torch import build_from, names_environment
from hpcjobs.planning.job import Job
from hpcjobs.planning.projects import locked_project
from hpcjobs.render.script import render_script
from hpcjobs.shell.commands import ARCHIVERS, BUILTINS, FILE_TOOLS

Point = Mapping[str, str]

STAND_IN = "\x1d{}\x1d"  # For a variable of the sweep's points, in a shell that they share.

_LAUNCHER_MODULES = {
    "torchrun": "torch",
    "accelerate": "accelerate.commands.launch",
    "deepspeed": "deepspeed.launcher.launch",
    "ray": "ray",
}
_TAKE_ANY_PATH = FILE_TOOLS | ARCHIVERS | BUILTINS | {"echo", "printf", "tee"}
_WORKLOAD_MODULES = {"cifar": "torch", "netbench": "torch", "hdf5": "h5py"}


class Occasion(NamedTuple):
    seconds: float
    is_local: bool = False  # The job will run on this machine.
    is_synced: bool = False
    reads_any_torch: bool = False  # Also where the recipe names no environment, or an earlier step may change it.


class Inspection:
    def __init__(self, job: Job, entry: Entry, session: Session, occasion: Occasion, deadline: float):
        self.job, self.entry, self.session, self.deadline = job, entry, session, deadline
        is_local, is_synced, self.reads_any_torch = occasion.is_local, occasion.is_synced, occasion.reads_any_torch
        self.names_software = bool(job.container or job.recipe.modules or names_environment(job.recipe))
        self.is_entered = session.stage == "entered" and not entry.obstacle
        self.where = commands.Whereabouts(is_local, not job.container or (self.is_entered and not entry.left_out_binds))
        self.locked = locked_project(job.recipe)
        self.awaits_sync = bool(self.locked and self.locked.sync and not is_synced)
        self.waits = job.has_earlier_steps or "dependency" in job.directives
        self.exports_all = str(job.directives.get("export", "ALL")).upper().startswith("ALL")
        self.build: Build | None = None  # Where it was read here.
        self.values = self._values()

    def _values(self) -> dict[str, str]:
        """No message may show a value of `env_file`."""
        values = dict(each.split("=", 1) for each in self.session.ask("_variables_here").split("\0") if "=" in each)
        hidden = set(values.get("HPCJOBS_ENV_FILE_NAMES", "").split(","))
        for name, text in self.job.recipe.env.items():
            hidden = hidden | {name} if variables(text) & hidden else hidden - {name}
        own = {"HPCJOBS_SOURCE_DIR", "SLURM_SUBMIT_DIR", *self.job.recipe.env}
        known = {name: value for name, value in values.items() if name in own or not is_set_on_nodes(name)}
        return known | dict.fromkeys(hidden, ONE_WORD)

    def findings(self, points: Sequence[Point]) -> Iterator[Finding]:
        yield from self._entering()
        met = dict.fromkeys(each for point in points for each in self._course(point))
        yield from (each for unset in met if isinstance(unset, Unset) for each in self._unset(unset))
        alike: dict[Call, list[Call]] = {}
        for call in (each for each in met if isinstance(each, Call) and commands.is_there(self.session, each, ".")):
            settings = tuple(
                each if CHOOSES_SOFTWARE.fullmatch(each.partition("=")[0]) else "" for each in call.settings
            )
            bare = call._replace(program=call.program._replace(arguments=()), settings=settings, earlier="")
            alike.setdefault(bare, []).append(call)
        for calls in alike.values():
            yield from self._look_at(calls)
        if start := next((calls[0] for calls in alike.values() if calls[0].key == "run"), None):
            yield from self._default_python(start)

    def _entering(self) -> Iterator[Finding]:
        job, recipe = self.job, self.job.recipe
        if name := unset_at_entry(self.entry, self.session):
            users = (key for key in recipe.origins.nodes if name in variables(recipe.origins.spelling(key)))
            if not (
                self.entry.left_out
                or (self.session.stage in ("container", "activation") and job.container and recipe.setup)
            ):
                yield from self._unset(Unset(name, recipe.origins.place(*users), True, False))
        elif self.session.stage != "entered" and self.awaits_sync and self.session.stage == "activation":
            yield skipped(job, "`submit` has yet to sync the environment")
        elif self.session.stage != "entered":
            is_prepared = self.entry.left_out or (self.waits and self.session.stage != "modules")
            yield from failure(job, self.session, Doubt.SOME if is_prepared else Doubt.NONE, self.where.is_local)
        elif self.entry.obstacle:
            yield skipped(job, self.entry.obstacle, "`hpcjobs try` runs the job itself for a few minutes")

    def _course(self, point: Point) -> list[Call | Unset]:
        job, recipe = self.job, self.job.recipe
        values = self.values | dict(point)
        for name in (name for name in recipe.env if "\x1d" in values.get(name, "")):
            values[name] = re.sub(STAND_IN.format(r"(\w+)"), lambda found: point.get(found[1], ANY_WORDS), values[name])
        if self.session.stage in ("modules", "variables") and recipe.workdir:
            values["PWD"] = ANY_WORDS
        known = Variables(values, self.is_entered, bool(job.request.array))
        course = Course(recipe, known, self._doubt_about_software(values), Doubt.SOME if self.waits else Doubt.NONE)
        template = re.sub(r"\{\{.*?\}\}|\{%.*?%\}", "", job.template.source) if job.template else ""
        for key, shell in (("cluster", self.entry.left_out), ("template", template)):
            course.follow_hook(key, shell, is_judged=False)
        # For a container these two run outside it, and so out of sight.
        course.follow_hook("setup", recipe.setup, is_judged=not job.container)
        if job.launch.launcher != "none" or job.container:
            course.enter_new_shell()
        course.follow_in_own_shell("node_setup", recipe.node_setup, is_judged=not job.container)
        if job.container:
            course.enter_container()
            course.follow_hook("container.setup", job.container.setup, is_judged=True)
        if "chdir" in recipe.srun:
            course.folder = ANY_WORDS
        course.follow("run", job.command.shell, job.command.words)
        return course.met

    def _doubt_about_software(self, values: dict[str, str]) -> Doubt:
        search = ":".join(values.get(name, "") for name in ("PATH", "PYTHONPATH"))
        if not self.is_entered or is_unknown(search) or any(bind in search for bind in self.entry.left_out_binds):
            return Doubt.MUCH
        return Doubt.SOME if self.waits or self.awaits_sync or not self.exports_all else Doubt.NONE

    def _unset(self, unset: Unset) -> Iterator[Finding]:
        name = unset.name
        without_later_hooks = replace(self.job.recipe, node_setup="", node_teardown="", teardown="")
        script = render_script(self.job._replace(recipe=without_later_hooks))
        if re.search(rf"\b{name}=", script) and not (unset.is_unexported or name in self.job.recipe.env):
            return  # The launcher's part of the script sets it.
        message = f"${name} is not set, " + ("which stops the job" if unset.stops else "so it stands for nothing")
        fix = f"set it under `env`, or write `${{{name}:-default}}`"
        if unset.is_unexported:
            fix = f"write `export {name}=...` in `setup`, since the program runs in another shell"
        elif name.startswith("SLURM_ARRAY_"):
            fix = "ask for a job array, as with `sbatch: {array: 0-9}`"
        elif name in self.job.recipe.env:
            fix = "move it up in `env`, which is set in order"
        elif similar := nearest(name, (*self.values, "HPCJOBS_RUN_DIR"), 0.85):
            fix = f"did you mean `${similar}`? Otherwise {fix}"
        is_unsure = not unset.stops or not self.exports_all or (may_be_set_on_nodes(name) and not self.where.is_local)
        yield from (Doubt.SOME if is_unsure else Doubt.NONE).on(error("unset-in-job", unset.place, message, fix))

    def _look_at(self, calls: list[Call]) -> Iterator[Finding]:
        call, program = calls[0], calls[0].program
        faults = [
            *commands.missing_commands(self.session, call, self.where),
            *commands.script_faults(self.session, call, self.where),
            *(fault for each in calls for fault in commands.missing_paths(self.session, each, self.where)),
        ]
        yield from faults
        if call.key == "run":
            yield from self._inputs(calls)
        if call.key == "run" and self.job.recipe.workload:
            yield from (fault for each in calls for fault in workload_arguments(self.job, each))
        if program.manager and not self._is_the_jobs_own(call):
            calls = [each._replace(software=Doubt.MUCH) for each in calls]
        is_python = program.python or program.module or (program.script and not program.is_shell)
        if is_python and not any(fault.rule == "missing-script" for fault in faults):
            yield from self._python(calls)
        elif not is_python and call.key == "run" and (script := commands.python_script(self.session, calls[0])):
            yield from self._python([each._replace(program=each.program._replace(script=script)) for each in calls])

    def _is_the_jobs_own(self, call: Call) -> bool:
        """Whether `uv run` or the like takes the environment that was entered. A script may declare its own."""
        if not (self.locked and call.program.manager == self.locked.tool):
            return False
        return not commands.ask_at(self.session, call, "grep", "-s", "^# /// script", "--", call.program.script)

    def _inputs(self, calls: list[Call]) -> Iterator[Finding]:
        call, options = calls[0], self.job.launch.options
        words = [f"{name}={self.values.get(name)}" for name in self.job.recipe.env if name.isupper()]
        configs = map(Variables(self.values, False, True).of_text, options.get("config_file", ()))
        words += [f"config_file={posixpath.join(self.values.get('PWD', ''), each)}" for each in configs]
        if call.program.commands[-1] in _TAKE_ANY_PATH:
            return
        lists = [
            each.program.arguments for each in calls if not re.search("download", " ".join(each.program.arguments))
        ]
        paths = list(dict.fromkeys(path for each in (words, *lists) for path in commands.named_paths(each)))
        for name, finding in commands.missing_inputs(self.session, call, self.where, paths):
            yield finding._replace(place=place_of(self.job, call, name))

    def _python(self, calls: list[Call]) -> Iterator[Finding]:
        call, job = calls[0], self.job
        if call.program.script and not commands.is_there(self.session, call, call.program.script):
            calls = [each._replace(program=each.program._replace(script="")) for each in calls]
        interpreter = commands.python_of(self.session, call) if call.software < Doubt.MUCH else ()
        reads_torch = call.key == "run" and self._wants_torch(call)
        needs = self._needs(call)
        answer = python.ask_python(self.session, interpreter, calls, needs, reads_torch) if interpreter else None
        if isinstance(answer, str):
            yield self._unanswered(call, interpreter[0], answer)
        if not isinstance(answer, dict):
            answer = python.ask_own_python(calls, self.deadline - time.monotonic()) if calls[0].program.script else None
        if answer:
            yield from python.findings_in(answer, job, calls)
            yield from [skipped(job, "the program has more code than is read")] if answer["is_cut_short"] else ()
            yield from self._torch(answer)

    def _unanswered(self, call: Call, interpreter: str, said: str) -> Finding:
        if "error while loading shared libraries" not in said:
            return skipped(self.job, f"{interpreter} could not read the program here ({said})")
        fix = "add the module that this Python was made with to `modules`"
        return next(
            Doubt.SOME.on(error("missing-environment", call.place, f"{interpreter} does not start: {said}", fix))
        )

    def _needs(self, call: Call) -> list[str]:
        """What hpcjobs itself starts with the command's Python."""
        job = self.job
        for_workload = _WORKLOAD_MODULES.get(job.recipe.workload or "")
        needs = [
            for_workload if "--download-only" not in call.program.arguments else None,
            _LAUNCHER_MODULES.get(job.launch.launcher) if job.command.python else None,
        ]
        return list(dict.fromkeys(filter(None, needs))) if call.key == "run" else []

    def _wants_torch(self, call: Call) -> bool:
        is_certain = self.names_software and not call.software
        is_needed = self.job.request.gpus.count > 0 and not (self.job.build or self.build)
        return is_needed and (is_certain or self.reads_any_torch)

    def _default_python(self, call: Call) -> Iterator[Finding]:
        """Where the command names no Python, this one runs the launcher, and most likely has the job's torch."""
        launcher = None if self.job.command.python else _LAUNCHER_MODULES.get(self.job.launch.launcher)
        reads_torch = self.job.container is not None and self._wants_torch(call)
        if (launcher or reads_torch) and call.software < Doubt.MUCH:
            calls = [call._replace(program=Program())]
            answer = python.ask_python(self.session, [PYTHON], calls, [launcher] if launcher else [], reads_torch)
            if isinstance(answer, dict):
                yield from python.findings_in(answer, self.job, calls)
                yield from self._torch(answer)

    def _torch(self, answer: python.Answer) -> Iterator[Finding]:
        is_used = answer["torch"] and (self.names_software or answer["imports_torch"])
        if is_used and (build := build_from(**answer["torch"])):
            self.build = build
            for rule in (gpu.torch_without_kernels, gpu.driver_too_old):
                yield from rule(self.job._replace(build=build), Wording())
