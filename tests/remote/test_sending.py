"""The two sides of sending a project, over a pair of pipes."""

import contextlib
import errno
import os
import shutil
import stat
import subprocess
import threading
import unicodedata
from pathlib import Path
from typing import NamedTuple

import pytest

from hpcjobs.core import mirrors
from hpcjobs.core.findings import Refusal
from hpcjobs.lifecycle import git, ignoring
from hpcjobs.remote import listing, mirror
from hpcjobs.remote.channel import Channel, Disconnected
from hpcjobs.remote.project import receive_project, send_project

NAMES = ["a b.py", 'it\'s "x".txt', "line\nbreak", "café", unicodedata.normalize("NFD", "café"), "-n", "$(x)!*"]


class Sent(NamedTuple):
    copy: Path
    bytes: int
    digest: str


def send(folder=None, change=lambda *message: message, words=()):
    """`change` may alter each of the laptop's messages."""
    pipes = [os.fdopen(end, mode) for _ in "12" for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True)]
    results = {}

    class Laptop(Channel):
        def send(self, kind, data=None, payload=b""):
            super().send(*change(kind, data, payload))

    def on_laptop():
        try:
            results["digest"] = send_project(laptop, folder or Path.cwd(), words=words)
        except Exception as problem:
            results["problem"] = problem
        pipes[1].close()

    laptop = Laptop(pipes[2], pipes[1])
    thread = threading.Thread(target=on_laptop)
    thread.start()
    try:
        copy = receive_project(Channel(pipes[0], pipes[3]))
    except Disconnected:
        raise results["problem"] from None
    finally:
        mirrors.release()
        pipes[3].close()
        thread.join()
        for pipe in pipes:
            pipe.close()
    return Sent(copy, laptop.bytes_sent, results["digest"])


def tree(folder):
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink() or path.is_file():
                found[str(path.relative_to(folder))] = path.readlink() if path.is_symlink() else path.read_bytes()
    return {name: content for name, content in found.items() if ".git" not in name.split("/")}


def commit(folder="."):
    who = "-c user.name=a -c user.email=a@b"
    subprocess.run(f"git init -q && git add -A && git {who} commit -qm x", shell=True, check=True, cwd=folder)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True, cwd=folder).strip()


def rule_of(call):
    with pytest.raises(Refusal) as refused:
        call()
    return refused.value.findings[0].rule


@pytest.fixture
def write(project):
    (project.folder / "lab.yaml").unlink()
    return project.write


@pytest.mark.parametrize("in_git", [True, False])
def test_files_arrive_as_they_are_on_disk_without_the_ignored_ones(write, in_git):
    for name in (*NAMES, "src/deep/model.py", "gone.py"):
        write(name, name)
    write(".gitignore", "data/\n*.pt\n")
    if in_git:
        commit()
    os.remove("gone.py")
    write("src/deep/model.py", "uncommitted")
    write("empty", "")
    Path(os.fsdecode(b"latin-\xe9")).write_bytes(bytes(range(256)))
    expected = tree(".")
    for name in ("data/x", "src/a.pt", "env/pyvenv.cfg", "env/bin/x", "src/__pycache__/x.pyc", ".pixi/envs/a/b"):
        write(name, "stays here")
    assert tree(send().copy) == expected


@pytest.mark.parametrize("in_git", [True, False])
def test_empty_folders_travel_unless_they_are_ignored(write, in_git):
    write(".gitignore", "cache/\n")
    if in_git:
        commit()
    for name in ("out/plots", "out/cache/deep", "cache", "__pycache__"):
        os.makedirs(name)
    copy = send().copy
    assert sorted(str(path.relative_to(copy)) for path in copy.rglob("*")) == [".gitignore", "out", "out/plots"]


def test_a_folder_of_ignored_output_travels_empty_and_one_of_ignored_data_does_not(write):
    write(".gitignore", "*.pt\nlogs/\n")
    for name in ("checkpoints/last.pt", "checkpoints/epoch-1/a.pt", "data/train.pt", "logs/a.txt", "run-1/job.log"):
        write(name, "")
    write("run-1/.gitignore", "*\n")
    copy = send().copy
    assert sorted(str(path.relative_to(copy)) for path in copy.rglob("*")) == [".gitignore", "checkpoints"]


