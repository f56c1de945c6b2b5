"""`--sweep KEY=A,B`, which is also how Hydra's command line spells a sweep."""

import re
from collections.abc import Iterator

from hpcjobs.core.findings import Finding, Place, Refusal, nearest, refusal, suggest
from hpcjobs.spec.layers import normalised
from hpcjobs.spec.sweep_sources import numbers_between
from hpcjobs.spec.sweeps import RECIPE_KEYS, SOURCES, limit_points, numbers_in, source_of, split_values
from hpcjobs.spec.tree import Items, Mapping, Node, Scalar, merge, plain
from hpcjobs.spec.yaml import read_value

_HOLDS_KEYS = "args env gpus container requeue retry pack snapshot sbatch srun launcher_args cluster".split()
_HYDRAS_FUNCTIONS = "choice range glob interval sort shuffle tag int float str bool json_str extend_list".split()


def sweep_layers(options: tuple[str, ...], below: Mapping, problems: list[Finding]) -> Iterator[Mapping]:
    """Each option adds a key to the sweep below it, or gives one of its keys other values."""
    seen = set()
    for option in options:
        typed, equals, text = option.partition("=")
        place = Place(f"--sweep {typed}")
        if not equals or not re.fullmatch(r"[^.\s]+(\.[^.\s]+)*", typed):
            raise refusal("bad-value", place, f"`{option}` is not KEY=A,B", "write it like `args.lr=0.1,0.01`")
        step, name = _step_and_name(typed, below, place)
        recipe = _as_step_sees_it(step, below)
        if not step:
            _refuse_a_key_of_one_step(name, below, place)
        key = _full_key(name.removeprefix("sweep."), recipe, place)
        if (step, key) in seen:
            raise refusal("duplicate-key", place, f"`{key}` is swept twice", "give all its values in one --sweep")
        seen.add((step, key))
        is_for_hydra = key.startswith("args.") and _is_hydra(recipe)
        if re.fullmatch(rf"\{{ *({'|'.join(SOURCES)}): .*\}}", text):
            values = [read_value(text, place, problems)]
        else:
            values = [_value(each, is_for_hydra, place, problems) for each in _texts(typed, text, place)]
        layer = Mapping(place, {"sweep": _crossed(recipe.entries.get("sweep"), key, values, place)})
        layer = normalised(Mapping(place, {"steps": Mapping(place, {step: layer})}) if step else layer, problems)
        below = merge(below, layer)
        yield layer


def _group(recipe: Mapping, key: str) -> dict[str, Node]:
    node = recipe.entries.get(key)
    return node.entries if isinstance(node, Mapping) else {}


def _is_hydra(recipe: Mapping) -> bool:
    style = recipe.entries.get("args_style")
    return isinstance(style, Scalar) and style.text.lower() == "hydra"


def _step_and_name(typed: str, recipe: Mapping, place: Place) -> tuple[str, str]:
    steps, found = _group(recipe, "steps"), re.fullmatch(r"steps\.([^.]+)\.(.+)", typed)
    if not (steps and found):
        return "", typed
    if found[1] not in steps:
        raise refusal("unknown-step", place, f"there is no step `{found[1]}`", suggest(found[1], steps))
    return found[1], found[2]


def _as_step_sees_it(step: str, recipe: Mapping) -> Mapping:
    own = _group(recipe, "steps").get(step)
    return merge(recipe, own) if isinstance(own, Mapping) else recipe


def _names(recipe: Mapping, group: str) -> list[str]:
    """Those of the arguments or the variables, swept or not."""
    sweep = recipe.entries.get("sweep")
    rows = sweep.items if isinstance(sweep, Items) else (sweep,)
    swept = [key for row in rows if isinstance(row, Mapping) for key in row.entries if key.startswith(f"{group}.")]
    return [*_group(recipe, group), *(key.partition(".")[2] for key in swept)]


def _refuse_a_key_of_one_step(name: str, recipe: Mapping, place: Place) -> None:
    """Every step would inherit the sweep."""

    def has_it(keys: Node) -> bool:
        bare = re.sub(r"^(args|env)\.", "", name)
        return isinstance(keys, Mapping) and bare in (*_names(keys, "args"), *_names(keys, "env"))

    steps = _group(recipe, "steps")
    owners = [step for step, keys in steps.items() if has_it(keys)]
    if owners and (len(owners) < len(steps) and not has_it(recipe)):
        message = f"`{name}` belongs to step `{owners[0]}`, and this would sweep every step"
        raise refusal("bad-value", place, message, f"write `--sweep steps.{owners[0]}.{name}=...`")


def _full_key(name: str, recipe: Mapping, place: Place) -> str:
    """A name that is no key of a recipe is an argument or a variable, where the recipe shows which."""
    first, dot, rest = name.partition(".")
    is_hydra, arguments = _is_hydra(recipe), _names(recipe, "args")
    if first == "args" and dot:
        return f"args.{_as_in(arguments, rest) or rest}"
    argument = _as_in(arguments, name)
    if first in RECIPE_KEYS and (first in _HOLDS_KEYS if dot else first not in ("env", "steps")):
        if argument or (is_hydra and first == "env" and rest.islower()):
            fix = f"write `--sweep args.{name}=A,B` for the argument, or `--set 'sweep.{name}=[A,B]'` for the key"
            raise refusal("bad-value", place, f"`{name}` may be a key of the recipe or an argument of the program", fix)
        return name
    if argument or name.startswith("-"):
        return f"args.{argument or name.removeprefix('--')}"
    if name in _names(recipe, "env"):
        return f"env.{name}"
    similar = nearest(name, RECIPE_KEYS, 0.85) if first not in RECIPE_KEYS else None
    if is_hydra and not similar:
        return f"args.{name}"
    raise _unknown(name, similar or nearest(name, arguments, 0.8), is_hydra, place)


