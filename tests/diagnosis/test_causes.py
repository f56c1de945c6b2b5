"""Every cause in the data is reached by its own examples."""

import re
from dataclasses import fields
from functools import cache
from string import Formatter

import pytest

from hpcjobs.diagnosis import JobFacts, diagnose, diagnose_text, lines
from hpcjobs.diagnosis.causes import Role, all_rules, read_rules
from hpcjobs.spec.recipe import Recipe

RULES = all_rules()
# These have no phrase, state or reason of their own; other tests reach them.
CHOSEN_BY_CODE = {"hung", "no-log", "no-log-folder", "rank-failed", "unknown", "waiting-for-another-reason"}


@cache
def ids(text):
    return [cause.id for cause in diagnose_text(text)]


def is_reason(rule, example):
    return bool(rule.reasons) and "error:" not in example


def in_its_surroundings(rule, example):
    """Logs that meet the cause's conditions on frames and on other lines, one entry at a time."""
    wanted = rule.conditions
    before = "".join(f"{phrase.text}\n" for phrase in wanted.log[:1]).replace("*", " ")
    if "first-node-spared" in wanted.given:
        example += "\nsrun: error: n2: task 1: Exited with exit code 2\nsrun: error: n1: task 0: Terminated"
    logs = []
    for phrase in [each.text for each in wanted.inside] or ["/a.py"] * ("no-own-frame" in wanted.given):
        place, _, code = f" {phrase.removeprefix('innermost ')}".replace("*", "_").partition(":")
        file, _, function = place.partition(" in ")
        frame = f'  File "/env/site-packages/a{file.strip()}", line 1, in {function or "f"}\n    {code or "f()"}\n'
        logs.append(f"{before}Traceback (most recent call last):\n{frame}{example}")
    return logs or [before + example]


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_cause_is_reached(rule, why):
    needs_example = rule.matches or rule.hints or rule.reasons or rule.refines
    assert (
        rule.examples if needs_example else rule.examples or rule.states or rule.exit_codes or rule.id in CHOSEN_BY_CODE
    )
    results = [diagnose([], JobFacts(state)) for state in rule.states]
    results += [diagnose([], JobFacts("FAILED", exit_code=code)) for code in rule.exit_codes]
    for example in rule.examples:
        facts = JobFacts("UNKNOWN", has_snapshot="snapshot" in rule.conditions.given)
        if is_reason(rule, example):
            results.append(diagnose([], JobFacts("PENDING", example)))
        else:
            results += [why(log, facts) for log in in_its_surroundings(rule, example)]
    for causes in results:
        assert [cause.id for cause in causes] == ["unknown" if rule.role is Role.SIGN else rule.id]
        assert all((causes[0].cause, causes[0].evidence, causes[0].fix))


@pytest.mark.parametrize(
    "prefix", ["3: ", "[rank3]: ", "[default0]:", " 1: [rank3]: ", "\x1b[31m", "node07: [rank3]: "]
)
def test_a_prefix_changes_no_cause(prefix):
    for rule in RULES.values():
        for example in (example for example in rule.examples if not is_reason(rule, example)):
            assert ids(prefix + example) == ids(example), example


def test_texts_use_only_names_that_every_phrase_captures():
    for rule in RULES.values():
        used = {name for _, name, _, _ in Formatter().parse(rule.cause + rule.fix + rule.brief) if name}
        used -= {"exception", "type", "place", "at", "package", "line", *["path"] * bool(rule.conditions.paths)}
        used -= {"silence", "finding", "advice", "where"} if rule.id == "stalled" else set()
        assert all(used <= phrase.regex.groupindex.keys() for phrase in rule.matches + rule.hints), rule.id
        assert {*rule.explains, *rule.refines} <= RULES.keys(), rule.id
        assert bool(rule.refines) >= any(rule.conditions), rule.id


def test_no_anchor_is_too_short_for_the_index():
    assert min(len(anchor) for anchor, *_ in lines.all_phrases()) >= lines._OPENING


def test_fixes_name_keys_that_recipes_have():
    keys = {field.name for field in fields(Recipe)}
    for rule in RULES.values():
        assert set(re.findall(r"`([a-z_]+)(?:\.[\w-]+)?: ", rule.fix)) <= keys, rule.id


def test_a_misspelt_key_is_refused(tmp_path):
    path = tmp_path / "mine.ini"
    path.write_text("[mine]\ncause = A.\nfix = B.\nmatches = c\n")
    with pytest.raises(ValueError, match="matches"):
        list(read_rules(path))


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("QOSMaxWallDurationPerJobLimit", "over-qos-time"),
        ("QOSMaxGRESPerJob", "over-per-job-limit"),
        ("QOSMaxSubmitJobPerUserLimit", "too-many-jobs"),
        ("AssocGrpBillingMinutes", "allocation-used-up"),
    ],
)
def test_a_refusal_names_the_limit(limit, expected):
    text = f"sbatch: error: {limit}\nsbatch: error: Batch job submission failed: Job violates accounting/QOS policy\n"
    assert [(cause.id, cause.file, cause.line) for cause in diagnose_text(text)] == [(expected, None, None)]


def test_a_workloads_own_fix_stays_out_of_the_cause():
    (cause,) = diagnose_text("probe: error: python3 cannot import torch: No module named 'torch'; fix: name one")
    assert cause.cause == "The job's Python has no module 'torch'."


@pytest.mark.parametrize(
    ("frames", "fix"),
    [
        (["main.py", "train.py", "/env/lib/python3.11/site-packages/torch/a.py"], "Fix the error at train.py:41."),
        (["/usr/lib/python3.11/runpy.py", "<string>"], "Fix the error at the place that the traceback shows."),
    ],
)
def test_an_exceptions_fix_names_the_innermost_line_of_the_users_code(frames, fix):
    text = "".join(f'  File "{file}", line 41, in f\n    g()\n' for file in frames)
    (cause,) = diagnose_text(f"Traceback (most recent call last):\n{text}KeyError: 'a'\n")
    assert (cause.id, cause.fix) == ("exception", fix)
