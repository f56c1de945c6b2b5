"""A sweep's values from `range`, `lines` and `glob`."""

import glob
import json
import os

import pytest
import yaml

from hpcjobs import api
from hpcjobs.core.findings import Refusal

BASE = "time: 1h\nrun: python a.py\n"


def points(project, recipe, **options):
    steps = api.load(project.write("job.yaml", BASE + recipe), **options)._inputs.loaded.steps
    return [point.values for step in steps for point in step.points or ()]


def values(project, source, **options):
    return [each["args.x"] for each in points(project, f"sweep:\n  args.x: {source}\n", **options)]


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("3", "0 1 2"),
        ('"1:12:5"', "1 6 11"),
        ("1:12:5", "1 6 11"),
        ("8:10", "8 9"),
        ("'3:0:-1'", "3 2 1"),
        ("'-1:1'", "-1 0"),
        ("'0:0.3:0.1'", "0.0 0.1 0.2"),
        ("'008:11'", "008 009 010"),
    ],
)
def test_a_range_leaves_its_end_out(project, text, numbers):
    assert values(project, f"{{range: {text}}}") == numbers.split()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_as_people_save_them(project, encoding, end):
    lines = ["# prompts", "a café, closed ", "", "  null", "0.10", "0.10", "x # y", " "]
    (project.folder / "list.txt").write_bytes(end.join(lines).encode(encoding))
    assert values(project, "{lines: list.txt}") == ["a café, closed", "null", "0.10", "0.10", "x # y"]


def test_a_glob_counts_and_starts_at_the_working_folder(project, monkeypatch):
    for name in ("10.wav", "2.wav", "deep/1.wav", ".hidden.wav", "2.txt"):
        project.write(f"work/data/{name}", "")
    monkeypatch.setenv("WORK", str(project.folder / "work"))
    found = points(project, "workdir: $WORK\nsweep: {args.x: {glob: data/**/*.wav}}\n")
    assert [each["args.x"] for each in found] == ["data/2.wav", "data/10.wav", "data/deep/1.wav"]
    assert values(project, "{glob: $WORK/data/*.txt}") == [f"{project.folder}/work/data/2.txt"]


@pytest.mark.parametrize("pattern", ["**/*.wav", "**", "d*/**/b*/**/*.wav", "data/**/", "data/**/**/1.wav", "data/a**"])
def test_two_stars_match_as_in_python(project, pattern):
    for name in ("1.wav", "a[1]/1.wav", "a[1]/b c/2.wav", "b/deep/3.wav", ".cache/4.wav"):
        project.write(f"work/data/{name}", "")
    (project.folder / "work/data/link").symlink_to("b")
    found = points(project, f"workdir: work\nsweep: {{args.x: {{glob: '{pattern}'}}}}\n")
    expected = set(glob.glob(pattern, root_dir=project.folder / "work", recursive=True))
    assert sorted(each["args.x"] for each in found) == sorted(expected)


def test_two_stars_do_not_go_round_a_circle_of_links(project):
    project.write("data/a/1.wav", "")
    project.write("other/2.wav", "")
    for link, target in {"data/self": ".", "data/a/up": "../..", "data/b": "../other", "other/c": "../data"}.items():
        (project.folder / link).symlink_to(target)
    assert values(project, "{glob: 'data/**/*.wav'}") == ["data/a/1.wav", "data/b/2.wav"]
    with pytest.raises(Refusal, match="matches nothing"):
        values(project, "{glob: 'data/**/*.mp3'}")


def test_sources_cross_with_lists_and_stand_in_steps(project):
    project.write("b/list.txt", "p\nq\n")
    recipe = """steps:
  a: {sweep: {args: {x: {range: 2}}, nodes: [1, 2]}}
  b: {workdir: b, sweep: {env.X: {lines: list.txt}}}
"""
    grid = [{"args.x": x, "nodes": nodes} for x in "01" for nodes in "12"]
    assert points(project, recipe) == [*grid, {"env.X": "p"}, {"env.X": "q"}]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"overrides": ["sweep.args.x={range: 2}"]}, ["0", "1"]),
        ({"overrides": ["sweep.args.x.range=2"]}, ["0", "1"]),
        ({"overrides": ["sweep.args.x=[a]"]}, ["a"]),
        ({"overrides": ["args.x=a"]}, []),
        ({"sweep": ["args.x={glob: job.*}"]}, ["job.yaml"]),
    ],
)
def test_a_higher_layer_replaces_a_source_unread(project, options, expected):
    assert values(project, "{lines: missing.txt}", **options) == expected


