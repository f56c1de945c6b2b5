"""Telling runs apart, choosing among them, and reading the end of a log."""

import json
import os
import stat
import time

import pytest
from click.testing import CliRunner

from hpcjobs import api
from hpcjobs.cli import main
from hpcjobs.lifecycle import follow
from hpcjobs.runs.settings import without_secrets

TOKEN = "hf_aB3dE6gH9jK2mN5pQ8sT"


def hpcjobs(*arguments, status=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result.output


def submitted(project, recipe, *overrides, name="job", **options):
    path = project.write(f"{name}.yaml", recipe)
    return api.submit(api.load(path, overrides=overrides), backend="local", check=False, **options)


def ended(project, recipe, *overrides, **options):
    run = submitted(project, recipe, *overrides, **options)
    run.wait()
    return run


def backdate(run, days):
    then, record = time.time() - days * 86400, run.dir / "submissions/1.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "time": then}))
    for path in run.dir.iterdir():
        os.utime(path, (then, then))


def test_status_shows_time_nodes_what_was_set_and_the_note_but_no_token(project):
    project.write("job.yaml", "run: echo\nargs: {lr: 0.1, seed: 1}\n", mode=0o600)
    given = ("--set", "args.lr=0.050", "--set", f"env={{X: {TOKEN}, N: 4}}", "--set", "time=5m")
    hpcjobs("submit", "job.yaml", "--backend", "local", *given, "--note", "new\nloss \x1b[2J")
    watched, status = hpcjobs("status", "--watch"), api.status()
    assert "COMPLETED" in watched.splitlines()[-1]
    os.utime(status.dir / "started", (0, (status.dir / "exit_status").stat().st_mtime - 3725))

    shown = "args.lr=0.050 env.X=*** env.N=4 time=5m"
    assert " ".join(hpcjobs("status").split()).endswith(f"01:02:05 1 {shown} new loss ?[2J")
    assert f"note: new loss ?[2J\nset: {shown}\n" in hpcjobs("status", status.run)
    (run,) = json.loads(hpcjobs("status", "--json"))["runs"]
    assert (run["set"]["env.X"], run["note"], run["jobs"][0]["seconds"]) == ("***", "new\nloss \x1b[2J", 3725)
    labels = status.dir / "hpcjobs-labels.json"
    assert (stat.S_IMODE(labels.stat().st_mode), TOKEN in labels.read_text()) == (0o600, False)

    api.set_note(status, "better")
    assert (api.status().note, api.status().overrides) == ("better", run["set"])
    for damaged in ("", "[]", '{"format": 1}', '{"format": 1, "overrides": 3, "note": []}'):
        labels.write_text(damaged)
        assert (api.status().overrides, api.status().note) == ({}, None)
        for found in (api.status(), api.list_runs(), api.report()):
            assert [(each.severity, each.file) for each in found.findings] == [("warning", str(labels))]
    labels.unlink()
    assert (api.status().overrides, api.status().note, api.status().findings) == ({}, None, [])


@pytest.mark.parametrize(
    ("key", "text", "shown"),
    [
        ("env.MODEL", "Llama-2-7b-chat-hf", "Llama-2-7b-chat-hf"),
        ("env.TOKENIZERS_PARALLELISM", "false", "false"),
        ("env.WANDB_KEY", "sesame", "***"),
        ("env.SECRET_OF_MINE", "sesame", "***"),
        ("env.X", "3f2b8c1e-9d4a-4e7b-a1c5-6b0e2d9f7a38", "***"),
        ("sweep", '[{"env.PAT": "sesame"}]', "***"),
        ("env.PIN", "12345678901234", "***"),
        ("env.DB_PASSWORD", "1234", "***"),
        ("steps.train.env.X", TOKEN, "***"),
        ("sbatch.export", f"ALL,X={TOKEN}", "***"),
        ("args.hub_token", TOKEN, "***"),
        ("args", f'["--api-key", "{TOKEN}"]', '["--api-key", ***]'),
        ("run", f"HF_TOKEN={TOKEN} python a.py --token {TOKEN} -v", "HF_TOKEN=*** python a.py --token *** -v"),
        ("args.db", "postgres://me:sesame@db/x", "postgres://***@db/x"),
        ("env.LR", "1e-3", "1e-3"),
        ("args.max_tokens", "512", "512"),
        ("run", "python a.py --tokenizer gpt2 --max_tokens=5", "python a.py --tokenizer gpt2 --max_tokens=5"),
    ],
)
def test_secrets_are_hidden(key, text, shown):
    assert without_secrets(key, text) == shown


def test_filters_prefixes_and_cancelling_several(project, monkeypatch):
    old, failed = ended(project, "run: echo", name="train-a"), ended(project, "run: exit 3", name="train-b")
    backdate(old, days=10)
    monkeypatch.chdir(project.write("other/file", "").parent)
    going = [submitted(project, "run: sleep 100", name="wait").id for _ in range(2)]

    def listed(*filters):
        return [run["run"] for run in json.loads(hpcjobs("status", "--json", *filters))["runs"]][::-1]

    assert listed("--name", "train*") == listed("--state", "failed,Completed") == [old.id, failed.id]
    assert (listed("--since", "2d"), listed("--older-than", "1w")) == ([failed.id, *going], [old.id])
    assert (listed("--here"), listed("--older-than", "0d")) == (going, [old.id, failed.id])
    assert [each.run for each in api.list_runs(1, state="completed").runs] == [old.id]
    assert "no run matches" in hpcjobs("status", "--name", "train")
    assert "did you mean `FAILED`?" in hpcjobs("status", "--state", "faild", status=1)
    assert "with a unit" in hpcjobs("status", "--since", "30", status=1)

    assert api.status(failed.id[:19]).run == failed.id
    assert "give more of the id" in hpcjobs("cancel", failed.id[:9], status=1)
    said = hpcjobs("cancel", going[0][:19], "nonesuch", going[1], status=1)
    assert (said.count("cancelled 1 job"), listed("--state", "cancelled")) == (2, going)
    last = api.resume(going[0])
    said = hpcjobs("cancel", *going, "--json")
    assert json.loads(said[said.index("{") :]) == {"jobs": [{"id": last.job_ids[0], "run": last.id}]}


def test_tail_prints_the_last_lines_and_the_start_of_an_id_needs_its_date(project):
    run = ended(project, "run: seq 100")
    assert (hpcjobs("logs", "--tail", "2"), hpcjobs("logs", "-f", "-n", "1")) == ("99\n100\n", "100\n")
    assert api.status(run.id[:8]).run == run.id
    assert "needs at least its date" in hpcjobs("logs", run.id[:7], status=1)


@pytest.mark.parametrize("text", [b"", b"\n", b"a", b"one\n\nthree, long\nfour", b"one\r\ntwo\nthree\n\n"])
def test_the_last_lines_are_found_across_chunks(text, tmp_path, monkeypatch):
    monkeypatch.setattr(follow, "_CHUNK_BYTES", 3)
    (tmp_path / "log").write_bytes(text)
    for count in range(6):
        expected = b"".join(text.splitlines(keepends=True)[-count:]) if count else b""
        assert text[follow.start_of_last_lines(tmp_path / "log", count) :] == expected


def test_clean_shows_and_asks_first_and_follows_no_link(project):
    project.write(os.path.join(project.home, "config.yaml"), f"runs_dir: {project.folder.parent}/elsewhere\n")
    data = project.write("data/set.bin", "x" * 5_000_000)
    work = "head -c 2097152 /dev/zero > $HPCJOBS_RUN_DIR/ckpt; exit 1"
    failed, good = ended(project, f"snapshot: {{link: [data]}}\nrun: {work}"), ended(project, "run: echo")
    assert (failed.dir / "code/data").is_symlink()

    assert "nothing says which runs" in hpcjobs("clean", "--yes", status=1)
    assert "nothing says which runs" in hpcjobs("clean", "", "--yes", status=1)
    assert "would remove 1 run (2." in hpcjobs("clean", "--state", "failed", "--dry-run", "--yes")
    assert "add `--yes`" in hpcjobs("clean", "--state", "failed", input="", status=1)
    assert failed.id in hpcjobs("clean", "--state", "failed", input="\n")
    assert "nothing to remove" in hpcjobs("clean", "--older-than", "1d", "--yes")
    assert (api.clean(failed).removed, failed.dir.exists()) == ([], True)

    assert "removed 1 run" in hpcjobs("clean", "--state", "failed", input="y\n")
    assert (os.listdir(good.dir.parent), os.listdir(project.home / "runs")) == ([good.id], [good.id])
    assert data.stat().st_size == 5_000_000
    backdate(good, days=2)
    assert "removed 1 run" in hpcjobs("clean", "--older-than", "1d", "--yes")


def test_clean_keeps_what_is_alive_not_known_needed_or_resumed_meanwhile(project):
    named, linked, lost, resumed = (ended(project, "run: exit 1") for _ in range(4))
    (project.folder / "best").symlink_to(linked.dir)
    going = submitted(project, f"run: sleep 100; ls {named.dir}/ckpt best")
    record = lost.dir / "submissions/1.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "host": "another"}))
    (lost.dir / "exit_status").unlink()

    def resume_and_agree(cleaning):
        assert [each.run for each in cleaning.runs] == [resumed.id]
        return api.resume(resumed).wait() == "FAILED"

    cleaning = api.clean(name="*", confirm=resume_and_agree)
    assert cleaning.kept[named.id] == cleaning.kept[linked.id] == f"run {going.id} has not ended, and may need it"
    assert (cleaning.kept[lost.id], "still" in cleaning.kept[going.id]) == (
        "it is not known whether it has ended",
        True,
    )
    assert "just been resumed" in cleaning.findings[-1].message
    assert "keeping" in hpcjobs("clean", lost.id, "--state", "unknown", "--yes", status=1)
    assert len(api.list_runs().runs) == 5
    api.cancel(going)
    assert api.clean(named, confirm=lambda _: True).removed == [named.id]


def test_a_report_compares_runs_by_the_settings_that_differ(project):
    project.write("fit", """echo '{"loss": '$2', "curve": [3, '$2']}' > $HPCJOBS_RUN_DIR/metrics.json""")
    recipe = "metrics: '*.json'\nrun: bash fit\nargs: {lr: 0.3, seed: 7}\ntime: 5m\n"
    first = ended(project, recipe, f"env.X={TOKEN}", note="<base>")
    second = ended(project, recipe + "sweep: {args.lr: [0.2, 0.1]}", "time=9m")
    assert "command: bash fit\narguments: lr=0.3 seed=7" in hpcjobs("report", first.id)
    assert "arguments: seed=7\n" in hpcjobs("report", second.id)

    report = api.report(first, second, first, sort="loss")
    assert report.columns[:8] == ["run", "note", "job", "point", "args.lr", "time", "env.X", "state"]
    assert not [column for column in report.columns if "overrides" in column]
    assert [(row["run"], row["args.lr"], row["time"], row.get("env.X"), row["loss"]) for row in report.rows] == [
        (second.id, "0.1", "9m", None, 0.1),
        (second.id, "0.2", "9m", None, 0.2),
        (first.id, "0.3", "5m", "***", 0.3),
    ]
    forms = [hpcjobs("report", first.id, second.id, *form) for form in ([], ["--csv"], ["--json"])]
    assert [job["run"] for job in json.loads(forms[2])["jobs"]] == [first.id, second.id, second.id]
    (second.dir / "recipe.yaml").chmod(0o600)
    page = report.write_html()
    assert (page, stat.S_IMODE(page.stat().st_mode)) == (first.dir / "comparison.html", 0o600)
    assert ("&lt;base&gt;" in page.read_text(), "curve by epoch" in page.read_text()) == (True, True)
    assert TOKEN not in "".join([*forms, page.read_text()])

    (first.dir / "recipe.yaml").unlink()
    assert "time" not in api.report(first, second).columns


def test_a_metric_never_lands_in_the_column_of_another_runs_setting(project):
    recipe = """run: echo '{"time":7}' >$HPCJOBS_RUN_DIR/metrics.json"""
    report = api.report(ended(project, recipe), ended(project, recipe, "time=5m"))
    assert [(row.get("time"), row["metrics.time"]) for row in report.rows] == [(None, 7), ("5m", 7)]
