import copy

import numpy as np
import pytest
import torch
from torch import nn

import xornet
from xornet import ModelError, SettingError
from xornet.torch import BinaryConv1d, BinaryConv2d, BinaryLinear, Sign, XnorBlock, binarize, sign
from xornet.torch.networks import NETWORKS


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_statistics(module):
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            for values in norm.running_mean, norm.weight.data, norm.bias.data:
                values.normal_()
    return module


def convert(module, x, atol=1e-4):
    """Checks the reference and the engine against PyTorch on another batch, and gives the precisions."""
    model = xornet.from_torch(module, x[:1])
    with torch.no_grad():
        expected = copy.deepcopy(module).eval()(x).numpy()
    for found in model.graph.forward(x.numpy()), model.run(x.numpy()):
        np.testing.assert_allclose(found, expected, atol=atol * np.abs(expected).max(), rtol=0)
    return [
        precision
        for value in range(len(model.graph.sizes))
        if (precision := model.graph.precision(value))
    ]


def test_sign_and_its_straight_through_gradient():
    x = torch.tensor([-1.5, -1, -1e-30, -0.0, 0, 1, 1.001], requires_grad=True)
    sign(x).sum().backward()
    assert sign(x).tolist() == [-1, -1, -1, 1, 1, 1, 1]
    assert x.grad.tolist() == [0, 1, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("training", [True, False])
def test_a_layer_worked_by_hand(training):
    x = torch.tensor([[2.0, -4.0]])
    for options, expected in (
        ({}, 1.0),
        ({"precision": "binary-weight"}, 3.0),
        ({"k_factor": True}, 3.0),
    ):
        layer = BinaryLinear(2, 1, **options).train(training)
        layer.load_state_dict(
            {"weight": torch.tensor([[0.25, -0.75]]), "bias": torch.tensor([10.0])}
        )
        assert layer(x).item() == expected + 10


@pytest.mark.parametrize("seed", range(4))
def test_random_networks_with_ties_agree_exactly(seed):
    random, layers, channels = np.random.default_rng(seed), [], 3
    for outputs in random.choice([1, 33, 63, 65, 96], 3).tolist():
        kernel, stride, padding = (
            tuple(random.integers(1, high + 1, 2).tolist()) for high in (3, 2, 2)
        )
        conv = BinaryConv2d(
            channels,
            outputs,
            kernel,
            stride,
            padding,
            bias=False,
            pad_value=int(random.integers(-1, 2)),
        )
        conv.weight.data = conv.weight.data.sign()
        norm, channels = nn.BatchNorm2d(outputs, eps=2.0**-30), outputs
        norm.running_mean.random_(-2, 3)
        norm.weight.data.random_(-1, 2)
        layers += conv, *[nn.MaxPool2d(2, 1)] * int(random.integers(2)), norm
    x = torch.randint(-2, 3, (4, 3, 24, 23)).float()
    assert convert(nn.Sequential(*layers, Sign()), x, atol=0) == ["xnor"] * 3


def test_the_k_factor_makes_the_output_follow_the_inputs_size():
    module = nn.Sequential(
        BinaryConv2d(6, 4, 3, 2, 1, bias=False, k_factor=True),
        nn.Flatten(),
        BinaryLinear(64, 3, False, k_factor=True),
    )
    x = torch.randn(3, 6, 8, 8)
    assert convert(module, x).count("xnor") == 2
    model = xornet.from_torch(module, x)
    np.testing.assert_array_equal(model.run(2 * x), 2 * model.run(x))


class ReActUnit(nn.Module):
    """With the layers as their authors' own code writes them, not xornet's."""

    def __init__(self, channels):
        super().__init__()
        self.shifts = nn.Parameter(torch.randn(3, 1, channels, 1, 1) / 4)
        self.weights = nn.Parameter(torch.randn(channels * channels * 9, 1) / 100)
        self.norm, self.prelu = nn.BatchNorm2d(channels), nn.PReLU(channels)

    def forward(self, x):
        z = x + self.shifts[0].expand_as(x)
        below, inside = (z < 0).type(torch.float32), (z.abs() < 1).type(torch.float32)
        soft = inside * (2 * z + z * z * (2 * below - 1)) + (1 - inside) * (1 - 2 * below)
        z = torch.sign(z).detach() - soft.detach() + soft
        real = self.weights.view(x.shape[1], x.shape[1], 3, 3)
        self.binary = (
            (real.abs().mean((1, 2, 3), keepdim=True) * real.sign()).detach()
            - real.clamp(-1, 1).detach()
            + real.clamp(-1, 1)
        )
        y = self.norm(nn.functional.conv2d(z, self.binary, padding=1)) + x
        return self.prelu(y + self.shifts[1].expand_as(y)) + self.shifts[2].expand_as(y)


def test_users_own_binary_layers_are_packed():
    module = with_statistics(
        nn.Sequential(
            nn.Conv2d(3, 8, 3), ReActUnit(8), ReActUnit(8), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        )
    )
    x = torch.randn(3, 3, 9, 9)
    module(x)
    model = xornet.from_torch(module, x)
    assert model.summary().count("packed: XOR") == 2
    assert module.training


@pytest.mark.parametrize(
    ("name", "precision", "binary_layers"),
    [
        ("convnet", "xnor", 4),
        ("convnet", "binary-weight", 4),
        ("vgg-small", "xnor", 5),
        ("bireal18", "xnor", 16),
    ],
)
def test_the_named_networks_convert(name, precision, binary_layers):
    module = with_statistics(NETWORKS[name].build((3, 13, 11), 5, precision))
    assert convert(module, torch.randn(2, 3, 13, 11)).count(precision) == binary_layers


def lenet():
    features = nn.Sequential(
        nn.Conv2d(1, 6, 3), nn.ReLU(), nn.Conv2d(6, 8, 3, groups=2), nn.BatchNorm2d(8), nn.ReLU()
    )
    return nn.Sequential(features, nn.Flatten(), nn.Linear(128, 20), nn.ReLU(), nn.Linear(20, 2))


def test_binarize_keeps_the_ends_the_state_dict_and_the_original():
    original = lenet()
    module = binarize(original)
    assert [type(layer) for layer in (module[0][0], module[0][2], module[2], module[4])] == [
        nn.Conv2d,
        BinaryConv2d,
        BinaryLinear,
        nn.Linear,
    ]
    assert type(original[2]) is nn.Linear
    original.load_state_dict(module.state_dict())
    assert convert(module, torch.randn(3, 1, 8, 8)) == ["float", "xnor", "xnor", "float"]
    assert type(binarize(original, "binary-weight", keep=["2"])[2]) is nn.Linear
    with pytest.raises(SettingError, match="keep names"):
        binarize(original, keep=["absent"])


@pytest.mark.parametrize("precision", ["xnor", "binary-weight"])
def test_binarize_reaches_one_dimensional_convolutions_and_they_are_packed(precision):
    inner = nn.Conv1d(8, 70, 3, padding=1), nn.BatchNorm1d(70), nn.Conv1d(70, 6, 2, 2, dilation=2)
    original = nn.Sequential(nn.Conv1d(2, 8, 3), nn.ReLU(), *inner, nn.Flatten(), nn.Linear(30, 2))
    module, x = with_statistics(binarize(original, precision)), torch.randn(3, 2, 14)
    assert [type(module[at]) for at in (0, 2, 4)] == [nn.Conv1d, BinaryConv1d, BinaryConv1d]
    assert convert(module, x) == ["float", precision, precision, "float"]
    assert xornet.from_torch(module, x).summary().count("not packed") == 2


@pytest.mark.parametrize("options", [{"pad_value": -1}, {"k_factor": True}])
def test_a_one_dimensional_convolution_is_a_two_dimensional_one_of_height_one(options):
    line = BinaryConv1d(5, 4, 3, 2, 1, **options).eval()
    plane = BinaryConv2d(5, 4, (1, 3), (1, 2), (0, 1), **options).eval()
    plane.load_state_dict({"weight": line.weight[:, :, None], "bias": line.bias})
    x = torch.randn(2, 5, 9)
    torch.testing.assert_close(line(x), plane(x[:, :, None])[:, :, 0])
    assert convert(line, x).count("xnor") == 1


class OwnLinear(nn.Linear):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv3d(4, 4, 1),
        lambda: nn.ConvTranspose2d(4, 4, 1),
        lambda: OwnLinear(4, 4),
        lambda: nn.LSTM(4, 4),
        lambda: nn.MultiheadAttention(4, 2),
        lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Embedding(4, 4)),
    ],
)
def test_binarize_leaves_no_inner_weights_real_unless_it_is_told_to(make):
    layer = make()
    module = nn.Sequential(nn.Linear(4, 4), layer, nn.Linear(4, 4), nn.Linear(4, 4))
    with pytest.raises(SettingError, match=rf"'1' \({type(layer).__name__}\).*keep=\['1'"):
        binarize(module)
    kinds = [type(each) for each in binarize(module, keep=["1"])]
    assert kinds == [nn.Linear, type(layer), BinaryLinear, nn.Linear]


