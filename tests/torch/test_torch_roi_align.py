"""roi_align on tensors, beside torchvision on the CPU."""

import copy
import pickle

import harness
import numpy as np
import pytest
from harness import assert_close
from roi_harness import edge_boxes, feature_map, reference
from torch_harness import GPUS, on_each, on_each_gpu, random, tensor, torch

import portable_kernels as pk

vision = harness.need("torchvision")
pkt = harness.need("portable_kernels.torch")

SHAPE = (2, 16, 23, 37)
BOXES = edge_boxes(SHAPE, 60)
IMAGE = (256, 384)


def _pyramid(place, octaves=(2, 3, 4, 5), dtype="float32"):
    shapes = {str(k): (2, 8, IMAGE[0] >> n, IMAGE[1] >> n) for k, n in enumerate(octaves)}
    return {name: random(shape, place, dtype, grad=True) for name, shape in shapes.items()}


def _proposals(place):
    """Of all sizes, with those about each boundary between levels, and some with no level."""
    numbers = np.random.default_rng(0)
    sides = np.exp(numbers.uniform(1, 6.5, (60, 2)))
    near = [[side * (1 + k * 2.0**-22)] * 2 for side in (112, 224, 448) for k in (-30, -12, 0, 3)]
    starts = np.concatenate([numbers.uniform(0, 200, (60, 2)), np.zeros((12, 2))])
    boxes = np.hstack([starts, starts + np.concatenate([sides, near])])
    boxes = np.concatenate([boxes, [[5, 5, 5, 5], [50, 5, 20, 90]]]).astype(np.float32)
    return [tensor(boxes[:30], place), tensor(boxes[30:], place)]


def _on_cpu(tensors):
    return [t.detach().cpu().requires_grad_(t.requires_grad) for t in tensors]


def _assert_like_torchvision(y, inputs, wanted, their_inputs):
    """Its own sums are serial, and so a little further from the truth than the library's."""
    limit = 1e-12 if y.dtype == torch.float64 else 1e-5
    torch.testing.assert_close(y.cpu(), wanted, rtol=limit, atol=limit)
    assert y.stride() == wanted.stride()
    dy = random(y.shape, "cpu", str(y.dtype)[6:], seed=3)
    found = torch.autograd.grad(y, inputs, dy.to(y.device))
    for ours, theirs in zip(found, torch.autograd.grad(wanted, their_inputs, dy), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=limit, atol=limit)


@on_each
@pytest.mark.parametrize(
    ("dtype", "last"), [("float32", False), ("float32", True), ("float64", False)]
)
def test_it_matches_torchvision(place, dtype, last):
    if dtype == "float64" and place == "xpu" and not torch.xpu.get_device_properties().has_fp64:
        pytest.skip("the GPU has no float64")
    x = tensor(feature_map(SHAPE, dtype), place)
    x = (x.contiguous(memory_format=torch.channels_last) if last else x).requires_grad_()
    boxes = tensor(np.concatenate([BOXES, np.round(BOXES)]).astype(dtype), place)
    for settings in ((1.0, -1, False), (0.37, 3, True), (1.0, 0, True)):
        theirs = _on_cpu([x, boxes])
        # torchvision fails on a reversed box that is aligned and adapts its sampling.
        usable = (theirs[1][:, 3:] >= theirs[1][:, 1:3]).all(1) | (settings != (1.0, 0, True))
        y = pk.roi_align(x, boxes[usable], (7, 6), *settings)
        wanted = vision.ops.roi_align(theirs[0], theirs[1][usable], (7, 6), *settings)
        _assert_like_torchvision(y, x, wanted, theirs[0])


@on_each
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_with_a_list_of_boxes(place, dtype):
    x = random(SHAPE, place, dtype, grad=True)
    parts = [BOXES[:30, 1:], np.round(BOXES[30:, 1:]).astype(np.int64)]
    y = pk.roi_align(x, [tensor(part, place) for part in parts], 3, sampling_ratio=2)
    assert_close(y, reference.roi_align(pk.to_numpy(x), parts, 3, 1.0, 2))
    assert torch.equal(y, pk.roi_align(x, parts, 3, sampling_ratio=2))
    dx = torch.autograd.grad(y.sum(), x)
    wanted = reference.roi_align_backward(pk.to_numpy(x), np.ones(y.shape), parts, 3, 1.0, 2)
    assert_close(dx, wanted, gradient=True)


