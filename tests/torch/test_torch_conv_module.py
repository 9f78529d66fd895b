"""The complex convolutions' modules, and `convert` on complex models."""

import copy
import io
import re
import sys

import harness
import pytest
from spectral_harness import assert_close, random
from torch_harness import on_each, operators_run, tensor, torch

import portable_kernels as pk
from portable_kernels.accuracy import norm_error

modules = harness.need("portable_kernels.torch")
nn = torch.nn


def _outcome(model, x):
    """The result, and the gradients of x and of every parameter."""
    x = x.detach().requires_grad_()
    y = model(x)
    dy = tensor(random(tuple(y.shape), "complex64", 3), x.device).to(y.dtype)
    return tuple(map(pk.to_numpy, (y, *torch.autograd.grad(y, [x, *model.parameters()], dy))))


def _image(shape, place, dtype="complex64"):
    return tensor(random(shape, dtype), place)


@pytest.fixture(autouse=True)
def _seeded_and_exact(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@on_each
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize(("padding", "stride"), [((2, 1), 2), ("same", 1)])
@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
def test_it_replaces_torchs_layer(place, mode, padding, stride):
    arguments = (4, 14, (3, 2), stride, padding, (1, 3), 2, True, mode, place)
    theirs, ours = nn.Conv2d(*arguments, torch.complex64), modules.ComplexConv2d(*arguments)
    ours.load_state_dict(theirs.state_dict())
    for shape in ((2, 4, 7, 9), (4, 7, 9)):
        assert_close(_outcome(ours, _image(shape, place)), _outcome(theirs, _image(shape, place)))


@on_each
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_each_form_is_constructed_and_converted(place, kind, rank):
    name, shape = f"{kind}{rank}d", (2, 4, *(7, 6, 5)[:rank])
    keywords = {"stride": 2, "padding": 1, "groups": 2, "dilation": 2, "device": place}
    keywords |= {"padding_mode": "circular"} if kind == "Conv" else {"output_padding": 1}
    theirs = getattr(nn, name)(4, 6, 3, **keywords, dtype=torch.complex64)
    constructed = getattr(modules, f"Complex{name}")(4, 6, 3, **keywords)
    constructed.load_state_dict(theirs.state_dict())
    converted, x = modules.convert(copy.deepcopy(theirs)), _image(shape, place)
    assert type(converted) is type(constructed)
    for ours in (constructed, converted):
        with operators_run() as names:
            assert_close(_outcome(ours, x), _outcome(theirs, x))
        assert len(names) == 2
    assert_close(torch.complex(*constructed((x.real, x.imag))), pk.to_numpy(theirs(x)))
    assert_close(torch.jit.script(converted)(x), pk.to_numpy(theirs(x)))
    assert type(modules.revert(converted)) is type(theirs)


def test_a_transposed_layer_takes_an_output_size():
    ours, x = modules.ComplexConvTranspose2d(2, 3, 3, 3), _image((1, 2, 4, 4), "cpu")
    theirs = modules.revert(copy.deepcopy(ours))
    assert_close(ours(x, output_size=(14, 13)), pk.to_numpy(theirs(x, output_size=(14, 13))))
    with pytest.raises(ValueError, match="valid sizes"):
        ours(x, output_size=(15, 13))


def test_it_takes_pairs_and_survives_copies():
    layer, x = (
        modules.ComplexConv2d(3, 8, 3, 1, 1, padding_mode="reflect"),
        _image((2, 3, 6, 7), "cpu"),
    )
    stored = io.BytesIO()
    torch.save(copy.deepcopy(layer), stored)
    loaded = torch.load(io.BytesIO(stored.getvalue()), weights_only=False)
    assert torch.equal(loaded(x), layer(x))
    assert_close(torch.complex(*layer((x.real, x.imag))), pk.to_numpy(layer(x)))
    assert_close(torch.jit.trace(layer, x)(x), pk.to_numpy(layer(x)))
    assert_close(torch.export.export(layer, (x,)).module()(x), pk.to_numpy(layer(x)))


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"dtype": torch.float32}, "must be torch.complex64"),
        ({"precision": "half"}, "precision='half'"),
        ({"in_channels": 4.0}, "in_channels=4.0"),
        ({"groups": 2}, "divisible by groups"),
        ({"padding_mode": "wrap"}, "padding_mode"),
    ],
)
def test_bad_constructor_arguments(keywords, words):
    with pytest.raises(pk.InputError, match=words):
        modules.ComplexConv2d(**{"in_channels": 3, "out_channels": 8, "kernel_size": 3, **keywords})


@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_bad_images_get_torchs_errors(place):
    ours = modules.ComplexConv2d(3, 8, (3,), padding=(2,), padding_mode="reflect", device=place)
    theirs = modules.revert(copy.deepcopy(ours))
    for shape in ((3, 2, 5), (5, 5), (4, 5, 5)):
        x = torch.zeros(shape, dtype=torch.complex64, device=place)
        with pytest.raises(RuntimeError) as error:
            theirs(x)
        with pytest.raises(RuntimeError, match=re.escape(str(error.value))):
            ours(x)