def test_an_argument_that_is_called_range_is_still_swept(project):
    assert points(project, "args: {blur: {range: 1}}\nsweep: {args.blur: {range: 2}}\n") == [{"args.blur.range": "2"}]
    assert points(project, "sweep: {args: {range: [2], glob: [a]}}\n") == [{"args.range": "2", "args.glob": "a"}]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{range: 0}", "the range is empty"),
        ("{range: 1-100}", '{range: "1:101"}'),
        ("{range: many}", "one to three numbers"),
        ("{range: 30000}", "the limit is 20,000"),
        ("{lines: missing.txt}", "missing.txt` is not a file"),
        ("{lines: .}", "{glob: FOLDER/*}"),
        ("{lines: empty.txt}", "holds no values"),
        ("{lines: $NO_SUCH_FOLDER/a}", "$NO_SUCH_FOLDER is not set"),
        ("{glob: '*.{a,b}'}", "matches nothing"),
        ("{glob: odd*}", "rename the file"),
    ],
)
def test_a_source_without_values_is_refused_at_its_line(project, source, words):
    project.write("empty.txt", "\n# none\n")
    (project.folder / os.fsdecode(b"odd\xe9")).touch()
    with pytest.raises(Refusal) as refused:
        values(project, source)
    (finding,) = refused.value.findings
    assert finding.place.line == 4
    assert words in str(finding)


@pytest.mark.parametrize("bounds", ["start: 1, stop: 5", "from: 1, to: 5, step: 2", "min: 1, max: 5"])
def test_a_range_with_named_bounds_is_not_silently_one_point(project, bounds):
    (finding,) = project.findings(BASE + f"sweep: {{args.x: {{range: {{{bounds}}}}}}}\n")
    assert (finding["rule"], finding["severity"]) == ("misread-sweep", "warning")
    assert 'args.x: {range: "START:STOP:STEP"}' in finding["fix"]


def test_only_a_line_that_may_be_a_comment_gets_a_warning(project):
    project.write("list.txt", "1, 2\n0..9\n\u201cquoted\u201d \u2014 so\ncosts $(a) or `b`\n--lr 1 --wd 2\n#old\n")
    (finding,) = project.findings(BASE + "sweep: {args.x: {lines: list.txt}}\n")
    assert (finding["rule"], finding["file"], finding["line"]) == ("misread-sweep", "list.txt", 6)


def test_the_program_gets_each_value_as_it_is_and_the_run_records_them(project):
    texts = ["$HOME 'a' \"b\" `c` *", "-5", "true"]
    project.write("list.txt", "\n".join(texts))
    project.write("commands.txt", "echo $((6 * 7)) >answer\n")
    recipe = """
time: 5m
steps:
  values:
    run: [sh, -c, 'printf %s "$$2" >$$HPCJOBS_RUN_DIR/got', sh]
    sweep: {args.x: {lines: list.txt}}
  commands:
    sweep: {run: {lines: commands.txt}}
"""
    run = project.complete(recipe).ok().folder
    assert [(run / f"steps/values/{number}/got").read_text() for number in range(3)] == texts
    assert (project.folder / "answer").read_text() == "42\n"
    assert json.loads((run / "steps/values/0/point.json").read_text())["values"] == {"args.x": texts[0]}
    assert len(yaml.safe_load((run / "recipe.yaml").read_text())["steps"]["values"]["sweep"]["args.x"]) == 3
    (project.folder / "list.txt").unlink()
    assert project.scripts(run / "recipe.yaml")["values.sh"] == (run / "values.sh").read_text()
