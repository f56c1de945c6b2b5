"""The preset `best` takes hours on a CPU, so these tests pin its arithmetic in place of its accuracy."""

import json
from pathlib import Path

import torch
from torch.nn import functional as F

from hpcjobs import runtime
from hpcjobs.workloads.cifar.datasets import Split, make_synthetic
from hpcjobs.workloads.cifar.evaluation import count_correct
from hpcjobs.workloads.cifar.learner import Learner
from hpcjobs.workloads.cifar.models import build_model
from hpcjobs.workloads.cifar.options import parse_options

BATCH_SIZE, STEPS, BIAS_STEPS = 4, 6, 2


class Published:
    """The net and its training with airbench94's numbers, in that work's units: a summed loss, and logits over 256."""

    def __init__(self, model):
        weights = [each.detach().clone().requires_grad_() for each in model.parameters() if each.requires_grad]
        self.whitening = model[0].weight
        self.first_bias, self.filters, self.biases = weights[0], weights[1:-1:2], weights[2:-1:2]
        self.head = (weights[-1].detach() * 256 / 9).requires_grad_()
        self.means = [torch.zeros_like(bias) for bias in self.biases]
        self.velocities = {}

    def loss(self, images, labels):
        features = F.gelu(F.conv2d(images, self.whitening, self.first_bias))
        for index, (filters, bias, mean) in enumerate(zip(self.filters, self.biases, self.means, strict=True)):
            features = F.max_pool2d(F.conv2d(features, filters, padding=1), 1 if index % 2 else 2)
            features = F.gelu(F.batch_norm(features, mean, torch.ones_like(mean), None, bias, True, momentum=0.4))
        logits = F.max_pool2d(features, 3).flatten(1) @ self.head.t() / 256
        return F.cross_entropy(logits, labels, label_smoothing=0.2, reduction="sum")

    def nesterov(self, weight, gradient, momentum):
        self.velocities[weight] = momentum * self.velocities.get(weight, 0) + gradient
        weight.grad = None
        return gradient + momentum * self.velocities[weight]

    @torch.no_grad()
    def update(self, step):
        left, left_for_bias = 1 - step / STEPS, max(0, 1 - step / BIAS_STEPS)
        plain = [(self.head, 0.67, left), (self.first_bias, 0.053, left_for_bias)]
        for weight, rate, share in plain + [(bias, 0.053, left) for bias in self.biases]:
            weight -= share * self.nesterov(weight, rate * weight.grad + 2e-6 * BATCH_SIZE * weight, 0.85)
        for weight in self.filters:
            x = self.nesterov(weight, weight.grad, 0.6).flatten(1)
            x = x / x.norm()
            for _ in range(3):
                gram = x @ x.t()
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
            weight.copy_(weight * len(weight) ** 0.5 / weight.norm() - 0.24 * left * x.view(weight.shape))


def test_best_trains_by_the_published_numbers():
    options, data = parse_options(["--preset", "best", "--batch-size", str(BATCH_SIZE)]), make_synthetic()
    model = build_model(options, data).double()  # Doubles keep rounding out of max pooling.
    published = Published(model)
    assert [len(filters) for filters in published.filters] == [64, 64, 256, 256, 256, 256]
    with runtime.start(device="cpu") as job:
        learner = Learner(job, options, model, data.train, STEPS)
        for step in range(BIAS_STEPS + 1):
            images, labels = learner.batch_at(step)
            learner.learn(images.double(), labels)
            published.loss(images.double(), labels).backward()
            published.update(step)
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    filters = [weight for weight in model.parameters() if weight.dim() == 4][1:]
    ours = [model[0].bias, model[-1].linear.weight * 256 / 9, *filters]
    ours += [norm.bias for norm in norms] + [norm.running_mean for norm in norms]
    expected = [published.first_bias, published.head, *published.filters, *published.biases, *published.means]
    for one, other in zip(ours, expected, strict=True):
        assert (one - other).norm() < 1e-3 * other.norm()


def test_the_four_shifted_views_together_count_as_much_as_the_other_two():
    def guess(plain_vote):
        images = torch.full((1, 32, 32, 3), 120, dtype=torch.uint8)
        images[0, 5, [5, 26], 0] += plain_vote
        images[0, [4, 4, 6, 6], [4, 25, 6, 27], 1] += torch.tensor([4, 8, 12, 16], dtype=torch.uint8)
        return count_correct(lambda batch: batch[:, :2, 5, 5], Split(images, torch.tensor([1])), 0, 1, views=6)

    assert guess(plain_vote=9) == [0, 0, 1]
    assert guess(plain_vote=11) == [0, 0, 0]


def test_best_states_its_views_beside_the_plain_accuracy(cifar, data):
    result = cifar("--preset best --batch-size 4 --max-steps 1")
    metrics = json.loads(Path("metrics.json").read_text())
    assert (metrics["test_views"], metrics["deterministic"]) == (6, True)
    assert f"accuracy {metrics['accuracy']:.2%} on CIFAR-10 (" in result.out
    assert f"{metrics['accuracy_augmented']:.2%} with 6 mirrored and shifted views" in result.out
