"""The keys of a recipe. docs/recipes.md describes each."""

import re
from dataclasses import field

from hpcjobs.core.findings import Place
from hpcjobs.core.variables import NAME
from hpcjobs.hardware.builds import Build, parse_build
from hpcjobs.runtime.precision import PRECISIONS
from hpcjobs.spec import projects, recovery, slurm_options
from hpcjobs.spec import readers as read
from hpcjobs.spec.frameworks import FRAMEWORKS
from hpcjobs.spec.readers import BadValue, Reading, frozen, key, optional
from hpcjobs.spec.slurm_options import Options
from hpcjobs.spec.tree import Items, Mapping, Node, Origins, Scalar

WORKLOADS = ("cifar", "probe", "netbench", "hdf5")
ENVIRONMENT_KEYS = ("conda", "venv", "uv", "pixi")  # A job has one of them at most.
MODULE_COMMANDS = ("purge", "reset", "restore", "swap", "switch", "unload", "unuse", "use")

# Named arguments, or words as they are. A named one holds one value or a list of them.
Args = dict[str, str | tuple[str, ...]] | tuple[str, ...]


@read.takes(read.lines)
def _binds(node: Node, reading: Reading) -> tuple[str, ...]:
    return tuple(bind for each in read.lines(node, reading) for bind in re.split(", +", each))


torch_build = read.parsed(parse_build, "a torch build", "`2.0.1+cu117`, `2.4.1+rocm6.1`, `2.4.1+cpu` or `2.4.1`")
gpu_type = read.matching(r"[A-Za-z0-9][\w.+() -]*", "a GPU type", "`a100` or `rtx_2080_ti`")


@read.takes(read.listing(gpu_type))
def _gpu_types(node: Node, reading: Reading) -> tuple[str, ...]:
    if isinstance(node, Scalar) and "," in node.text:
        node = Items(node.place, tuple(Scalar(node.place, each) for each in node.text.split(",")))
    return read.listing(gpu_type)(node, reading)


@frozen
class Gpus:
    count: int = key(read.whole_number(0), 1)
    type: tuple[str, ...] = key(_gpu_types, ())
    min_memory: int | None = optional(read.memory)


def gpus_longhand(node: Scalar) -> Mapping:
    """`4`, `a100` or `a100:4` as a map. Slurm's `gpu:` may stand before them."""
    parts = [part.strip() for part in node.text.split(":")]
    if parts[0].lower() == "gpu":
        parts = parts[1:]
    if parts in (["none"], ["false"]):
        parts = ["0"]
    keys = ("count",) if len(parts) == 1 and re.fullmatch(r"[-+]?[\d.,]*", parts[0]) else ("type", "count")
    is_a_count_in_words = re.match(r"\d{1,2} ?[x*] ?[a-z]|\d{1,2} |.* x ?\d+$|(true|yes|all|any)$", node.text.lower())
    if len(parts) > len(keys) or is_a_count_in_words or (len(parts) == 2 and re.fullmatch(r"\d\d?", parts[0])):
        raise BadValue(f"`{node.text}` is not a GPU request", "write it like `4`, `a100` or `a100:4`")
    return Mapping(node.place, {name: Scalar(node.place, part) for name, part in zip(keys, parts, strict=False)})


@read.takes({"type": ["string", "integer"]}, Gpus)
def _gpus(node: Node, reading: Reading) -> Gpus:
    if isinstance(node, Items):
        raise BadValue("a list is not a GPU request", "for a choice of cards write `{count: 1, type: [a100, h100]}`")
    return read.record(Gpus)(gpus_longhand(node) if isinstance(node, Scalar) else node, reading)


@read.takes(read.lines)
def hook(node: Node, reading: Reading) -> str:
    """Shell, as one text or as a list of lines."""
    shell = "\n".join(read.listing(read.text)(node, reading)).strip("\n")
    if "\r" in shell:
        raise BadValue("shell cannot hold a carriage return", "remove it, or write it as $'\\r'")
    if shell.endswith(" \\"):  # It would continue the command with whatever follows it in the script.
        shell = shell[:-2]
    return shell if shell.strip() else ""


@frozen
class Container:
    image: str = key(read.line, "")
    runtime: str | None = optional(read.choice("apptainer", "singularity", "pyxis"))
    binds: tuple[str, ...] = key(_binds, ())
    args: tuple[str, ...] = key(read.lines, ())
    setup: str = key(hook, "")