def test_names_are_the_disks_where_git_spells_them_otherwise(write, monkeypatch):
    """As on macOS, whose git composes accents, and does not see a change of case."""
    accented = unicodedata.normalize("NFD", "données")
    write(".gitignore", "*-brutes/\n")
    for name in ("Src/Model.py", f"{accented}/a.txt", f"{accented}-brutes/2026/secret"):
        write(name, name)
    commit()
    os.rename("Src/Model.py", "Src/model.py")
    os.rename("Src", "src")

    def on_a_mac(*arguments, **options):
        names = git.ls_files(*arguments, **options)
        return [unicodedata.normalize("NFC", name) for name in names if name != "src/model.py"]

    monkeypatch.setattr(ignoring, "ls_files", on_a_mac)
    copy = send().copy
    names = [".gitignore", accented, f"{accented}/a.txt", "src", "src/model.py"]
    assert sorted(str(path.relative_to(copy)) for path in copy.rglob("*")) == names


def test_names_that_differ_only_in_case_have_their_own_verdicts(write):
    write(".gitignore", "KEY\nbuild/\n")
    for name in ("key", "KEY", "build/a", "Build/a"):
        write(name, "")
    assert sorted(tree(send().copy)) == [".gitignore", "Build/a", "key"]


def test_a_repository_within_the_project_travels_also_without_its_git_folder(write):
    write(".gitignore", "")
    write("lib/util.py", "1")
    write("lib/.gitignore", "*.o\n")
    commit("lib")
    write("lib/x.o", "")
    for step in (lambda: None, commit, lambda: shutil.rmtree("lib/.git")):
        step()
        assert sorted(tree(send().copy)) == [".gitignore", "lib/.gitignore", "lib/util.py"]


def test_a_log_may_grow_and_a_file_may_vanish_while_the_project_is_read(write, monkeypatch):
    write("a.log", "1")
    write("b.swp", "")
    real = listing.digest_of

    def digest_of(*arguments):
        write("a.log", "12")
        Path("b.swp").unlink(missing_ok=True)
        return real(*arguments)

    monkeypatch.setattr(listing, "digest_of", digest_of)
    assert tree(send().copy) == {"a.log": b"1"}


def test_a_folder_like_a_runs_travels_only_if_it_is_tracked(write):
    write("fixture/hpcjobs.json", "")
    commit()
    write("runs/1/hpcjobs.json", "")
    assert list(tree(send().copy)) == ["fixture/hpcjobs.json"]


def test_without_git_no_ignored_file_is_sent_by_mistake(write, monkeypatch):
    write(".gitignore", ".env\n")
    write("jobs/.env", "secret")
    commit()
    monkeypatch.setenv("PATH", "/nowhere")
    assert rule_of(lambda: send(Path("jobs").absolute())) == "no-git"


def test_a_submodule_travels_and_a_subfolder_is_found_again(write):
    write("lib/util.py", "1")
    write("lib/.gitignore", "*.o\n")
    commit("lib")
    write("lib/x.o", "")
    write("runs/a/job.yaml", "")
    head = commit()
    sent = send(Path("runs/a").absolute())
    top = git.repository_of(sent.copy)
    assert sent.copy == top / "runs/a"
    assert sorted(tree(top)) == ["lib/.gitignore", "lib/util.py", "runs/a/job.yaml"]
    assert git.commit_of(top, ()) == (head, False)
    write("new.py", "")
    assert git.commit_of(send().copy, ()) == (head, True)


def test_outside_git_the_project_starts_at_its_lock_file(write):
    for name in ("uv.lock", "member/pyproject.toml", "member/jobs/job.yaml"):
        write(name, "")
    assert (send(Path("member/jobs").absolute()).copy / "../../uv.lock").exists()


def test_an_ignored_folder_is_a_project_of_its_own(write):
    write(".gitignore", "scratch/\n")
    write("scratch/try.py", "")
    assert list(tree(send(Path("scratch").absolute()).copy)) == ["try.py"]
    commit()
    assert list(tree(send(Path("scratch").absolute()).copy)) == ["try.py"]