@on_each
def test_the_gradient_has_the_layout_of_the_map_and_boxes_get_none(place):
    x = random(SHAPE, place).contiguous(memory_format=torch.channels_last).requires_grad_()
    boxes = tensor(BOXES, place, grad=True)
    dx, dboxes = torch.autograd.grad(pk.roi_align(x, boxes, 3).sum(), (x, boxes), allow_unused=True)
    assert (dx.stride(), dboxes) == (x.stride(), None)


@on_each
def test_no_boxes(place):
    x = random(SHAPE, place, grad=True)
    for boxes in (x.new_empty(0, 5), [], [x.new_empty(0, 4)] * 2):
        y = pk.roi_align(x, boxes, 3)
        assert y.shape == (0, 16, 3, 3)
        assert not torch.autograd.grad(y.sum(), x)[0].any()


@on_each
def test_errors(place):
    x, boxes = random(SHAPE, place, grad=True), tensor(BOXES, place)
    with pytest.raises(pk.InputError, match="mode='max' has no gradient"):
        pk.roi_align(x, boxes, 3, mode="max").sum().backward()
    with pytest.raises(pk.InputError, match=r"boxes\[1\] has shape"):
        pk.roi_align(x, [boxes[:, 1:], boxes], 3)
    with pytest.raises(pk.InputError, match="batch index"):
        pk.roi_align(x, BOXES + 2, 3)
    with pytest.raises(pk.InputError, match=r"boxes\[1\]\[0\] has the coordinates"):
        pk.roi_align(x.cpu(), [boxes[:, 1:].cpu(), torch.full((1, 4), np.nan)], 3)
    with pytest.raises(pk.InputError, match="boxes is a"):
        pk.roi_align(x, None, 3)
    with pytest.raises(pk.InputError, match="featmap_names"):
        pkt.MultiScaleRoIAlign(["p2"], 3, 2)({"p3": x}, [boxes[:, 1:]], [IMAGE])


@on_each
def test_opcheck(place):
    x, boxes = random(SHAPE, place, grad=True), tensor(BOXES, place)
    ops, last = torch.ops.portable_kernels, x.detach().to(memory_format=torch.channels_last)
    torch.library.opcheck(ops.roi_align, (x, boxes, None, [3, 3], 1.0, -1, False, "avg", ""))
    arguments = (boxes[:, 1:], [31, 40], [3, 3], 1.0, -1, False, "avg", "")
    torch.library.opcheck(ops.roi_align, (last.requires_grad_(), *arguments))


@on_each
def test_compiled_without_a_graph_break(place):
    layer, pooler = pkt.RoIAlign(3, 0.25, 2), pkt.MultiScaleRoIAlign(list("0123"), 3, 2)

    def both(maps, boxes):
        return layer(maps["0"], boxes) + pooler(maps, boxes, [IMAGE] * 2)

    compiled, maps = torch.compile(both, backend="aot_eager", fullgraph=True), _pyramid(place)
    for count in (30, 20, 7):
        boxes = [part[:count] for part in _proposals(place)]
        results = [function(maps, boxes) for function in (compiled, both)]
        assert torch.equal(*results)
        ours, eager = (torch.autograd.grad(y.sum(), list(maps.values())) for y in results)
        assert all(map(torch.equal, ours, eager))


@on_each
@pytest.mark.parametrize("octaves", [(2, 3, 4, 5), (2, 4), (3,)])
def test_the_pyramid_matches_torchvision(place, octaves):
    maps, boxes = _pyramid(place, octaves), _proposals(place)
    theirs = dict(zip(maps, _on_cpu(maps.values()), strict=True))
    y = pkt.MultiScaleRoIAlign(list(maps), (3, 3), 2)(maps | {"other": None}, boxes, [IMAGE] * 2)
    wanted = vision.ops.MultiScaleRoIAlign(list(maps), 3, 2)(theirs, _on_cpu(boxes), [IMAGE] * 2)
    _assert_like_torchvision(y, list(maps.values()), wanted, list(theirs.values()))


