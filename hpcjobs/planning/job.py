"""One recipe on one cluster -> Job."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from hpcjobs.core.findings import refusal
from hpcjobs.hardware.builds import Build
from hpcjobs.planning.command import Command, Launch, build_command, choose_launch
from hpcjobs.planning.gpus import best_precision, needed_precision, suits
from hpcjobs.planning.header import build_directives
from hpcjobs.planning.inputs import UserTemplate
from hpcjobs.planning.partition import Choice, choose_partition
from hpcjobs.planning.request import Request, build_request, fold_options, spelled_tasks
from hpcjobs.slurm.options import Directives
from hpcjobs.spec.cluster import Cluster
from hpcjobs.spec.frameworks import framework_named
from hpcjobs.spec.recipe import ENVIRONMENT_KEYS, Container, Recipe, Snapshot

if TYPE_CHECKING:
    from hpcjobs.planning.packs import Packing


class Job(NamedTuple):
    """Everything that decides what one job asks for and runs."""

    recipe: Recipe
    cluster: Cluster
    build: Build | None
    on_slurm: bool  # False for `--format torchrun`.
    command: Command
    launch: Launch
    request: Request
    choice: Choice
    directives: Directives
    container: Container | None
    precision: str
    snapshot: Snapshot | None
    template: UserTemplate | None = None
    step: str = ""
    is_point: bool = False
    has_earlier_steps: bool = False
    before_launch: str = ""  # Shell that a trial puts between the hooks and the launch.
    pack: "Packing | None" = None  # With one, `request` and `directives` are a point's, and `choice` is the pack's.

    @property
    def header(self) -> Directives:
        """What Slurm is asked for."""
        return self.pack.shape.directives(self.pack.shape.points) if self.pack else self.directives

    @property
    def has_srun(self) -> bool:
        """Whether it starts steps of its own. A point in a slot is part of a step already."""
        return self.on_slurm and not (self.pack and self.pack.in_slots)

    @property
    def log_ranks(self) -> int:
        """How many ranks have a log of their own. Under `launcher: node` a node counts as one."""
        if self.launch.launcher in ("none", "ray"):
            return 1
        return self.request.nodes * (1 if self.launch.launcher == "node" else self.launch.processes)

    @property
    def is_adapted(self) -> bool:
        """Whether the framework's trainer is made to stop and resume."""
        return bool(self.recipe.requeue or self.recipe.retry) and framework_named(self.recipe.framework).has_adapter


def plan_job(recipe: Recipe, cluster: Cluster, build: Build | None, on_slurm: bool = True) -> Job:
    recipe, typed = fold_options(recipe)
    _refuse_two_environments(recipe)
    command = build_command(recipe)
    launch = choose_launch(recipe, command, build, spelled_tasks(recipe, typed), on_slurm)
    request = build_request(recipe, typed, launch)
    card_suits = partial(suits, needed_precision(recipe, command), build)
    choose = partial(
        choose_partition, cluster=cluster if on_slurm else replace(cluster, partitions={}), suits=card_suits
    )
    is_packed = recipe.pack is not None and bool(request.array)
    if is_packed:
        from hpcjobs.planning.packs import place_pack, plan_pack
    choice = place_pack(recipe, request, cluster, choose) if is_packed else choose(request)
    placement = choice.chosen
    job = Job(
        recipe=recipe,
        cluster=cluster,
        build=build,
        on_slurm=on_slurm,
        command=command,
        launch=launch,
        request=request,
        choice=choice,
        directives=build_directives(recipe, request, placement, cluster),
        container=_container(recipe, cluster, launch, on_slurm),
        precision=best_precision(recipe.precision, placement.ask.candidates),
        snapshot=_snapshot(recipe) if on_slurm else None,
    )
    return job._replace(pack=plan_pack(job)) if is_packed else job


def _refuse_two_environments(recipe: Recipe) -> None:
    named = [key for key in ENVIRONMENT_KEYS if getattr(recipe, key)]
    if named[1:]:
        message = f"both `{named[1]}` and `{named[0]}` (at {recipe.origins.place(named[0])}) are given"
        fix = f"keep one; `{named[0]}: null` drops an inherited one"
        raise refusal("conflict", recipe.origins.place(named[1]), message, fix)


def _snapshot(recipe: Recipe) -> Snapshot | None:
    # A workload's code is in the run's zip already.
    wanted = recipe.requeue is not None and recipe.workload is None if recipe.snapshot is None else recipe.snapshot
    return wanted if isinstance(wanted, Snapshot) else Snapshot() if wanted else None


def _container(recipe: Recipe, cluster: Cluster, launch: Launch, on_slurm: bool) -> Container | None:
    own, site = recipe.container, cluster.container
    if own is None:
        return None
    place = recipe.origins.place("container.runtime", "container")
    if not (own.image or site.image):
        raise refusal("bad-value", place, "`container` has no `image`", "add `image: path/to/image.sif`")
    image = own.image or site.image
    runtime = own.runtime or site.runtime or ("pyxis" if image.endswith(".sqsh") else "apptainer")
    if runtime == "pyxis" and (launch.launcher == "none" or not on_slurm):
        message = "Pyxis is part of srun, and this job does not run its command through srun"
        raise refusal("launcher-mismatch", place, message, "use `runtime: apptainer`, or another launcher under Slurm")
    site_args = site.args if runtime == (site.runtime or runtime) else ()
    setup = "\n".join(filter(None, (site.setup, own.setup)))
    return Container(image, runtime, (*site.binds, *own.binds), (*site_args, *own.args), setup)
