"""`SpectralConv` beside neuraloperator's."""

import copy
import io
import sys
import warnings

import numpy as np
import pytest
from neuralop_harness import Stock, assert_same, neuralop
from spectral_harness import assert_close
from torch_harness import on_each, torch

import portable_kernels as pk
from portable_kernels.ops.spectral import reference
from portable_kernels.torch import SpectralConv, convert


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def _pair(*arguments, **keywords):
    ours, stock = (kind(*arguments, **keywords) for kind in (SpectralConv, Stock))
    ours.load_state_dict(stock.state_dict())
    return ours, stock


@on_each
@pytest.mark.parametrize(
    ("grid", "n_modes", "options"),
    [
        ((17,), 8, {}),
        ((8, 11), (5, 6), {"bias": False}),
        ((6, 4, 8), (4, 8, 16), {}),
        ((12, 12), (4, 4), {"max_n_modes": (8, 8)}),
        ((12, 12), (5, 4), {"max_n_modes": (8, 5)}),
        ((4, 4), (7, 8), {"max_n_modes": (10, 9)}),
        ((8, 8), (4, 4), {"separable": True}),
        ((16,), 8, {"resolution_scaling_factor": 1.5}),
        ((8, 16), (4, 12), {"resolution_scaling_factor": [1, 0.5], "fft_norm": "ortho"}),
        ((16,), 8, {"resolution_scaling_factor": 2, "fft_norm": "backward"}),
        ((8, 8), (4, 6), {"factorization": "tucker", "implementation": "factorized"}),
        ((8, 8), (4, 6), {"factorization": "cp", "separable": True}),
        ((8, 8), (4, 6), {"factorization": "tt"}),
    ],
)
def test_the_stock_layers_numbers(place, grid, n_modes, options):
    ours, stock = _pair(3, 3, n_modes, **options)
    assert_same(ours.to(place), stock, torch.randn(2, 3, *grid))


def test_the_same_seed_gives_the_same_parameters():
    states = []
    for kind in (SpectralConv, Stock):
        torch.manual_seed(5)
        states.append(kind(2, 3, (4, 4)).state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("way", ["conv_module", "convert"])
def test_a_whole_fno_and_its_checkpoint(way, tmp_path):
    settings = {"n_modes": (8, 8), "in_channels": 1, "out_channels": 1, "hidden_channels": 6}
    stock = neuralop.FNO(**settings)
    if way == "convert":
        ours = copy.deepcopy(stock)
        before = list(ours.parameters())
        assert convert(ours) is ours
        assert all(a is b for a, b in zip(before, ours.parameters(), strict=True))
    else:
        stock.save_checkpoint(tmp_path, "model")
        ours = neuralop.FNO(**settings, conv_module=SpectralConv)
        ours.load_checkpoint(tmp_path, "model")
    assert all(type(conv) is SpectralConv for conv in ours.fno_blocks.convs)
    x = torch.randn(2, 1, 12, 10)
    assert_same(ours, stock, x)
    ours.n_modes = stock.n_modes = (4, 6)
    assert_same(ours, stock, x, output_shape=(12, 14))


@pytest.mark.parametrize(
    ("grid", "options", "words"),
    [
        ((5, 4), {}, "odd size"),
        ((8, 8), {"complex_data": True}, "complex data"),
        ((8, 8), {"resolution_scaling_factor": 2}, "resizing"),
    ],
)
def test_a_constructed_layer_follows_numpy_and_warns_once_after_loading(grid, options, words):
    ours, stock = _pair(2, 3, (4, 4), **options)
    x = torch.randn(2, 2, *grid, dtype=torch.complex64 if ours.complex_data else torch.float32)
    other, unloaded = copy.deepcopy(ours), SpectralConv(2, 3, (4, 4), **options)
    with pytest.warns(UserWarning, match=f"{words}.*convert") as caught:
        y, *_ = ours(x), ours(x), other(x), other(x), unloaded(x)
    assert len(caught) == 2
    arrays = map(pk.to_numpy, (x, ours.weight.to_tensor(), ours.bias.flatten()))
    assert_close(y, reference.spectral_conv(*arrays, output_shape=y.shape[2:]))
    assert (stock(x) - y).norm() > 0.1 * y.norm()


def test_a_loaded_layer_warns_within_a_compiled_graph():
    ours, x = _pair(2, 3, (4, 4))[0], torch.randn(2, 2, 5, 4)
    compiled = torch.compile(ours, backend="eager", fullgraph=True)
    with pytest.warns(UserWarning, match="odd size") as caught:
        assert torch.equal(compiled(x), compiled(x))
    assert sum("odd size" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize(("precision", "bias"), [("half", False), ("mixed", True)])
def test_half_precision_off_powers_of_two(precision, bias):
    conv = SpectralConv(1, 1, (4, 4, 4), fno_block_precision=precision, bias=bias, init_std=0)
    conv.weight.to_tensor().data.fill_(1)
    y = conv(torch.ones(1, 1, 20, 20, 10))
    assert y.dtype == (torch.float32 if bias else torch.float16)
    torch.testing.assert_close(y, torch.ones_like(y))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n_modes": (4, 4, 4, 4, 4)}, "5 axes"),
        ({"n_modes": (4, -1)}, "n_modes="),
        ({"max_n_modes": (4, 4, 4)}, "max_n_modes="),
        ({"separable": True}, "2 and 3"),
        ({"fft_norm": "none"}, "fft_norm="),
        ({"implementation": "lazy"}, "implementation="),
        ({"factorization": "sparse"}, "factorization="),
        ({"fno_block_precision": "mixed", "complex_data": True}, "complex32"),
        ({"resolution_scaling_factor": [2, 2, 2]}, "resolution_scaling_factor="),
        ({"init_std": "small"}, "init_std="),
        ({"init_std": -1}, "init_std="),
        ({"decomposition_kwargs": 3}, "decomposition_kwargs="),
    ],
)
def test_an_option_that_it_lacks_is_named(options, words):
    with pytest.raises(pk.InputError, match=words):
        SpectralConv(2, 3, **{"n_modes": (4, 4)} | options)


