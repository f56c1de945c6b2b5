import contextlib
import json
import os
import sys
from pathlib import Path

import pytest
import torch

from hpcjobs.runtime.locks import taking_turns
from hpcjobs.workloads.cifar.datasets import read_cifar
from hpcjobs.workloads.cifar.hdf5_data import read_hdf5
from hpcjobs.workloads.cifar.layouts import find_layout
from hpcjobs.workloads.hdf5.__main__ import main
from tests.runtime.launching import ended, python, read_until, run_main, run_python, run_ranks
from tests.workloads.small_cifar import TRAINER, records

h5py = pytest.importorskip("h5py")
Image = pytest.importorskip("PIL.Image")

SHORT = "--preset quick --batch-size 8 --epochs 2"
COLOURS = {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}


@pytest.fixture
def convert(capsys):
    return lambda command_line="": run_main(main, command_line, capsys)


@pytest.fixture
def file(convert, data):
    assert convert().status == 0
    return Path("cifar-10.h5").absolute()


def paint(folder, count, classes=COLOURS):
    """Wide images whose centred square has the class's colour."""
    for name in classes:
        Path(folder, name).mkdir(parents=True)
        Path(folder, name, "notes.txt").touch()
        Path(folder, name, "._0.png").touch()
        for number in range(count):
            image = Image.new("RGB", (120, 40), "white")
            image.paste(COLOURS.get(name, (9, 9, 9)), (30, 0, 90, 40))
            image.save(Path(folder, name, f"{number}.{'PNG' if number % 2 else 'bmp'}"))


def weights(folder):
    return json.loads(Path(folder, "metrics.json").read_text())["weights_sha256"]


def assert_refused(result, message, status=1):
    (line,) = result.err.splitlines()
    assert (result.status, message in line, "; fix: " in line) == (status, True, True), line


@pytest.mark.parametrize("stream", [False, True])
def test_the_file_holds_the_same_images(file, data, stream):
    stored, original = read_hdf5(file, stream), read_cifar(find_layout(data))
    indices = torch.tensor([11, 0, 7, 7, 3])
    for own, its in ((stored.train, original.train), (stored.test, original.test)):
        assert torch.equal(own.take(indices), its.images[indices])
        assert torch.equal(own.labels, its.labels)
    assert (stored.name, stored.classes[3], stored.fingerprint) == ("cifar-10", "cat", original.fingerprint)


def test_two_ranks_train_the_same_weights_from_the_folder_and_the_streamed_file(file):
    sources = {"folder": "", "stream": f"--data {file} --loading stream"}
    for name, flags in sources.items():
        results = run_ranks(2, *TRAINER, *f"{SHORT} {flags} --out {name}".split())
        assert [result.status for result in results] == [0, 0], results
    assert weights("folder") == weights("stream")


def test_a_run_begun_on_the_folder_resumes_on_the_file(cifar, file, monkeypatch):
    cifar(f"{SHORT} --out straight")
    monkeypatch.setenv("HPCJOBS_STOP_FILE", "stop")
    Path("stop").touch()
    cifar(SHORT)
    Path("stop").unlink()
    assert "resuming at step 1 " in cifar(f"{SHORT} --data {file} --loading stream").out
    assert weights(".") == weights("straight")


def test_a_reader_keeps_its_images_while_the_file_is_replaced(convert, file):
    streamed = read_hdf5(file, stream=True).train
    before = streamed.take(torch.arange(60))
    paint("pictures", 10)
    assert convert(f"--images pictures --out {file}").status == 0
    assert torch.equal(streamed.take(torch.arange(60)), before)
    assert read_hdf5(file, stream=True).name == "pictures"


def test_two_conversions_to_one_file_take_turns():
    paint("pictures", 10)
    with contextlib.ExitStack() as other_job:
        other_job.enter_context(taking_turns(Path(".pictures.h5.lock"), pytest.fail))
        with python("-m", "hpcjobs.workloads.hdf5", "--images", "pictures") as converter:
            read_until(converter, "waiting for another process")
            assert not Path("pictures.h5").exists()
            other_job.close()
            assert ended(converter).status == 0
    assert len(read_hdf5(Path("pictures.h5"), stream=True).train.labels) == 27


@pytest.mark.parametrize("quota", [1000, 50_000])
def test_a_full_disk_is_one_line_and_leaves_no_file(quota):
    paint("pictures", 10)
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({quota}, {quota}))"
    program = f"from hpcjobs.workloads.hdf5.__main__ import main; {limit}; raise SystemExit(main())"
    assert_refused(run_python("-B", "-c", program, "--images", "pictures"), "free space and quota")
    assert sorted(os.listdir()) == [".pictures.h5.lock", "pictures"]