@pytest.mark.parametrize("hook", ["before", "after"])
def test_a_hook_that_is_added_after_convert_runs(hook):
    theirs = harness.need("complexPyTorch.complexLayers").ComplexConv2d(2, 2, 1)
    ours, x = modules.convert(copy.deepcopy(theirs)), _image((1, 2, 3, 3), "cpu")
    for layer in (theirs, ours):
        if hook == "before":
            layer.conv_r.register_forward_pre_hook(lambda layer, inputs: 2 * inputs[0])
        else:
            layer.conv_i.register_forward_hook(lambda layer, inputs, y: y.relu())
    torch.testing.assert_close(ours(x), theirs(x))


@on_each
@pytest.mark.parametrize("bias", [True, False])
def test_complex_pytorchs_layer_is_converted(place, bias):
    library = harness.need("complexPyTorch.complexLayers")
    theirs = nn.Sequential(library.ComplexConv2d(4, 14, 3, 2, 1, 1, 2, bias)).to(place)
    ours = copy.deepcopy(theirs)
    before = list(ours.parameters())
    assert type(modules.convert(ours)[0]) is modules.PairedConv2d
    assert all(a is b for a, b in zip(before, ours.parameters(), strict=True))
    ours.load_state_dict(theirs.state_dict())
    x = _image((2, 4, 7, 9), place)
    assert_close(_outcome(ours, x), _outcome(theirs, x))


@on_each
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(
    "path", ["complexPyTorch.complexLayers.ComplexConvTranspose2d", "torchcvnn.nn.ConvTranspose2d"]
)
def test_transposed_layers_of_two_real_ones_are_converted(place, path, dtype):
    library, name = path.rsplit(".", 1)
    theirs = getattr(harness.need(library), name)(4, 6, 3, 2, 1, 1, 2)
    theirs.to(place, getattr(torch, dtype).to_real())
    ours, x = modules.convert(copy.deepcopy(theirs)), _image((2, 4, 5, 6), place, dtype)
    with operators_run() as names:
        found, wanted = ours(x), theirs(x)
    assert [name for name, _ in names] == ["complex_conv_transpose2d"]
    assert found.dtype == wanted.dtype
    for got, exact in zip(_outcome(ours, x), _outcome(theirs, x), strict=True):
        assert norm_error(got, exact) < 1e-6


def test_what_would_change_is_left_alone(monkeypatch):
    library = harness.need("complexPyTorch.complexLayers")
    hooked, unlike, plain = (library.ComplexConv2d(2, 2) for _ in range(3))
    nn.utils.spectral_norm(hooked.conv_i)
    unlike.conv_i.padding_mode = "reflect"
    subclass = type("Mine", (nn.Conv2d,), {})(2, 2, 1, dtype=torch.complex64)
    model = nn.Sequential(hooked, unlike, subclass, nn.Conv2d(2, 2, 1))
    before = [type(layer) for layer in model.modules()]
    assert [type(layer) for layer in modules.convert(model).modules()] == before
    monkeypatch.setattr(library, "apply_complex", lambda r, i, x: r(x.real) + 1j * i(x.imag))
    assert type(modules.convert(plain)) is library.ComplexConv2d


@pytest.mark.slow
def test_the_example_undoes_undersampling():
    """It exits with 1 unless the converted network improves on its input, as the stock one does."""
    script = harness.ROOT / "examples" / "train_unet.py"
    command = [sys.executable, script, "--size", "32", "--width", "8", "--steps", "150"]
    done = harness.run(
        command, env={"OMP_NUM_THREADS": 1}
    )  # idle ones would spin beside other tests
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ms a step") == 2


class _EachPart(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return torch.complex(self.layer(x.real.clone()), self.layer(x.imag.clone()))


def _made_complex(module, dtype):
    for name, child in module.named_children():
        if isinstance(child, nn.Conv2d):
            sizes = (child.in_channels, child.out_channels, child.kernel_size)
            setattr(module, name, nn.Conv2d(*sizes, child.stride, child.padding, dtype=dtype))
        elif isinstance(child, nn.Linear):
            setattr(module, name, nn.Linear(child.in_features, child.out_features, dtype=dtype))
        elif list(child.children()):
            _made_complex(child, dtype)
        else:
            setattr(module, name, _EachPart(child.to(dtype.to_real())))
    return module


@on_each
@pytest.mark.parametrize(("dtype", "limit"), [("complex64", 1e-5), ("complex128", 1e-12)])
@pytest.mark.slow
def test_a_converted_resnet18(place, dtype, limit):
    """Its gradients have passed up to 20 convolutions each way, on both sides of the comparison."""
    resnet18 = harness.need("torchvision.models").resnet18
    theirs = _made_complex(resnet18(num_classes=10), getattr(torch, dtype)).to(place).eval()
    ours = modules.convert(copy.deepcopy(theirs))
    assert sum(type(layer) is modules.ComplexConv2d for layer in ours.modules()) == 20
    x = _image((2, 3, 40, 40), place, dtype)
    assert norm_error(_outcome(ours, x), _outcome(theirs, x)) < limit