def test_binarize_passes_over_norms_binary_layers_and_an_embedding_in_front():
    others = nn.LayerNorm((4, 4)), nn.PReLU(4), nn.BatchNorm1d(4), BinaryLinear(4, 4)
    linear = [nn.Linear(4, 4) for _ in range(3)]
    module = nn.Sequential(nn.Embedding(9, 4), *linear[:2], *others, linear[2])
    result = binarize(module, "binary-weight")
    assert [at for at in range(8) if type(result[at]) is not type(module[at])] == [2]


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_blocks_learn_under_autocast_with_their_weights_clipped(device):
    module = nn.Sequential(
        nn.Conv2d(1, 16, 3), XnorBlock(16, 16, pool=2), nn.Flatten(), nn.Linear(144, 2)
    ).to(device)
    y = torch.arange(64, device=device) % 2
    x = torch.randn(64, 1, 8, 8, device=device) + y[:, None, None, None]
    optimiser = torch.optim.Adam(module.parameters(), 0.1)
    for _ in range(40):
        with torch.autocast(device, torch.bfloat16):
            loss = nn.functional.cross_entropy(module(x), y)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    module(x)
    assert module[1][1].weight.abs().max() <= 1
    assert (xornet.from_torch(module, x).predict(x.cpu()) == y.cpu().numpy()).mean() > 0.9


