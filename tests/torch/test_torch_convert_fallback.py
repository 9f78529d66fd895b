"""When a module takes the kernels, and that it is the original otherwise."""

import copy
import multiprocessing
import warnings

import pytest
from convert_harness import (
    BOXES,
    NORMS,
    assert_close,
    complexes,
    each_layer,
    make,
    nn,
    of_transformers,
    vision,
)
from neuralop_harness import Stock
from torch_harness import kernels_run, torch

import portable_kernels as pk
from portable_kernels.torch import convert

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@each_layer
@pytest.mark.slow
def test_a_compiled_layer_takes_the_kernels_if_forced(name, monkeypatch):
    original, ours, arguments = make(name)
    torch.compiler.reset()
    with kernels_run():
        found = torch.compile(ours, backend="eager", fullgraph=True)(*arguments)
    assert_close(found, original(*arguments))
    monkeypatch.delenv("PORTABLE_KERNELS_ALWAYS")
    torch.compiler.reset()
    with kernels_run(name not in NORMS):
        assert_close(torch.compile(ours, backend="eager", fullgraph=True)(*arguments), found)


@each_layer
def test_without_a_device_a_layer_gives_the_originals_bits(name, monkeypatch):
    monkeypatch.setattr("portable_kernels.torch.fallback._host_device", lambda *_: "")
    original, ours, arguments = make(name)
    with kernels_run(False):
        assert torch.equal(ours(*arguments), original(*arguments))