@pytest.mark.parametrize("in_git", [True, False])
def test_every_kind_of_change_follows(write, in_git):
    for name in ("deleted/a", "file", "folder/x", "to-link", "same-size"):
        write(name, name)
    os.symlink("file", "link")
    os.symlink("file", "relinked")
    if in_git:
        commit()
    first = send()
    for folder in ("deleted", "folder"):
        shutil.rmtree(folder)
    for name in ("file", "to-link", "link", "relinked"):
        os.remove(name)
    for name in ("file/x", "folder", "link/y"):
        write(name, "new")
    os.symlink("folder", "to-link")
    os.symlink("folder", "relinked")
    before = os.stat("same-size")
    write("same-size", "SAME-SIZE")
    os.utime("same-size", ns=(before.st_atime_ns, before.st_mtime_ns))
    second = send()
    assert tree(second.copy) == tree(".")
    assert not (second.copy / "deleted").exists()
    assert first.digest != second.digest == send().digest


def test_only_changes_travel_and_a_renamed_file_does_not(write):
    for number in range(500):
        write(f"src/{number}.py", os.urandom(500).hex())
    Path("weights").write_bytes(os.urandom(2_000_000))
    assert send().bytes > 2_000_000
    write("src/7.py", "changed")
    os.rename("weights", "renamed")
    shutil.copy("renamed", "copied")
    sent = send()
    assert sent.bytes < 10_000
    assert tree(sent.copy) == tree(".")


def test_modes_travel(write):
    write("run.sh", "", 0o755)
    write("private/key", "", 0o600)
    os.chmod("private", 0o700)

    def modes(copy):
        return [stat.S_IMODE((copy / name).stat().st_mode) for name in ("run.sh", "private", "private/key")]

    assert modes(send().copy) == [0o755, 0o700, 0o600]
    os.chmod("run.sh", 0o640)
    assert modes(send().copy) == [0o640, 0o700, 0o600]


def test_links_stay_links(write, capsys):
    write("src/a.py", "")
    os.symlink(Path("src/a.py").absolute(), "absolute")
    os.symlink("../elsewhere", "outside")
    assert tree(send().copy) == {"src/a.py": b"", "absolute": Path("src/a.py"), "outside": Path("../elsewhere")}
    assert "outside: warning: this link leads to ../elsewhere" in capsys.readouterr().err


def test_what_others_put_in_the_copy_stays_and_what_they_removed_returns(write):
    write("old/a.py", "")
    write("train.py", "1")
    copy = send().copy
    (copy / "old/result.txt").write_text("mine")
    (copy / "train.py").unlink()
    shutil.rmtree("old")
    assert tree(send().copy) == {"old/result.txt": b"mine", "train.py": b"1"}
    assert list(git.code_files(copy)) == [copy / "train.py"]
    assert list(git.ignored_entries(copy, 10)) == [copy / "old"]


def test_an_edit_on_the_cluster_is_never_lost(write, capsys):
    write("a.py", "1")
    write("b.py", "1")
    head = commit()
    copy = send().copy
    (copy / "a.py").write_text("2")
    for _ in range(2):
        send()
        assert "a.py: warning: this was changed on the cluster" in capsys.readouterr().err
        assert git.commit_of(copy, ()) == (head, True)
    write("a.py", "3")
    write("b.py", "3")
    assert rule_of(send) == "changed-on-cluster"
    assert tree(copy) == {"a.py": b"2", "b.py": b"1"}
    write("a.py", "2")
    assert tree(send().copy) == tree(".")
    (copy / "a.py").write_text("4")
    os.remove("a.py")
    assert tree(send().copy)["a.py"] == b"4"


@pytest.mark.parametrize("name", ["theirs", "theirs/inside", "folder"])
def test_a_file_of_others_is_not_replaced(write, name):
    write("folder/ours", "")
    copy = send().copy
    for theirs in ("theirs", "folder/theirs"):
        (copy / theirs).write_text("kept")
    before = tree(copy)
    shutil.rmtree("folder")
    write(name, "new")
    assert rule_of(send) == "changed-on-cluster"
    assert tree(copy) == before