def test_a_conversion_that_differs_or_cannot_be_done_is_refused():
    class Changing(nn.Linear):
        def forward(self, x):
            return super().forward(x) * (1 if torch.onnx.is_in_onnx_export() else 2)

    with pytest.raises(ModelError, match="differs from the module"):
        xornet.from_torch(Changing(3, 2), torch.randn(4, 3))
    with pytest.raises(ModelError, match="Softplus"):
        xornet.from_torch(nn.Softplus(), torch.randn(4, 3))


def test_binarize_refuses_a_relu_call_that_would_make_every_sign_positive():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.c = (nn.Linear(4, 4) for _ in range(3))

        def forward(self, x):
            return self.c(torch.relu(self.b(nn.functional.relu(self.a(x)).flatten(1))))

    with pytest.raises(xornet.SettingError, match="as a function before 'b'"):
        binarize(Net())
    assert isinstance(binarize(Net(), "binary-weight").b, BinaryLinear)


@pytest.mark.parametrize(
    "layer",
    [
        nn.GELU(),
        nn.GELU("tanh"),
        nn.SELU(),
        nn.LayerNorm([8, 5, 6]),
        nn.LayerNorm(6),
        nn.Upsample(scale_factor=2),
        nn.Upsample((15, 9)),
        nn.PixelShuffle(2),
    ],
    ids=str,
)
def test_layers_of_small_real_networks_come_through(layer):
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Conv2d(3, 8, 1), layer).eval(), 3 * torch.randn(4, 3, 5, 6)
    found = xornet.from_torch(module, x).run(x.numpy())
    np.testing.assert_allclose(found, module(x).detach(), rtol=1e-5, atol=1e-5)