def test_bad_input_is_named():
    with pytest.raises(pk.InputError, match="in_channels=0"):
        SpectralConv(0, 0, 4)
    conv = SpectralConv(2, 3, (4, 4))
    with pytest.raises(pk.InputError, match="2 axes"):
        conv(torch.ones(1, 2, 8))
    with pytest.raises(pk.InputError, match="complex_data=True"):
        conv(torch.ones(1, 2, 8, 8, dtype=torch.complex64))
    conv.n_modes = (6, 4)
    with pytest.raises(pk.InputError, match="max_n_modes"):
        conv(torch.ones(1, 2, 8, 8))


def test_convert_leaves_what_it_cannot_replace():
    class Own(Stock):
        pass

    layers = [Own(2, 2, 4), Stock(2, 2, (2, 2, 2, 2, 2))]
    assert [type(layer) for layer in convert(torch.nn.ModuleList(layers))] == [Own, Stock]


def test_a_dense_layer_needs_no_other_package(monkeypatch):
    stock = Stock(2, 3, (4, 4))
    monkeypatch.setitem(sys.modules, "tltorch", None)
    ours = SpectralConv(2, 3, (4, 4))
    with pytest.raises(pk.Error, match="tensorly-torch"):
        SpectralConv(2, 3, (4, 4), factorization="cp")
    monkeypatch.undo()
    ours.load_state_dict(stock.state_dict())
    assert_same(ours, stock, torch.randn(2, 2, 8, 8))


@on_each
@pytest.mark.parametrize("way", ["compile", "export", "trace", "pickle"])
@pytest.mark.parametrize("kind", [SpectralConv, Stock], ids=["constructed", "converted"])
def test_it_survives_torchs_tools(place, way, kind):
    conv = convert(kind(2, 3, (4, 4), max_n_modes=(6, 4))).to(place)
    x = torch.randn(2, 2, 7, 8, device=place)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if way == "pickle":
            torch.save(conv, file := io.BytesIO())
            made = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        else:
            made = {
                "compile": lambda: torch.compile(conv, backend="aot_eager", fullgraph=True),
                "export": lambda: torch.export.export(conv, (x,), strict=True).module(),
                "trace": lambda: torch.jit.trace(conv, x),
            }[way]()
        if way == "trace":  # which holds torch's operators
            torch.testing.assert_close(made(x), conv(x))
        else:
            assert torch.equal(made(x), conv(x))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "complex128"])
