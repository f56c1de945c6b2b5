"""A job against the cards that it may land on."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from hpcjobs.checks.suggest import Alternative, Wording, as_value, changes_of, fields_that_fit, replanned
from hpcjobs.core.findings import Changes, Finding, Place, counted, error, nearest, note, warning
from hpcjobs.core.units import slurm_memory
from hpcjobs.hardware.builds import Build, build_that_works, kernels_of, least_driver, variant_of
from hpcjobs.hardware.catalogue import bundled_models
from hpcjobs.planning import gpus as cards
from hpcjobs.planning.gpus import GpuCandidate, GpuChooser
from hpcjobs.planning.installed_torch import names_environment
from hpcjobs.planning.job import Job
from hpcjobs.planning.launchers import RANK_LAUNCHERS
from hpcjobs.runtime.precision import a_card
from hpcjobs.slurm.gpu_binding import Binding, binding_of
from hpcjobs.slurm.options import option_values

_LAST_CUDNN_FOR_KEPLER = (2, 3)
_STARTS_WORKERS = r"torchrun|torch\.distributed|accelerate +launch|deepspeed"


def _candidates(job: Job) -> tuple[GpuCandidate, ...]:
    return job.choice.chosen.ask.candidates


def _on_cards(
    job: Job, wording: Wording, is_bad: Callable[[GpuCandidate], object], finding: Callable[[GpuCandidate], Finding]
) -> Iterator[Finding]:
    """The finding as it is when every card is bad, and as a warning when the job may get a good one."""
    bad = [candidate for candidate in _candidates(job) if is_bad(candidate)]
    if not bad:
        return
    found = finding(bad[0])
    other = _other_card(job)
    if len(bad) < len(_candidates(job)):
        names = ", ".join(dict.fromkeys(candidate.gpu.title for candidate in bad))
        found = found._replace(severity="warning", message=f"the job may land on {a_card(names)}: {found.message}")
        if other:
            fix = f"name a card that works with {other.worded(wording)}; or {found.fix}"
            found = found._replace(fix=fix, changes=other.changes)
    elif other:
        found = found._replace(fix=f"{found.fix}, or {other.worded(wording)}", changes=found.changes or other.changes)
    yield found


def _other_card(job: Job) -> Alternative | None:
    """A change of `gpus` after which the job fits, on cards that suit it."""
    precision, chooser = cards.needed_precision(job.recipe, job.command), GpuChooser(job.request.gpus, job.cluster)
    partitions = job.cluster.partitions
    for name in sorted(partitions, key=lambda name: (name != job.choice.chosen.partition, not partitions[name].auto)):
        offered = {chooser.gpu_of(pool): nodes for nodes in partitions[name].node_types for pool in nodes.gpus}
        for gpu, nodes in offered.items():
            if not gpu.is_known or gpu.mig or not cards.suits(precision, job.build, GpuCandidate(gpu, nodes)):
                continue
            fields = fields_that_fit(job, name, {"gpus": replace(job.request.gpus, type=(gpu.name,))})
            other = fields and replanned(job, fields)
            if fields and other and all(cards.suits(precision, job.build, each) for each in _candidates(other)):
                return Alternative(changes_of(job, fields), name)
    return None


def precision_unsupported(job: Job, wording: Wording) -> Iterator[Finding]:
    recipe, argument = job.recipe, cards.bf16_in(job.command)
    automatic = Changes(precision="auto")

    def finding(candidate: GpuCandidate) -> Finding:
        fault = cards.precision_fault("bf16", candidate)
        assert fault is not None
        there = f"{fault.best} on {a_card(candidate.gpu.title)}"
        if argument is None:
            fix = f"use `precision: auto` ({there})"
            return error("precision-unsupported", recipe.origins.place("precision"), str(fault), fix, automatic)
        name = argument.replace("=", " ").split()[0]
        as_list = ["args"] if isinstance(recipe.args, tuple) else []
        place = recipe.origins.place(f"args.{name.lstrip('-')}", f"args.{name}", *as_list, "run")
        fix = f"replace `{argument}` to ask for {fault.best}"
        if not wording.is_script:
            fix += f", or pass on $HPCJOBS_PRECISION ({there})"
        if recipe.precision == "bf16":
            fix += " with `precision: auto`"
        return error("precision-unsupported", place, str(fault), fix)

    needed = cards.needed_precision(recipe, job.command)
    yield from _on_cards(job, wording, lambda candidate: cards.precision_fault(needed, candidate), finding)
    if recipe.workload and recipe.precision == "fp16" and not job.request.gpus.count:
        message = "precision fp16 needs a GPU, and the job asks for none"
        yield error(
            "precision-unsupported", recipe.origins.place("precision"), message, "use `precision: auto`", automatic
        )


def _build_place(job: Job) -> Place:
    return job.recipe.origins.place("torch", "conda", "venv", "uv", "pixi", "modules")


def _install(job: Job, wording: Wording) -> str:
    candidates = _candidates(job)
    if any(candidate.gpu.card.gfx for candidate in candidates):
        return "use a ROCm build of torch"
    capabilities = [candidate.gpu.card.capability for candidate in candidates if candidate.gpu.card.capability]
    drivers = [candidate.nodes.driver for candidate in candidates if candidate.nodes.driver]
    build = build_that_works(capabilities, min(drivers, key=lambda text: int(text.split(".")[0]), default=None))
    if build is None:
        return "build torch from source, as no official build from 1.6 on runs there"
    return f"install torch {build}" + (
        f" and write `torch: {build}`" if job.recipe.torch and not wording.is_script else ""
    )


def _named(build: Build) -> str:
    return f"torch {build}" if build.variant else f"torch {build} (taken as PyPI's {variant_of(build) or 'CUDA'} wheel)"


def torch_without_kernels(job: Job, wording: Wording) -> Iterator[Finding]:
    build = job.build
    if build is None or not job.request.gpus.count:
        return
    if build.variant == "cpu":
        message = f"torch {build} is a CPU-only build, and the job asks for GPUs"
        is_needed = job.recipe.workload is not None and "cpu" not in job.command.words
        report = error if is_needed or (job.launch.launcher in RANK_LAUNCHERS and not job.recipe.workload) else warning
        fix = f"{_install(job, wording)}, or {wording.either('remove `gpus`', 'ask for no GPUs')}"
        yield report("torch-no-kernels", _build_place(job), message, fix)
        return

    def finding(candidate: GpuCandidate) -> Finding:
        card, kernels = candidate.gpu.card, kernels_of(build)
        target = card.gfx or "compute capability {}.{}".format(*card.capability or ())
        message = f"{_named(build)} has no kernels for {a_card(card.name)} ({target})"
        is_sure = card.gfx is not None or kernels is None or kernels.verified
        message += "" if is_sure else ", according to an unverified list"
        return (error if is_sure else warning)("torch-no-kernels", _build_place(job), message, _install(job, wording))

    def is_kepler_with_new_cudnn(candidate: GpuCandidate) -> bool:
        is_kepler = (candidate.gpu.card.capability or (9, 0)) < (5, 0)
        return is_kepler and build.series > _LAST_CUDNN_FOR_KEPLER and not cards.lacks_kernels(build, candidate)

    yield from _on_cards(job, wording, lambda candidate: cards.lacks_kernels(build, candidate), finding)
    if any(map(is_kepler_with_new_cudnn, _candidates(job))):
        message = f"torch {build} has kernels for a K80, but its cuDNN does not, so convolutions may fail"
        yield warning("torch-no-kernels", _build_place(job), message, _install(job, wording))


def unknown_build(job: Job) -> Iterator[Finding]:
    recipe = job.recipe
    key = names_environment(recipe) or ("container" if job.container else None)
    key = key or ("modules" if re.search("(?i)torch", " ".join(recipe.modules)) else None)
    if key and job.build is None and job.request.gpus.count and not recipe.exact:
        message = f"no torch build could be read from `{key}`, so it was not checked against the GPUs and their driver"
        fix = "if the job uses torch, name its build, such as `torch: 2.4.1+cu121`"
        if key in ("uv", "pixi"):
            fix = f"`submit` reads it once it has synced the environment; or {fix}"
        yield note("unknown-torch-build", recipe.origins.place(key), message, fix)


def driver_too_old(job: Job, wording: Wording) -> Iterator[Finding]:
    build = job.build
    if build is not None:

        def finding(candidate: GpuCandidate) -> Finding:
            message = f"{_named(build)} needs driver {least_driver(build)}, and the nodes have {candidate.nodes.driver}"
            return error("driver-too-old", _build_place(job), message, _install(job, wording))

        # Where the kernels are missing too, that finding names the build to use.
        yield from _on_cards(
            job,
            wording,
            lambda candidate: cards.lacks_driver(build, candidate) and not cards.lacks_kernels(build, candidate),
            finding,
        )


def other_gpus_than_asked(job: Job, wording: Wording) -> Iterator[Finding]:
    wanted, place = job.request.gpus, job.recipe.origins.place("gpus")
    if unwanted := [candidate.gpu.title for candidate in _candidates(job) if not candidate.is_wanted]:
        message = f"Slurm cannot be told which card to give here, so the job may get {a_card(unwanted[0])}"
        fix = "choose the nodes with " + wording.either("`sbatch: {nodelist: ...}`", "`#SBATCH --nodelist=...`")
        yield warning("gpu-not-guaranteed", place, message, fix)
    if 0 < (most := max((candidate.nodes.gpu_count for candidate in _candidates(job)), default=0)) < wanted.count:
        message = f"the nodes are known to have {most} GPUs or more, but not to have {wanted.count}"
        yield warning("gpu-not-guaranteed", place, message, "ask Slurm with `hpcjobs check --live`")
    if len(wanted.type) > 1 and not job.choice.tried:
        message = f"without a profile only the first GPU type, {wanted.type[0]}, is asked for"
        yield warning("gpu-not-guaranteed", place, message, "name a cluster profile, or one type")


def uncertain_gpu_memory(job: Job, wording: Wording) -> Iterator[Finding]:
    least, place = job.request.gpus.min_memory, job.recipe.origins.place("gpus")
    small = [each.gpu for each in _candidates(job) if each.is_wanted and min(each.gpu.sizes, default=0) < (least or 0)]
    if not least or not (small or not (_candidates(job) or job.choice.tried)):
        return
    card = a_card(small[0].title) if small else "the GPU"
    if small and small[0].sizes_verified and 0 < (largest := max(small[0].sizes, default=0)) < least:
        message = f"{card} has at most {slurm_memory(largest)}, and the job needs {slurm_memory(least)}"
        yield error("gpu-unavailable", place, message, "name a larger card, or lower `min_memory`")
    else:
        message = f"it is not known whether {card} has {slurm_memory(least)} here, so the job may get less"
        fix = "give the size in the cluster profile: `gpus: {type: a100, count: 4, memory: 80G}`"
        yield warning("gpu-not-guaranteed", place, message, fix)


def unknown_gpu(job: Job, wording: Wording) -> Iterator[Finding]:
    unknown = [candidate.gpu for candidate in _candidates(job) if not candidate.gpu.is_known]
    if unknown:
        similar = None if job.choice.tried else nearest(unknown[0].name, (gpu.name for gpu in bundled_models()), 0.7)
        fix = "describe the card under `gpus` in the profile"
        if similar:
            fix = f"did you mean `{similar}`? Otherwise {fix}"
        message = f"`{unknown[0].name}` is not in the GPU catalogue, so precision and torch build were not checked"
        yield note("unknown-gpu", job.recipe.origins.place("gpus"), message, fix)


def _binding(job: Job) -> Binding | None:
    is_one_task = job.launch.tasks == 1
    return binding_of(job.directives, option_values(job.recipe.srun), is_one_task) if job.on_slurm else None


def hidden_gpus(job: Job) -> Iterator[Finding]:
    """A script, and so an `exact` recipe, has a rule of its own."""
    launch, gpus, origins = job.launch, job.request.gpus.count, job.recipe.origins
    if launch.launcher == "none" or job.recipe.exact or not (binding := _binding(job)):
        return
    key = f"{'srun' if binding.is_sruns else 'sbatch'}.{binding.option}"
    written = origins.spelling("gpus.count")  # `sbatch` has replaced it.
    meant = max(gpus, int(written) if written.isdecimal() else 0)
    if binding.gpus >= meant:
        return
    fix = f"remove `{key}`, and ask for `gpus: {meant}`"
    changes = Changes({key: None})
    if written != str(meant):
        changes["gpus"] = as_value("gpus", replace(job.request.gpus, count=meant))
    if launch.tasks == 1:
        message = f"a node runs one task, and `{key}` gives it {counted(binding.gpus, 'GPU')} of the {meant}"
        is_short = launch.launcher in RANK_LAUNCHERS and launch.processes > binding.gpus
        if is_short:
            message += f", for {launch.launcher}'s {launch.processes} workers"
        yield (error if is_short else warning)("hidden-gpus", origins.place(key), message, fix, changes)
    elif job.recipe.env.get("NCCL_P2P_DISABLE", "0") == "0":
        message = f"`{key}` hides each rank's GPU from the others, so NCCL's peer access fails or takes a slow path"
        fix += "; for tasks that do not communicate write `ignore: [hidden-gpus]`"
        yield warning("hidden-gpus", origins.place(key), message, fix, changes)


def several_slices(job: Job, wording: Wording) -> Iterator[Finding]:
    count, launcher, workload = job.request.gpus.count, job.launch.launcher, job.recipe.workload
    is_apart = launcher == "srun" and not workload and _binding(job)  # Each task has a slice to itself.
    starts_workers = re.search(_STARTS_WORKERS, " ".join((job.command.shell, *job.command.words)))
    if count < 2 or is_apart or (launcher == "none" and not starts_workers):
        return

    def finding(candidate: GpuCandidate) -> Finding:
        message = (
            f"{count} MIG slices cannot work together: NCCL does not support them, and before driver 570 a process "
            "sees only the first"
        )
        report = error if workload in ("cifar", "netbench") and job.launch.processes > 1 else warning
        return report("mig-slices", job.recipe.origins.place("gpus"), message, "ask for one slice")

    yield from _on_cards(job, wording, lambda candidate: candidate.gpu.mig, finding)


RECIPE_RULES = (hidden_gpus, unknown_build)
RULES = (
    several_slices,
    precision_unsupported,
    torch_without_kernels,
    driver_too_old,
    other_gpus_than_asked,
    uncertain_gpu_memory,
    unknown_gpu,
)
