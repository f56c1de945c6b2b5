"""Accuracy on the test set, sharded over the ranks."""

from __future__ import annotations

from typing import Callable, NamedTuple

import torch
from torch.nn import functional as F

from hpcjobs.runtime.group import Group

from .batches import normalise
from .datasets import Images
from .learner import Learner

_BATCH_SIZE = 125

Classifier = Callable[[torch.Tensor], torch.Tensor]


class Accuracy(NamedTuple):
    plain: float
    mirrored: float  # From the summed logits of each image and its mirror image.
    augmented: float  # From all views: those two, or six.


def evaluate(learner: Learner, test: Images, group: Group, views: int) -> Accuracy:
    learner.adopt_first_ranks_buffers()
    spread = learner.spread
    learner.model.eval()
    counts = count_correct(
        lambda images: spread.for_evaluation(spread.ready(images)), test, group.rank, group.size, views
    )
    learner.model.train()
    return Accuracy(*(count / len(test.labels) for count in group.sum(counts)))


def count_correct(classify: Classifier, test: Images, rank: int, world_size: int, views: int = 2) -> list[int]:
    """This rank's count for each accuracy. Ranks take turns at whole batches, so any number computes the same."""
    correct = torch.zeros(len(Accuracy._fields), dtype=torch.long, device=test.labels.device)
    batches = torch.split(torch.arange(len(test.labels), device=correct.device), _BATCH_SIZE)
    with torch.no_grad():
        for indices in batches[rank::world_size]:
            guesses = _logits(classify, normalise(test.take(indices)), views).argmax(dim=2)
            correct += (guesses.to(correct.device) == test.labels[indices]).sum(dim=1)
    return correct.tolist()


def _logits(classify: Classifier, images: torch.Tensor, views: int) -> torch.Tensor:
    """For each accuracy. The four more views are shifted diagonally by a pixel, and count half as much."""
    plain = classify(images)
    mirrored = augmented = plain + classify(images.flip(3))
    if views > 2:
        padded = F.pad(images, [1, 1, 1, 1], mode="reflect")
        for shifted in (padded[:, :, :-2, :-2], padded[:, :, 2:, 2:]):
            augmented = augmented + (classify(shifted) + classify(shifted.flip(3))) / 2
    return torch.stack([plain, mirrored, augmented])
