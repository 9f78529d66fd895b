"""Functions take any host array that offers DLPack."""

import harness
import numpy as np
import pytest
from convert_harness import BOXES, assert_close
from torch_harness import torch

import portable_kernels as pk


class _Foreign:
    """An array of a library that offers only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_functions_take_host_arrays_with_dlpack():
    x = np.float32([[1, 7]])
    y = pk.rms_norm(_Foreign(x), eps=0)
    assert type(y) is np.ndarray
    np.testing.assert_allclose(y, [[0.2, 1.4]], 1e-6)
    assert_close(pk.rms_norm(torch.tensor(x), _Foreign(x[0]), eps=0), torch.tensor([[0.2, 9.8]]))
    assert (pk.to_numpy(_Foreign(x)) == x).all()
    maps, boxes = harness.random((1, 2, 8, 8)), BOXES.numpy()
    found = pk.roi_align(_Foreign(maps), [_Foreign(boxes[:, 1:])], 2)
    assert (found == pk.roi_align(maps, boxes, 2)).all()
    mesh = pk.ElementOperator(_Foreign(np.eye(2)), _Foreign(np.array([[1, 0]])), 2)
    assert (mesh(_Foreign(x[0])) == x[0]).all()
    with pytest.raises(pk.InputError, match=r"x is a .*_Foreign that NumPy cannot read"):
        pk.rms_norm(_Foreign(torch.ones(2, requires_grad=True)))