def test_only_the_first_rank_converts(convert, data, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert convert() == (0, "", "")
    assert os.listdir() == ["data"]


def test_an_image_folder_is_cropped_labelled_split_and_trained_on(convert, cifar):
    paint("pictures", 20)
    assert "54 training and 6 test images in 3 classes" in convert("--images pictures --size 48").out
    stored = read_hdf5(Path("pictures.h5"), stream=False)
    assert (stored.classes, stored.train.side) == (tuple(COLOURS), 48)
    assert sorted(stored.test.labels.tolist()) == [0, 0, 1, 1, 2, 2]
    assert stored.train.labels.tolist() != sorted(stored.train.labels.tolist())
    colours = torch.tensor(list(COLOURS.values()), dtype=torch.uint8)[stored.train.labels]
    assert torch.equal(stored.train.images, colours[:, None, None].expand(-1, 48, 48, -1))

    assert cifar("--data pictures.h5 --loading stream --preset quick --batch-size 9 --epochs 5").status == 0
    metrics = json.loads(Path("metrics.json").read_text())
    assert (metrics["data"], metrics["accuracy"]) == ("pictures", 1)


def test_a_test_folder_may_lack_classes_and_grey_images_become_rgb(convert):
    paint("pictures/train", 2)
    Path("pictures/val/red").mkdir(parents=True)
    Image.new("L", (5, 5), 77).save("pictures/val/red/8.png")
    Image.new("I;16", (5, 5), 77 * 256).save("pictures/val/red/16.png")
    assert convert("--images pictures").status == 0
    test = read_hdf5(Path("pictures.h5"), stream=False).test
    assert (test.labels.tolist(), test.images.unique().tolist()) == ([2, 2], [77])


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda: None, "cannot list"),
        (lambda: paint("in", 10, ["red"]), "has 1 class folder(s)"),
        (lambda: paint("in", 0), "holds no images"),
        (lambda: paint("in", 9), "no class has 10"),
        (lambda: (paint("in", 10), paint("in/test", 1)), "has test but no train folder"),
        (lambda: (paint("in/train", 1), paint("in/test", 1, ["grey"])), "grey is not among the training classes"),
        (lambda: (paint("in", 10), Path("in/red/bad.jpg").write_text("no image")), "red/bad.jpg"),
    ],
)
def test_a_bad_folder_is_one_line_and_keeps_the_old_file(convert, prepare, message):
    prepare()
    Path("in.h5").write_text("old")
    assert_refused(convert("--images in"), message)
    assert Path("in.h5").read_text() == "old"
    assert set(os.listdir()) <= {"in", "in.h5", ".in.h5.lock"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--out cifar.bin", 2, "must end in .h5"),
        ("--size 64", 2, "--size needs --images"),
        ("--data a --images b", 2, "not allowed with"),
        ("--out data/cifar-10-batches-bin/test_batch.bin/a.h5", 1, "cannot write"),
    ],
)
def test_a_bad_command_is_one_line(convert, data, arguments, status, message):
    assert_refused(convert(arguments), message, status)


def test_without_h5py_both_programs_say_what_to_install(convert, cifar, file, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert_refused(convert(), "hpcjobs[hdf5]")
    assert_refused(cifar(f"--data {file}"), "hpcjobs[hdf5]")


@pytest.mark.parametrize("loading", ["preload", "stream"])
def test_one_changed_byte_is_noticed(cifar, file, loading):
    pixels = records(5)[4][1]
    content = bytearray(file.read_bytes())
    content[content.index(bytes(pixels[plane * 1024 + at] for at in range(8) for plane in range(3)))] ^= 1
    file.write_bytes(content)
    assert_refused(cifar(f"{SHORT} --data {file} --loading {loading}"), "cifar-10.h5 is damaged")


def test_a_cut_file_is_refused(cifar, file):
    file.write_bytes(file.read_bytes()[:-5000])
    assert_refused(cifar(f"--data {file}"), "is damaged, or not an hpcjobs data file")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda opened: opened.attrs.modify("format", 2), "has format 2"),
        (lambda opened: opened.attrs.clear(), "not an hpcjobs data file"),
        (lambda opened: opened.pop("test"), "not an hpcjobs data file"),
        (lambda opened: opened["train/labels"].__setitem__(0, 10), "labels outside 0 to 9"),
    ],
)
def test_another_kind_of_file_is_refused(cifar, file, change, message):
    with h5py.File(file, "r+") as opened:
        change(opened)
    assert_refused(cifar(f"--data {file}"), message)