def test_nothing_is_written_through_a_link_on_the_cluster(write, tmp_path, capsys):
    write("data/README", "ours")
    copy = send().copy
    shutil.move(copy / "data", tmp_path / "scratch")
    (copy / "data").symlink_to(tmp_path / "scratch")
    send()
    assert capsys.readouterr().err == ""
    assert list(git.ignored_entries(copy, 10)) == [copy / "data"]
    write("data/new", "")
    assert rule_of(send) == "changed-on-cluster"
    shutil.rmtree("data")
    send()
    assert tree(tmp_path / "scratch") == {"README": b"ours"}


def test_a_cut_leaves_the_copy_whole_and_keeps_what_arrived(write):
    write("a.py", "old")
    copy, seen = send().copy, []
    write("a.py", "new")
    for number in range(20):
        Path(f"part{number}").write_bytes(os.urandom(100_000))

    def cut(*message):
        seen.append(message)
        if len(seen) == 5:
            raise Disconnected
        return message

    with pytest.raises(Disconnected):
        send(change=cut)
    assert tree(copy) == {"a.py": b"old"}
    assert send().bytes < 1_400_000
    assert tree(copy) == tree(".")


def test_an_update_that_was_killed_is_no_conflict_later(write, monkeypatch):
    write("a", "1")
    send()
    for name in "abc":
        write(name, f"2{name}")
    real = mirror.Update._write
    with monkeypatch.context() as patched, contextlib.suppress(ZeroDivisionError):
        patched.setattr(
            mirror.Update, "_write", lambda self, name, draft: real(self, name, draft) or name == "a" or 1 / 0
        )
        send()
    write("a", "3")
    os.remove("b")
    assert tree(send().copy) == tree(".")


def test_a_file_that_changes_meanwhile_is_not_half_sent(write):
    write("a.py", "1")
    assert rule_of(lambda: send(change=lambda *message: write("a.py", "2") and message)) == "not-sent"


def test_a_full_quota_changes_nothing(write, monkeypatch):
    write("a.py", "old")
    copy = send().copy
    write("a.py", "new")
    write("b.py", "too much")
    real = mirror.Stage._keep

    def keep(stage, entry):
        if entry.size > 3:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return real(stage, entry)

    monkeypatch.setattr(mirror.Stage, "_keep", keep)
    assert rule_of(send) == "no-room"
    assert tree(copy) == {"a.py": b"old"}
    assert not tree(mirrors.Mirror(copy).notes / "incoming")


def test_a_copy_of_a_later_format_is_not_misread(write):
    (mirrors.Mirror(send().copy).notes / "files.json").write_text('{"format": 2}')
    assert rule_of(send) == "newer-format"


def test_two_projects_of_one_name_and_two_laptops_have_their_own_copies(write, project):
    for name in ("one/app/x", "two/app/x"):
        write(name, name)
    copies = [send(Path(name).absolute()).copy for name in ("one/app", "two/app")]
    (project.home / "laptop-id").unlink()
    copies.append(send(Path("one/app").absolute()).copy)
    assert len(set(copies)) == 3
    assert [(copy / "x").read_text() for copy in copies] == ["one/app/x", "two/app/x", "one/app/x"]


def test_from_a_home_folder_only_the_named_files_travel(write, project, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(project.folder))
    write("job.yaml", "run: python code/train.py\nenv_file: .secrets\n")
    for name in ("code/train.py", ".secrets", ".ssh/id", "taxes.pdf"):
        write(name, "")
    commit()
    assert sorted(tree(send(words=["submit", "job.yaml"]).copy)) == ["code/train.py", "job.yaml"]
    assert "only these files are sent" in capsys.readouterr().err
    assert list(tree(send(Path("code").absolute()).copy)) == ["train.py"]


def test_a_huge_project_is_refused_before_it_is_read(write):
    write("data/big", "")
    os.truncate("data/big", listing.MOST_BYTES + 1)
    with pytest.raises(Refusal, match=r"more than 2\.0 GiB to send; the largest part so far is data"):
        send()


@pytest.mark.parametrize("name", ["../out", "/tmp/out", "a/../../out", "link/out"])
def test_a_name_cannot_lead_out_of_the_copy(write, monkeypatch, name):
    write("a/x", "")
    os.symlink("..", "link")
    real = listing.Listing.add_all
    monkeypatch.setattr(
        listing.Listing, "add_all", lambda self: real(self) or self.entries.update({name: self.entries["a/x"]})
    )
    assert rule_of(send) == "unsafe-path"
