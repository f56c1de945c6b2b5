"""What a trial runs: one job of each step, on at most two nodes, for a few minutes."""

import contextlib
import re
from dataclasses import replace
from typing import NamedTuple

from hpcjobs.core.units import UNLIMITED, divide_up
from hpcjobs.planning.header import warning_seconds
from hpcjobs.planning.job import Job
from hpcjobs.planning.plan import Plan
from hpcjobs.planning.request import MEMORY_OPTIONS
from hpcjobs.slurm.values import BadHostList, expand_hosts
from hpcjobs.spec.recipe import Recipe
from hpcjobs.spec.slurm_options import Options
from hpcjobs.spec.steps import Step

MOST_NODES = 2

_MOST_STEPS = 4
_ENDING_SECONDS = 90  # To see a crash to its end, stop the program and list its files.
_DEADLINE = "now+2days"  # Slurm removes a trial that has not run by then, and with it the job that waits for it.
_LEFT_OUT = "begin deadline dependency error hold mail-type mail-user nodes signal time-min".split()
_COUNTED_PER_JOB = ("nodes", "ntasks", "gpus")


class Times(NamedTuple):
    """In seconds. templates/hpcjobs.trial.sh explains each."""

    seconds: int

    @property
    def patience(self) -> int:
        return max(self.seconds, 30)

    @property
    def start_up(self) -> int:
        return max(2 * self.seconds, 120)

    @property
    def longest(self) -> int:
        return max(2 * self.seconds, 90)

    def warning(self, recipe: Recipe) -> int:
        return min(warning_seconds(recipe), max(self.seconds, 60)) if recipe.requeue else 0

    def limit(self, recipe: Recipe, most: int | None) -> int:
        """Less than it could use where the job's own limit or `most` is lower, as long as the watching fits."""
        ending = self.warning(recipe) + _ENDING_SECONDS
        wanted = min(self.start_up + self.longest + ending, recipe.time or UNLIMITED, most or UNLIMITED)
        return divide_up(max(wanted, self.patience + 30 + ending), 60) * 60

    def latest(self, recipe: Recipe) -> int:
        """For the trial's own recipe."""
        return (recipe.time or 0) - self.warning(recipe) - _ENDING_SECONDS


class Choice(NamedTuple):
    """The job that stands for a step."""

    step: Step  # With that job's point alone.
    job: Job
    size: int  # Of the whole step.


def jobs_to_try(plan: Plan) -> list[Choice]:
    """A step that needs the results of a whole sweep or array cannot be tried, and nor can those after it."""
    choices: list[Choice] = []
    for step in plan.steps:
        whole = {choice.step.name for choice in choices if choice.size == 1}
        if len(choices) == _MOST_STEPS or not whole.issuperset(step.after):
            continue
        jobs = [job for job in plan.jobs if job.step == step.name]
        # A point on one node would hide what goes wrong on two.
        point = step.points and max(step.points, key=lambda each: min(jobs[each.variant].request.nodes, MOST_NODES))
        size = sum(script.size for script in plan.scripts if script.step == step.name)
        alone = step._replace(points=[point._replace(variant=0)]) if point else step
        choices.append(Choice(alone, jobs[point.variant if point else 0], size))
    return choices


def shrunk(real: Job, times: Times) -> Recipe:
    """Its time limit is set with its place."""
    recipe, nodes = real.recipe, min(real.request.nodes, MOST_NODES)
    sbatch = {name: value for name, value in _scaled(recipe.sbatch, real).items() if name not in _LEFT_OUT}
    if real.request.array:
        sbatch["array"] = (str(real.request.array[0][0]),)
    if "deadline" not in real.cluster.forbid:
        sbatch["deadline"] = (_DEADLINE,)
    with contextlib.suppress(BadHostList):
        if len(hosts := expand_hosts(",".join(sbatch.get("nodelist", ())))) > MOST_NODES:
            sbatch["nodelist"] = tuple(hosts[:nodes])
    is_spelled = not sbatch.keys().isdisjoint(MEMORY_OPTIONS)
    return replace(
        recipe,
        name=trial_name(recipe),
        nodes=nodes,
        memory=recipe.memory if is_spelled else real.choice.chosen.share.memory,  # Whatever the share is elsewhere.
        output=None,
        mail=None,
        pack=None,
        sbatch=sbatch,
        srun=_scaled(recipe.srun, real),
        retry=None,
        requeue=recipe.requeue and replace(recipe.requeue, max=1, warning=times.warning(recipe)),
    )


def trial_name(recipe: Recipe) -> str:
    return f"{recipe.name}-try"


def _scaled(options: Options, real: Job) -> Options:
    """What is counted for the whole job keeps its amount on each node."""
    nodes = real.request.nodes

    def share(count: re.Match[str]) -> str:
        return str(divide_up(int(count[0]) * min(nodes, MOST_NODES), nodes))

    return {
        name: tuple(re.sub(r"(?<![^:,])\d+(?![^,])", share, value) for value in values)
        if name in _COUNTED_PER_JOB
        else values
        for name, values in options.items()
    }