@pytest.mark.parametrize("name", ["Llama", "T5"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_the_fallback_rounds_as_transformers_does(name, dtype, monkeypatch):
    monkeypatch.setattr("portable_kernels.torch.fallback._host_device", lambda *_: "")
    original, ours, (x,) = make(name)
    for own in (x, x.half(), x.bfloat16(), x.double()):
        assert_close(ours.to(dtype)(own), original.to(dtype)(own), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("layer", "shape", "dtype", "on_kernels"),
    [
        (lambda: nn.LayerNorm(1024), (64, 1024), torch.float, False),
        (lambda: nn.LayerNorm(1024), (8192, 1024), torch.float, True),
        (lambda: nn.RMSNorm(1024), (4, 1024), torch.float, True),
        (lambda: nn.RMSNorm(1024), (128, 1024), torch.float, False),
        (lambda: Stock(1, 1, 2048), (1, 1, 4096), torch.float, True),
        (lambda: Stock(1, 1, 2048), (1, 1, 2**19), torch.float, False),
        (lambda: Stock(1, 1, 16), (1, 1, 64), torch.float, True),
        (lambda: nn.Conv2d(64, 64, 3, dtype=torch.cfloat), (1, 64, 4, 4), torch.cfloat, False),
        (lambda: nn.Conv2d(4, 4, 3, dtype=torch.cfloat), (1, 4, 4, 4), torch.cfloat, True),
    ],
)
@pytest.mark.slow
def test_the_rule_on_a_cpu(intel, monkeypatch, layer, shape, dtype, on_kernels):
    monkeypatch.delenv("PORTABLE_KERNELS_ALWAYS")
    original, x = layer(), torch.randn(shape, dtype=dtype)
    with kernels_run(on_kernels) as calls, torch.no_grad():
        assert_close(convert(copy.deepcopy(original))(x), original(x))
    assert all(device.kind == "cpu" for device in calls)


def test_a_cpu_tensor_stays_on_the_cpu_unless_a_device_is_named(monkeypatch, cpu):
    from dataclasses import replace

    from portable_kernels.torch import fallback

    gpu = replace(cpu, profile=replace(cpu.profile, kind="discrete"))
    monkeypatch.setattr(fallback.discovery, "opencl_devices", lambda: [gpu, cpu])
    choose = fallback._host_device.__wrapped__
    assert choose(None, True) == "cpu"
    monkeypatch.setenv("PORTABLE_KERNELS_DEVICE", "gpu")
    assert choose(None, True) is None
    monkeypatch.setenv("PORTABLE_KERNELS_DEVICE", "nothing")
    with pytest.raises(pk.InputError, match="matches no device"):
        make("RMSNorm")[1](torch.ones(8))
    monkeypatch.setenv("PORTABLE_KERNELS_ALWAYS", "yes")
    with pytest.raises(pk.InputError, match="must be 1 or 0"):
        make("RMSNorm")[1](torch.ones(8))


@pytest.mark.parametrize("name", ["LayerNorm", "MVN"])
def test_a_layer_that_names_the_cpu_compiles(name, monkeypatch, cpu):
    monkeypatch.setattr("portable_kernels.torch.fallback._host_device", lambda *_: "cpu")
    layer, x = getattr(pk.torch, name)(1), torch.randn(3, 1)
    torch.compiler.reset()
    with kernels_run():
        assert_close(torch.compile(layer, backend="eager", fullgraph=True)(x), layer(x))


def test_devices_that_the_kernels_lack(monkeypatch):
    from portable_kernels.torch import fallback

    assert fallback._device("mps", True) == fallback._NOWHERE
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert not fallback._has_backend.__wrapped__("cuda")
    _, ours, (x,) = make("LayerNorm")
    assert ours.to("meta")(x.to("meta")).is_meta


def test_arguments_that_only_torch_takes():
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            y = super().__torch_function__(function, types, args, kwargs)
            return 2 * y if function is nn.functional.layer_norm else y

    x, maps = 3 * torch.randn(2, 8), torch.rand(1, 2, 8, 8)
    with warnings.catch_warnings(action="ignore"):
        quantised = [torch.quantize_per_tensor(t, 0.25, 0, torch.quint8) for t in (maps, BOXES)]
    for layer, *arguments in [
        (nn.LayerNorm(8, eps=-0.01), x),
        (nn.RMSNorm(8, elementwise_affine=False), complexes(2, 8)),
        (nn.LayerNorm(8), x.as_subclass(Doubling)),
        (vision.ops.RoIAlign(2, 0.25, 2), *quantised),
        (of_transformers("llama", "LlamaRMSNorm"), x[:, :1]),
        (Stock(2, 2, 4), torch.arange(16).view(1, 2, 8)),
        (Stock(2, 2, 4), x[:, None]),
    ]:
        with kernels_run(False):
            assert_close(convert(copy.deepcopy(layer))(*arguments), layer(*arguments))


def test_a_box_of_no_image_is_still_refused():
    _, ours, (x, boxes) = make("RoIAlign")
    with pytest.raises(pk.InputError, match="batch index"):
        ours(x, boxes + 1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_forked_worker():
    original, ours, (x,) = make("LayerNorm")
    with kernels_run():
        ours.requires_grad_(False)(x)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    (found,) = torch.utils.data.DataLoader([x], None, collate_fn=ours, **options)
    assert torch.equal(found, original(x))


def test_calls_that_only_the_kernels_take_run_at_any_size(monkeypatch):
    monkeypatch.delenv("PORTABLE_KERNELS_ALWAYS")
    original, ours, (x,) = make("LayerNorm")
    assert_close(ours(x.double()), original.double()(x.double()))
    original, ours, (x, boxes) = make("RoIAlign")
    assert_close(ours(x, boxes.double()), original(x, boxes))


@pytest.mark.parametrize(
    ("grid", "shape", "options"),
    [
        ((7, 8), None, {}),
        ((5, 4), (8, 7), {"separable": True}),
        ((9, 8), (3, 4), {}),
        ((6, 3), (7, 8), {"complex_data": True}),
    ],
)
def test_a_constructed_spectral_layer_falls_back_on_torchs_fft(grid, shape, options, monkeypatch):
    layer = pk.torch.SpectralConv(2, 2, (6, 6), **options)
    x = complexes(2, 2, *grid) if layer.complex_data else torch.randn(2, 2, *grid)
    with kernels_run():
        wanted = layer(x, shape)
    monkeypatch.setattr("portable_kernels.torch.fallback._host_device", lambda *_: "")
    with kernels_run(False):
        assert_close(layer(x, shape), wanted)