@read.takes(read.lines)
def _run(node: Node, reading: Reading) -> str | tuple[str, ...]:
    if isinstance(node, Mapping):
        raise BadValue("YAML reads this command as a map", "put it in single quotes, or write it as a `|` block")
    command = read.listing(read.text)(node, reading) if isinstance(node, Items) else hook(node, reading)
    if not command or not command[0]:
        raise BadValue("the command is empty", "give a command, such as `python train.py`")
    return command


@read.takes(read.lines)
def _arg(node: Node, reading: Reading) -> str | tuple[str, ...]:
    return read.listing(read.text)(node, reading) if isinstance(node, Items) else read.text(node, reading)


@read.takes({"type": ["object", "array"]})
def _args(node: Node, reading: Reading) -> Args:
    if isinstance(node, Items):
        return read.listing(read.text)(node, reading)
    if isinstance(node, Scalar):
        raise BadValue("expected a map or a list, found text", "write `args: {lr: 0.1}`, or add the words to `run`")
    return read.mapping(_arg, (r"[^\s=]+", "a name without spaces or `=`"))(node, reading)


@read.takes({"type": ["object", "array", "string"]})
def _launcher_args(node: Node, reading: Reading) -> Options:
    """A map like `args`, or the options as they stand on a command line."""
    import shlex

    if isinstance(node, Mapping):
        return read.mapping(read.lines, (r"-{0,2}\w[\w-]*", "an option's name, such as `config_file`"))(node, reading)
    texts, options, name = read.lines(node, reading), Options(), None
    try:
        several = r"" if isinstance(node, Scalar) else r"-[\w-]+ "  # How a text of several words starts.
        words = [word for text in texts for word in (shlex.split(text) if re.match(several, text) else [text])]
    except ValueError:
        raise BadValue("a quote is never closed", "close it") from None
    for word in words:
        if found := re.match(r"(--?[A-Za-z][\w-]*)(?:=(.*)|$)", word):
            name = found[1]
            options[name] = () if found[2] is None else (found[2],)
        elif name is None or options[name]:
            raise BadValue(f"`{word}` belongs to no option", "write `{config_file: a.yaml}`; the program goes in `run`")
        else:
            options[name] = (word,)
    return options


@read.takes(read.lines)
def modules(node: Node, reading: Reading) -> tuple[str, ...]:
    """One entry for each module: Environment Modules carries on after a failure among several."""
    entries: list[str] = []
    for entry in read.lines(node, reading):
        words = re.sub(r"^(module +)?(load +|add +)?", "", entry.strip()).replace(",", " ").split()
        is_one_command = words and (words[0] in MODULE_COMMANDS[2:] or re.search(r" [-+~]| \w+=", " ".join(words)))
        entries += [" ".join(words)] if is_one_command else words
    return tuple(entries)


@read.takes(read.boolean, {"enum": ["user", "mcs", "topo"]})
def _exclusive(node: Node, reading: Reading) -> str:
    value = read.text(node, reading).lower()
    if value in read.BOOLEANS:
        return str(read.BOOLEANS[value]).lower()
    return read.choice("true", "false", "user", "mcs", "topo")(node, reading)


@frozen
class Pack:
    points: int | None = optional(read.count)
    parallel: int = key(read.count, 1)


@read.takes(read.count, {"enum": [False]}, Pack)
def _pack(node: Node, reading: Reading) -> Pack | None:
    if not isinstance(node, Scalar):
        return read.record(Pack, {"max-parallel": "did you mean `parallel`?"})(node, reading)
    return None if read.is_off(node) else Pack(read.count(node, reading))


@frozen
class Snapshot:
    max_size: int = key(read.memory, 200)
    link: tuple[str, ...] = key(read.lines, ())
    fresh: tuple[str, ...] = key(read.lines, ())


@read.takes(read.boolean, Snapshot)
def _snapshot(node: Node, reading: Reading) -> Snapshot | bool:
    return read.boolean(node, reading) if isinstance(node, Scalar) else read.record(Snapshot)(node, reading)


