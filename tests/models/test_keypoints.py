import pytest
import torch
from torch.testing import assert_close

from worldmodel.models.convolutions import ImageEncoder
from worldmodel.models.keypoints import Blobs, Keypoints
from worldmodel.settings.networks import Layer, LayerStyle


def test_a_keypoint_is_where_its_heat_is():
    keypoints = Keypoints(7, 2, 2, LayerStyle())
    keypoints.heat.weight.data, keypoints.mix = 100 * torch.eye(2), torch.nn.Identity()
    features = torch.zeros(1, 7, 7, 2)
    features[0, 0, 5, 0] = features[0, 3, 1, 1] = features[0, 4, 1, 1] = 1
    rows, columns = keypoints(features)[0, :4].view(2, 2) + 3
    assert_close(rows, torch.tensor([0, 3.5]))
    assert_close(columns, torch.tensor([5.0, 1]))


def test_blobs_are_a_sum_of_gaussians():
    torch.manual_seed(0)
    blobs, features = Blobs(5, (9, 9, 2), 3), 5 * torch.randn(4, 5)
    described = blobs.describe(features).view(4, 3, 6)
    places = torch.cartesian_prod(blobs.line, blobs.line)
    expected = torch.zeros(4, 81, 2)
    for image, parts in zip(expected, described.detach(), strict=True):
        for centre, sharpness, colour in (part.chunk(3) for part in parts):
            distance = (places - centre / 2) * (1.3 + sharpness / 2).exp()
            image += 3 * colour * (-distance.square().sum(1, keepdim=True)).exp()
    assert_close(blobs(features), expected.view(4, 9, 9, 2))


def test_positions_are_learned_without_labels_and_hold_in_new_places():
    torch.manual_seed(0)
    line = torch.linspace(-1, 1, 16)
    places = 1.4 * torch.rand(140, 2) - 0.7
    rows, columns = (-((line - places[..., None]) / 0.15).square()).exp().unbind(1)
    images = 5 * (rows[:, :, None] * columns[:, None])[..., None]
    encoder = ImageEncoder((16, 16, 1), [Layer(4, 4, 2)], LayerStyle(), keypoints=4)
    network = torch.nn.Sequential(encoder, Blobs(encoder.size, (16, 16, 1), 4))
    adam = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(300):
        adam.zero_grad()
        (network(images[:40]) - images[:40]).square().mean().backward()
        adam.step()
    unseen = images[40:]
    assert (network(unseen) - unseen).square().mean() < 0.2 * unseen.var()


@pytest.mark.parametrize("side", [16, 32, 42, 64])
def test_the_encoder_sees_to_the_edge_of_an_image_that_fits(side):
    encoder = ImageEncoder((side, side, 1), [Layer(4, 4, 2)], LayerStyle(), keypoints=4)
    images = torch.randn(1, side, side, 1, requires_grad=True)
    encoder(images).square().sum().backward()
    assert images.grad[0, -1].any()
    assert images.grad[0, :, -1].any()


@pytest.mark.parametrize("side", [4, 32])
def test_the_encoder_tells_plain_colours_apart(side):
    torch.manual_seed(0)
    encoder = ImageEncoder((side, side, 3), [Layer(16, 4, 2)], LayerStyle(), keypoints=4)
    red, green, _ = encoder(torch.eye(3)[:, None, None].expand(3, side, side, 3))
    assert (red - green).norm() > 0.1
