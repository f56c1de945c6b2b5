import argparse
import pickle
import pickletools

import pytest
import torch

from hpcjobs.runtime import JobError
from hpcjobs.workloads.cifar.batches import Batches, normalise
from hpcjobs.workloads.cifar.datasets import Split, read_cifar
from hpcjobs.workloads.cifar.evaluation import count_correct
from hpcjobs.workloads.cifar.layouts import find_layout
from hpcjobs.workloads.cifar.pickled import read_pickled
from tests.workloads.small_cifar import python_files, records, write_files


def read(folder):
    return read_cifar(find_layout(folder))


def test_the_binary_layout_is_read_from_its_folder_or_the_parent(data):
    label, pixels = records(1)[2]
    for dataset in (read(data), read(data.parent)):
        assert (len(dataset.train.labels), len(dataset.test.labels)) == (60, 12)
        assert dataset.train.labels[14] == label
        assert dataset.train.images[14, 3, 5].tolist() == [pixels[plane * 1024 + 3 * 32 + 5] for plane in range(3)]


@pytest.mark.parametrize(("protocol", "order"), [(2, "C"), (2, "F"), (4, "C")])
def test_the_python_layout_gives_the_same_data(data, tmp_path, protocol, order):
    folder = write_files(tmp_path / "other/cifar-10-batches-py", python_files(protocol, order))
    assert torch.equal(read(folder).train.images, read(data).train.images)
    assert read(folder.parent).fingerprint == read(data).fingerprint


def test_python_2_pickles_are_read_as_the_published_files_are():
    """Python 2 wrote all text and bytes as one kind of string, which Python 3 cannot write."""
    modern = python_files(protocol=3)["test_batch"]
    old = bytearray(modern)
    for opcode, _, position in pickletools.genops(modern):
        old[position] = ord({"SHORT_BINBYTES": "U", "BINBYTES": "T", "BINUNICODE": "T"}.get(opcode.name, opcode.code))
    assert read_pickled(bytes(old)) == read_pickled(modern)


def test_a_pickle_may_name_nothing_but_arrays(tmp_path):
    folder = write_files(tmp_path / "py", {**python_files(), "data_batch_2": pickle.dumps(argparse.Namespace())})
    with pytest.raises(JobError, match=r"data_batch_2 is damaged \(it refers to argparse\.Namespace"):
        read(folder)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: content[:-1], "not a whole number of images"),
        (lambda content: content[:-3073], "it has 11 images"),
        (lambda content: b"\x0a" + content[1:], "labels outside 0 to 9"),
    ],
)
def test_a_damaged_file_is_named(data, damage, reason):
    path = data / "data_batch_3.bin"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(JobError, match=rf"data_batch_3\.bin is damaged.*{reason}"):
        read(data)


def test_a_missing_file_is_named(data):
    (data / "test_batch.bin").unlink()
    with pytest.raises(JobError, match=r"lacks test_batch\.bin"):
        read(data)


@pytest.mark.parametrize("world_size", [2, 3, 7, 20])
def test_the_ranks_shares_make_up_the_same_global_batch(data, world_size):
    train = read(data).train
    shares = [Batches(train, 20, 0, rank, world_size).at(4)[0] for rank in range(world_size)]
    assert torch.equal(torch.cat(shares), Batches(train, 20, 0).at(4)[0])
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_each_epoch_shows_every_image_shifted_and_mirrors_it_in_turn(data):
    numbered = Split(read(data).train.images, torch.arange(60))
    padded = torch.nn.functional.pad(normalise(numbered.images), (2, 2, 2, 2), mode="reflect")

    def mirrored(image, number):
        crops = [padded[number, :, top : top + 32, left : left + 32] for top in range(5) for left in range(5)]
        matches = [torch.equal(image, crop) or torch.equal(image.flip(2), crop) for crop in crops]
        return not torch.equal(image, crops[matches.index(True)])

    epochs = []
    for step in (0, 1):
        images, numbers = Batches(numbered, 60, 0).at(step)
        epochs.append({int(number): mirrored(images[index], number) for index, number in enumerate(numbers)})
    assert sorted(epochs[0]) == list(range(60))
    assert list(epochs[0]) != list(epochs[1])
    assert epochs[1] == {number: not was for number, was in epochs[0].items()}


@pytest.mark.parametrize("world_size", [1, 2, 3, 16])
def test_evaluation_counts_every_image_once(world_size):
    images = torch.zeros(1001, 32, 32, 3, dtype=torch.uint8)
    images[:, 0, 0, 0] = 2  # Alone, the top row votes for class 0. With its mirror image, it votes for class 9.
    images[:, 0, 9, 0] = 1
    images[:, 0, 22, 0] = 2
    test = Split(images, torch.arange(1001) % 10)
    counts = [count_correct(lambda batch: batch[:, 0, 0, :10], test, rank, world_size) for rank in range(world_size)]
    assert torch.tensor(counts).sum(0).tolist() == [101, 100, 100]