def _as_in(arguments: list[str], name: str) -> str | None:
    """The recipe's own spelling, since the program would otherwise get the argument twice."""
    spellings = (name, name.removeprefix("--"), f"--{name}", f"+{name}", f"++{name}")
    return next((each for each in spellings if each in arguments), None)


def _unknown(name: str, similar: str | None, is_hydra: bool, place: Place) -> Refusal:
    if is_hydra:
        fix = f"write `args.{name}=...`"
    elif re.search(r"^[+~]|[/@]", name):
        fix = "for a Hydra program, add `args_style: hydra` to the recipe"
    else:
        fix = (
            f"write `args.{name}=...` to pass `--{name} VALUE`, or `env.{name}=...` for a variable; "
            "for a Hydra program, add `args_style: hydra` to the recipe"
        )
    message = f"`{name}` is not a key of the recipe, nor among its `args` or `env`"
    return refusal("unknown-key", place, message, f"did you mean `{similar}`? Else {fix}" if similar else fix)


def _texts(key: str, text: str, place: Place) -> list[str]:
    texts = split_values(text)
    if texts is None:
        fix = "close it, and put the whole option in quotes so that the shell leaves it alone"
        raise refusal("bad-value", place, f"a quote or bracket in `{text}` is not closed", fix)
    if "" in texts:
        fix = f"write it like `{key}=A,B`, with no space after a comma; an empty text is `''`"
        raise refusal("bad-value", place, "a value is missing", fix)
    if dots := {"...", "..", "\u2026"}.intersection(texts):
        fix = f"list every value, or write `'{key}=range(1,10)'` for 1 to 9"
        raise refusal("bad-value", place, f"`{dots.pop()}` would be a value", fix)
    call = re.fullmatch(rf"({'|'.join(_HYDRAS_FUNCTIONS)})\((.*)\)", texts[0], re.DOTALL)
    if texts[1:]:
        if any(re.match(r"(range|choice|glob|interval)\(", each) for each in texts):
            raise refusal("bad-value", place, "a function cannot stand among other values", "list every value")
        return texts
    if call and call[1] == "choice":
        return _texts(key, call[2], place)
    if call and call[1] == "range":
        fix = "write `range(STOP)`, `range(START,STOP)` or `range(START,STOP,STEP)`; STOP is left out"
        return numbers_between(call[2].split(","), place, fix)
    if call:
        fix = f"list the values, as in `{key}=A,B`, or use `range(START,STOP,STEP)`"
        raise refusal("bad-value", place, f"--sweep does not read Hydra's `{call[1]}`", fix)
    _refuse_several_in_one(key, texts[0], place)
    return texts


def _refuse_several_in_one(key: str, text: str, place: Place) -> None:
    if numbers := numbers_in(text):
        meant = f"range({numbers.start},{numbers.stop}{f',{numbers.step}' * (numbers.step > 1)})"
    elif text[0] + text[-1] in ("[]", "()", "{}") and "," in text:
        meant = ",".join(split_values(text[1:-1]) or ())
    elif re.fullmatch(r"[^\s;'\"]+([ ;]+[^\s;'\"]+)+", text):
        meant = re.sub("[ ;]+", ",", text)
    else:
        return
    fix = f"write `--sweep '{key}={meant}'` for several jobs, or use --set for one"
    raise refusal("bad-value", place, f"`{text}` is one value, so the sweep would not vary it", fix)


def _value(text: str, is_for_hydra: bool, place: Place, problems: list[Finding]) -> Node:
    """Hydra reads quotes, brackets and `null` itself, so it gets them as they were typed."""
    node = Scalar(place, text) if is_for_hydra else read_value(text.replace("\\,", ","), place, problems)
    return node._replace(is_quoted=True) if isinstance(node, Scalar) else node


def _crossed(sweep: Node | None, key: str, values: list[Node], place: Place) -> Node:
    """A grid merges with the one below it. Rows are replaced, so each is written out with each value."""
    if source_of(values[0]) and not values[1:]:
        if isinstance(sweep, Items):
            raise refusal("bad-value", place, "the recipe's sweep has rows, which need listed values", "list them")
        return Mapping(place, {key: values[0]})
    if not isinstance(sweep, Items):
        if any(isinstance(value, Mapping) for value in values) and key.startswith(("args.", "env.")):
            raise refusal("bad-value", place, f"a map is no value for `{key}`", "put each value in quotes")
        return Mapping(place, {key: Items(place, tuple(values))})
    if not all(isinstance(row, Mapping) for row in sweep.items):
        return sweep  # Its own fault is reported.
    others = [row.without(key) for row in sweep.items if isinstance(row, Mapping)]
    rows = {repr(plain(row)): row for row in others}.values()
    limit_points(len(rows) * len(values), place)
    return Items(sweep.place, tuple(row.with_entry(key, value) for row in rows for value in values))
