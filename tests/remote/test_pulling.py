"""`pull`: what it chooses, and how it treats the folder that it writes to."""

import os
from pathlib import Path

import pytest

from hpcjobs import api
from hpcjobs.core.findings import Refusal
from hpcjobs.remote import files
from hpcjobs.remote.channel import Disconnected
from hpcjobs.remote.download import download
from hpcjobs.remote.files import Offer


class Far:
    """A run's folder, and pulls from it into `here`."""

    def __init__(self, top):
        self.folder, self.here = top / "far", top / "here"
        self.folder.mkdir()

    def pull(self, before=lambda kind: None, run="run", **more):
        paths = {str(path.relative_to(self.folder)): path for path in self.folder.rglob("*") if path.is_file()} | more
        listed = {name: (path.stat().st_size, path.stat().st_mtime_ns, 0o644) for name, path in paths.items()}
        offer = Offer(paths)
        return download(lambda kind, data: before(kind) or offer.ask(kind, data), run, listed, self.here, True)

    def write(self, name, content):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(content)


@pytest.fixture
def far(tmp_path):
    return Far(tmp_path)


def at_question(number, action):
    asked = []

    def before(kind):
        asked.append(kind)
        if len(asked) == number:
            action()

    return before


def cut():
    raise Disconnected


def test_only_what_is_new_is_fetched(far):
    for name in ("job.log", "same", "rewritten", "lost", "empty"):
        far.write(name, b"" if name == "empty" else b"0123456789")
    assert far.pull().bytes == 40
    assert far.pull().fetched == []
    far.write("job.log", b"0123456789ab")
    far.write("rewritten", b"x123456789abc")
    (far.here / "lost").unlink()
    assert far.pull() == (["job.log", "lost", "rewritten"], 2 + 10 + 13, [])
    assert all((far.here / path.name).read_bytes() == path.read_bytes() for path in far.folder.iterdir())