@frozen
class Recipe:
    name: str = key(read.line, "")
    extends: tuple[str, ...] = key(read.lines, ())
    cluster: Node | None = optional(read.raw)
    partition: str | None = optional(slurm_options.joined)
    account: str | None = optional(read.line)
    qos: str | None = optional(slurm_options.joined)
    constraint: str | None = optional(slurm_options.constraint)
    exclusive: str = key(_exclusive, "false")
    nodes: int = key(read.count, 1)
    gpus: Gpus = key(_gpus, Gpus(count=0))
    cpus: int | None = optional(read.count)
    memory: int | None = optional(read.memory)
    time: int | None = optional(read.duration)
    output: str | None = optional(read.line)
    mail: str | None = optional(slurm_options.mail)
    sbatch: Options = key(slurm_options.options, {})
    srun: Options = key(slurm_options.options, {})
    modules: tuple[str, ...] = key(modules, ())
    conda: str | None = optional(read.line)
    conda_init: str | None = optional(read.line)
    venv: str | None = optional(read.line)
    uv: projects.Project | None = optional(projects.project)
    pixi: projects.Project | None = optional(projects.project)
    container: Container | None = optional(
        read.takes(read.line, Container)(read.record(Container, {"mounts": "use `binds`"}))
    )
    torch: Build | None = optional(torch_build)
    env: dict[str, str] = key(read.mapping(read.text, (NAME, "letters, digits and `_`, not starting with a digit")), {})
    env_file: tuple[str, ...] = key(read.lines, ())
    setup: str = key(hook, "")
    node_setup: str = key(hook, "")
    node_teardown: str = key(hook, "")
    teardown: str = key(hook, "")
    workdir: str | None = optional(read.line)
    run: str | tuple[str, ...] | None = optional(_run)
    workload: str | None = optional(read.choice(*WORKLOADS))
    args: Args = key(_args, ())
    args_style: str = key(read.choice("flags", "hydra"), "flags")
    framework: str | None = optional(read.choice(*FRAMEWORKS))
    launcher: str | None = optional(read.choice("torchrun", "srun", "accelerate", "deepspeed", "ray", "node", "none"))
    launcher_args: Options = key(_launcher_args, {})
    processes: int | None = optional(read.count)
    precision: str = key(read.choice("auto", *PRECISIONS), "auto")
    requeue: recovery.Requeue | None = optional(recovery.requeue)
    retry: recovery.Retry | None = optional(recovery.retry)
    stall: int | None = optional(recovery.stall)
    metrics: tuple[str, ...] = key(read.lines, ())
    sweep: Node | None = optional(read.raw)
    max_parallel: int | None = optional(read.count)
    pack: Pack | None = optional(_pack)
    steps: Node | None = optional(read.raw)
    snapshot: Snapshot | bool | None = optional(_snapshot)
    exact: bool = key(read.boolean, False)
    login_shell: bool = key(read.boolean, False)
    ignore: tuple[str, ...] = key(read.names, ())
    template: str | None = optional(read.line)
    origins: Origins = field(default=Origins(Place("recipe"), {}), compare=False)


_OTHER_NAMES = {
    "memory": "mem ram",
    "gpus": "gres gpu gpus-per-node",
    "cpus": "cpus-per-task cpus-per-node cores",
    "name": "job-name",
    "mail": "mail-user email",
    "workdir": "chdir cwd",
    "processes": "ntasks-per-node tasks-per-node nproc-per-node",
    "time": "walltime timeout time-limit",
    "run": "command cmd script",
    "env": "environment variables",
    "env_file": "env-file env-files envfile dotenv secrets",
    "container": "image singularity apptainer",
    "output": "log",
    "partition": "queue",
    "account": "project",
    "retry": "retries max-retries attempts",
    "stall": "watchdog hang-timeout stall-timeout",
}
_SBATCH_ONLY = "array begin comment dependency error exclude export licenses mail-type mem-per-cpu mem-per-gpu"
_SBATCH_ONLY += " cpus-per-gpu gpus-per-task nodelist ntasks reservation signal tmp hint nice"
_HINTS = {
    **{other: f"did you mean `{name}`?" for name, others in _OTHER_NAMES.items() for other in others.split()},
    **{name: f"sbatch's own options go under `sbatch`: `sbatch: {{{name}: ...}}`" for name in _SBATCH_ONLY.split()},
    **dict.fromkeys(("after", "depends-on", "needs"), "a step, under `steps`, names what it waits for with `after`"),
}

read_recipe = read.record(Recipe, _HINTS)
