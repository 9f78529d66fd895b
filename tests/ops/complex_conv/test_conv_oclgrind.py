"""The complex convolution's kernels for GPUs, forced at small shapes, in Oclgrind."""

import harness
import pytest
from conv_harness import layer
from oclgrind_harness import assert_clean
from spectral_harness import assert_close

import portable_kernels as pk
from portable_kernels.ops.complex_conv import reference


def both_passes(shape, outputs, groups, **config):
    x, weight, bias = layer(shape, outputs, (3, 2), groups)
    keywords = {"padding": 1, "groups": groups}
    y = pk.complex_conv2d(x, weight, bias, **keywords, config=config)
    assert_close(y, reference.complex_conv2d(x, weight, bias, **keywords))
    operator, arrays = harness.find("complex_conv2d_backward"), (x, y, weight)
    result = operator.function(*arrays, **keywords, config=config)
    assert_close(result, operator.reference(*arrays, **keywords))


def tiled_and_direct():
    tile = {"tile_places": 32, "tile_filters": 8, "item_places": 2}
    both_passes((2, 3, 5, 4), 9, 1, kernel="tiled", splits=2, **tile)
    tile = {"tile_groups": 3, "tile_places": 4, "item_places": 2}
    both_passes((1, 4, 4, 5), 6, 2, kernel="direct", lanes=2, **tile)


@pytest.mark.slow
def test_the_log_is_empty():
    assert_clean(tiled_and_direct)