def test_an_edit_that_keeps_size_and_time_is_fetched_or_protected(far):
    def rewrite(path, content):
        before = path.stat()
        path.write_bytes(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    for name in ("there", "both"):
        far.write(name, b"1")
    far.pull()
    for path in far.folder.iterdir():
        rewrite(path, b"2")
    rewrite(far.here / "both", b"3")
    assert [each.message for each in far.pull().findings] == ["not fetched, as you have changed it"]
    assert [(far.here / name).read_text() for name in ("there", "both")] == ["2", "3"]


def test_a_name_that_the_disk_refuses_holds_up_no_other_file(far):
    far.write("job.log", b"12")
    done = far.pull(**{f"{'x' * 300}/a": Path(os.devnull), "y" * 300: Path(os.devnull)})
    assert (done.fetched, [each.severity for each in done.findings]) == (["job.log"], ["error"] * 2)
    assert not list(far.here.rglob("*.part"))


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_large_file_goes_on_after_a_break_unless_it_was_replaced(far, is_replaced):
    far.write("model.pt", os.urandom(3_000_000))
    with pytest.raises(Disconnected):
        far.pull(at_question(3, cut))
    assert not (far.here / "model.pt").exists()
    if is_replaced:
        far.write("model.pt", os.urandom(3_000_000))
    assert (far.pull().bytes == 3_000_000) == is_replaced
    assert (far.here / "model.pt").read_bytes() == (far.folder / "model.pt").read_bytes()
    assert not list(far.here.rglob("*.part"))


@pytest.mark.parametrize("content", [b"2" * 1_000_000, b"short"])
def test_two_versions_of_a_file_are_never_mixed(far, content):
    far.write("model.pt", b"1" * 1_000_000)
    os.utime(far.folder / "model.pt", (1, 1))
    (finding,) = far.pull(at_question(2, lambda: far.write("model.pt", content))).findings
    assert (finding.severity, finding.message) == ("error", "not fetched: it changed while it was read")
    assert not (far.here / "model.pt").exists()


def test_a_log_may_grow_while_it_is_fetched(far):
    far.write("job.log", b"1" * 1_000_000)
    os.utime(far.folder / "job.log", (1, 1))
    assert far.pull(at_question(2, lambda: far.write("job.log", b"1" * 1_000_005))).findings == []
    assert far.pull().bytes == 5


def test_no_file_of_the_users_is_replaced(far, tmp_path):
    far.write("edited", b"1")
    far.pull()
    (far.here / "edited").write_text("2")
    assert far.pull().findings == []
    for name in ("own", "file"):
        (far.here / name).write_text("mine")
    (tmp_path / "elsewhere").mkdir()
    (far.here / "folder").symlink_to(tmp_path / "elsewhere")
    (far.here / "link").symlink_to(tmp_path / "elsewhere/x")
    for name in ("edited", "own", "file/x", "folder/x", "link", "raced"):
        far.write(name, b"theirs")
    done = far.pull(at_question(1, lambda: (far.here / "raced").write_text("mine")))
    assert (done.fetched, len(done.findings)) == ([], 6)
    assert [(far.here / name).read_text() for name in ("edited", "own", "file", "raced")] == ["2", *["mine"] * 3]
    assert not os.listdir(tmp_path / "elsewhere")


def test_a_folder_is_for_one_run(far):
    far.write("job.log", b"1")
    far.pull()
    with pytest.raises(Refusal, match="holds the files of run run"):
        far.pull(run="other")


@pytest.mark.parametrize("name", ["../out", "/out", "a/../../out", ""])
def test_a_name_cannot_lead_out_of_the_folder(far, name):
    far.write("x", b"1")
    with pytest.raises(Refusal, match="unsafe-path"):
        far.pull(**{name: far.folder / "x"})


def test_only_the_listed_files_are_given_out(far):
    far.write("secret", b"1")
    assert Offer({}).ask("parts", [(str(far.folder / "secret"), 0, 1)]).data[0][0] == 0


@pytest.mark.parametrize(("is_terminal", "shown"), [(True, "\rfetching [######---"), (False, "fetching: 1.0 MiB\n")])
def test_a_slow_transfer_shows_its_progress(far, capsys, monkeypatch, is_terminal, shown):
    far.write("large", bytes(1024**2))
    monkeypatch.setattr(files, "_SLOW_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    far.pull()
    assert capsys.readouterr().err.startswith(shown)


JOB = """
    time: 5m
    snapshot: true
    output: logs/out.txt
    launcher: none
    run: |
      echo hello; echo 1 >beside-the-code.txt; cd "$HPCJOBS_RUN_DIR"
      echo '{"loss": 1}' >metrics.json; echo small >small.pt; ln -s /etc/passwd link
      mkdir checkpoint-5; truncate -s 11M checkpoint-5/shard checkpoint-5/train.log predictions.npy
      truncate -s 11M epoch-9.pt; ln -s epoch-9.pt best
"""


def test_it_chooses_results_and_logs_and_no_code(project, monkeypatch):
    project.write("train.py", "")
    ended = project.complete(JOB).ok()
    done = api.pull(ended.run)
    large = ["best", "checkpoint-5/shard", "epoch-9.pt"]
    wanted = {"metrics.json", "small.pt", "predictions.npy", "checkpoint-5/train.log", "recipe.yaml", "job.sh"}
    assert {*wanted, "code/beside-the-code.txt", "outside/logs/out.txt"} <= {*done.fetched}
    assert not {"code/train.py", "hpcjobs.zip", "link"} & {*done.fetched}
    assert (done.dir, done.left_out) == (Path(ended.run).absolute(), dict.fromkeys(large, 11 * 1024**2))
    assert "left out 3 large checkpoint files (33.0 MiB)" in done.findings[0].message
    assert api.pull(checkpoints=True).fetched == large
    monkeypatch.setenv("HOME", str(project.folder / "me"))
    assert api.pull(folder="~/results").dir == project.folder / "me/results"
    with pytest.raises(Refusal, match="the run's own folder"):
        api.pull(folder=ended.folder / "copy")
