import pytest
import torch
from torch.nn import functional as F

from hpcjobs.runtime import compat
from hpcjobs.workloads.cifar.fast_net import PadForPooling, Whitening
from hpcjobs.workloads.cifar.muon import Muon, orthogonalise
from hpcjobs.workloads.cifar.presets import PRESETS


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("side", [4, 7, 15, 16])
def test_skipping_what_pooling_drops_changes_nothing(side):
    features, filters = torch.randn(2, 3, side, side), torch.randn(4, 3, 3, 3)
    spared = F.conv2d(PadForPooling()(features), filters)
    assert spared.shape[-1] == side // 2 * 2
    assert torch.allclose(F.max_pool2d(spared, 2), F.max_pool2d(F.conv2d(features, filters, padding=1), 2), atol=1e-5)


def test_whitened_patches_are_uncorrelated():
    images = torch.randn(50, 3, 32, 32) + torch.randn(50, 1, 1, 1)
    patches = F.conv2d(images, Whitening(images).weight[:12], stride=2).transpose(0, 1).flatten(1)
    assert torch.allclose(patches @ patches.t() / patches.shape[1], torch.eye(12), atol=0.01)


def test_orthogonalising_evens_out_the_singular_values_and_keeps_the_directions():
    matrix = torch.zeros(3, 8)
    matrix[0, 1], matrix[1, 4], matrix[2, 2] = 100, -20, 5
    result, zeros = matrix.clone(), torch.zeros(3, 8)
    orthogonalise([result, zeros])
    assert torch.equal(result.sign(), matrix.sign())
    assert all(0.6 < value < 1.25 for value in result[result != 0].abs())
    assert torch.equal(zeros, torch.zeros(3, 8))


@pytest.mark.skipif(compat.VERSION < (2, 3), reason="this torch has no loss scaler for the CPU")
def test_muon_undoes_loss_scaling_and_takes_an_overflow_as_no_gradient():
    start, first, third = torch.randn(3, 4, 2, 3, 3)

    def trained(gradients, scaler):
        weight = torch.nn.Parameter(start.clone())
        muon = Muon([weight], lr=0.1, momentum=0.7)
        for gradient in gradients:
            muon.zero_grad()
            scaler.scale((weight * gradient).sum()).backward()
            scaler.step(muon)
            scaler.update()
        return weight

    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    scaled = trained([first, first * float("inf"), third], scaler)
    assert torch.allclose(scaled, trained([first, first * 0, third], compat.grad_scaler(enabled=False)))
    assert scaler.get_scale() == 512


def test_images_grow_to_full_size():
    sides = [32 * PRESETS["default"].scale_at(step, 100) for step in (0, 29, 30, 54, 56, 99)]
    assert sides == [24, 24, 28, 28, 32, 32]