@pytest.mark.filterwarnings("ignore")
def test_a_trace_takes_other_numbers_of_boxes():
    x, (first, second) = random(SHAPE, "cpu"), _proposals("cpu")
    pooler = pkt.MultiScaleRoIAlign(["0"], 3, 2)

    def both(x, *boxes):
        return pk.roi_align(x, boxes, 3, 0.1) + pooler({"0": x}, boxes, [IMAGE])

    traced = torch.jit.trace(both, (x, first, second))
    torch.testing.assert_close(traced(x, second, first[:3]), both(x, second, first[:3]))


def test_convert():
    class Subclass(vision.ops.RoIAlign):
        pass

    maps, boxes = _pyramid("cpu"), _proposals("cpu")
    used, custom = (vision.ops.MultiScaleRoIAlign(list(maps), 3, 2) for _ in "ab")
    wanted = used(maps, boxes, [IMAGE])
    custom(maps, boxes, [IMAGE])
    custom.map_levels.s0 = 100
    model = torch.nn.ModuleList([vision.ops.RoIAlign(3, 0.5, 2), used, custom, Subclass(3, 1, 2)])
    kinds = [pkt.RoIAlign, pkt.MultiScaleRoIAlign, type(custom), Subclass]
    assert list(map(type, pkt.convert(model))) == kinds
    for layer in (used, copy.deepcopy(used), pickle.loads(pickle.dumps(used))):
        torch.testing.assert_close(layer(maps, boxes, [IMAGE]), wanted)


def test_the_modules_need_no_torchvision():
    code = """
        import sys, torch
        import portable_kernels.torch as pkt
        pkt.convert(torch.nn.Linear(2, 2))
        assert "torchvision" not in sys.modules
        sys.modules["torchvision"] = None
        x = torch.arange(16.0).reshape(1, 1, 4, 4)
        print(pkt.MultiScaleRoIAlign(["a"], 1, 2)({"a": x}, [torch.ones(1, 4)], [(4, 4)]).item())
    """
    assert float(harness.python(code)) == 7.5


@on_each
@pytest.mark.slow
def test_mask_r_cnn_on_a_photograph(place):
    example = harness.need("convert_mask_rcnn")
    model = example.make_model(pretrained=False, size=192, proposals=32).to(place)
    differences = example.compare(model, *example.photograph(place))
    assert len(differences) == 8
    assert max(differences.values()) <= example.TOLERANCE, differences


@on_each_gpu
def test_an_invalid_box_on_a_gpu(place):
    maps, boxes = _pyramid(place), _proposals(place)
    boxes[0][:3, 2] = torch.tensor([np.nan, np.inf, -np.inf])
    y = pkt.MultiScaleRoIAlign(list(maps), 3, 2)(maps, boxes, [IMAGE] * 2)
    assert (y[:3].isnan().all(), y[3:].isfinite().all()) == (True, True)
    assert all(dx.isfinite().all() for dx in torch.autograd.grad(y, list(maps.values()), y))


@pytest.mark.skipif("cuda" not in GPUS, reason="torch finds no CUDA device")
def test_the_pyramid_reads_nothing_back():
    """A graph can hold no wait, and its replay must follow the boxes to other levels."""
    maps = {name: x.detach() for name, x in _pyramid("cuda").items()}
    pooler, boxes = pkt.MultiScaleRoIAlign(list(maps), 3, 2), _proposals("cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = pooler(maps, boxes, [IMAGE] * 2)
    boxes[0].mul_(0.3)
    graph.replay()
    assert torch.equal(y, pooler(maps, boxes, [IMAGE] * 2))


@pytest.mark.parametrize("way", ["eager", "trace", "export"])
def test_a_tangent_of_the_boxes_is_refused(way):
    class Pool(torch.nn.Module):
        def forward(self, x, boxes):
            return pk.roi_align(x, [boxes], 2)

    x, boxes = torch.randn(1, 1, 6, 6), torch.tensor([[0.6, 0.7, 3.1, 3.3]], requires_grad=True)
    made = {
        "eager": Pool,
        "trace": lambda: torch.jit.trace(Pool(), (x, boxes)),
        "export": lambda: torch.export.export(Pool(), (x, boxes)).module(),
    }[way]()
    (made(x, boxes).sum() + boxes.sum()).backward()
    assert (boxes.grad == 1).all()
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="no forward-mode"):
        made(x, forward_ad.make_dual(boxes, torch.ones_like(boxes)))