def test_a_change_of_dtype_keeps_the_imaginary_parts(dtype):
    conv, dtype = SpectralConv(2, 3, 4), getattr(torch, dtype)
    before = conv.weight.to_tensor().detach().clone()
    torch.nn.Sequential(conv).to("cpu", dtype)
    assert (conv.weight.to_tensor() == before).all()
    assert (
        conv.bias.dtype == conv(torch.ones(1, 2, 8, dtype=dtype.to_real())).dtype == dtype.to_real()
    )


def test_a_resizing_layer_is_exported_for_any_grid():
    conv, x = SpectralConv(2, 3, 8, resolution_scaling_factor=2), torch.randn(2, 2, 16)
    sizes = ({2: torch.export.Dim.DYNAMIC},)
    exported, x = torch.export.export(conv, (x,), dynamic_shapes=sizes), torch.randn(2, 2, 21)
    assert torch.equal(exported.module()(x), conv(x))
    assert torch.equal(torch.compile(conv, backend="eager", fullgraph=True)(x, 12), conv(x, 12))


def test_a_converted_layer_is_exported_for_odd_and_even_grids():
    stock = Stock(2, 3, (8, 8))
    sizes = ({2: torch.export.Dim("rows", min=2, max=99)},)
    ours = convert(copy.deepcopy(stock))
    exported = torch.export.export(ours, (torch.randn(2, 2, 16, 8),), dynamic_shapes=sizes).module()
    for rows in (5, 12, 17):
        assert_same(exported, stock, torch.randn(2, 2, rows, 8))


@pytest.mark.parametrize("options", [{"resolution_scaling_factor": 2}, {"complex_data": True}])
def test_the_originals_arithmetic_survives_torchs_tools(options):
    stock = Stock(2, 3, (4, 4), **options)
    ours = convert(copy.deepcopy(stock))
    x = torch.randn(2, 2, 7, 8, dtype=torch.complex64 if stock.complex_data else torch.float32)
    sizes = ({0: torch.export.Dim.DYNAMIC},)
    for made in (
        torch.compile(ours, backend="aot_eager", fullgraph=True),
        torch.export.export(ours, (x,), dynamic_shapes=sizes, strict=True).module(),
        torch.jit.trace(ours, x),
    ):
        torch.testing.assert_close(made(x), stock(x))
    wide = x.to(torch.promote_types(x.dtype, torch.float64))
    torch.testing.assert_close(ours.double()(wide).to(x.dtype), stock(x))


def test_the_changelogs_step_gives_a_built_model_numpys_frequencies():
    constructed, layer = _pair(2, 2, (4, 4), resolution_scaling_factor=2)
    layer.__class__, x = SpectralConv, torch.randn(2, 2, 7, 8)
    with pytest.warns(UserWarning, match="odd size"):
        assert torch.equal(convert(layer)(x), constructed(x))


def test_the_original_two_blocks_map_as_documented():
    x, (low, high) = torch.randn(2, 3, 12, 10), torch.randn(2, 3, 4, 3, 4, dtype=torch.complex64)
    spectrum, mixed = torch.fft.rfft2(x), torch.zeros(2, 4, 12, 6, dtype=torch.complex64)
    mixed[..., :3, :4] = torch.einsum("bixy,ioxy->boxy", spectrum[..., :3, :4], low)
    mixed[..., -3:, :4] = torch.einsum("bixy,ioxy->boxy", spectrum[..., -3:, :4], high)
    y = pk.spectral_conv(x, torch.cat([high, low], 2))
    np.testing.assert_allclose(y, torch.fft.irfft2(mixed, s=(12, 10)), atol=1e-5)
