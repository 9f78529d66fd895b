"""Every operator in threads, in a data loader, out of memory, for long, and on huge arrays."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import harness
import numpy as np
import pytest

import portable_kernels as pk
from portable_kernels.accuracy import random_arguments
from portable_kernels.core.registry import cases_of, find, operators
from portable_kernels.ops.complex_conv.geometry import FORMS
from portable_kernels.ops.norm import reference as norm_reference
from portable_kernels.ops.roi_align import reference as roi_reference


def small_call(op, device):
    case = cases_of([op], typical=True)[op == "mvn"]
    arrays = case.arguments("float32", 2**17, random_arguments)
    if op == "roi_align":
        arrays[1] = arrays[1][:4]
    return lambda: harness.as_tuple(find(op).function(*arrays, **case.keywords, device=device))[0]


def test_eight_threads_of_all_operators_get_the_same_bits(best):
    calls = [small_call(op, best) for op in operators()]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda call: call().tobytes(), calls * 8))
    assert results == [call().tobytes() for call in calls] * 8


LOADER = """
import sys
import numpy as np
import torch
import portable_kernels as pk

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, k):
        return pk.rms_norm(torch.full((64,), k + 1.0), device="cpu")

def load(method):
    try:
        rows = torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context=method)
        print(round(sum(float(batch.sum()) for batch in rows)))
    except pk.DeviceError as error:
        print("refused" if "spawn" in str(error) else error)

if __name__ == "__main__":
    load("fork")
    Rows()[0]
    load("fork")
    load("spawn")
"""


@pytest.mark.slow
def test_data_loader_workers(tmp_path):
    harness.need("torch")
    (tmp_path / "loader.py").write_text(LOADER)
    done = harness.run([sys.executable, tmp_path / "loader.py"])
    assert done.stdout.split() == ["256", "refused", "256"], done.stderr


def oversized(op, device):
    """A call on a few bytes, whose result no machine holds."""

    def huge(*shape, dtype="float32"):
        return np.broadcast_to(np.ones((), dtype), shape)

    weight = np.ones((1, 1, 1, 1), "complex64")
    arguments = {
        "rms_norm": [huge(2**28, 2**14)],
        "add_rms_norm": [huge(2**28, 2**14)] * 2,
        "layer_norm": [huge(2**28, 2**14)],
        "mvn": [huge(2**28, 2**14), 0],
        "fused_norm": [huge(2**28, 2**14)],
        "add_layer_norm": [huge(2**28, 2**14)] * 2,
        "group_norm": [huge(2**14, 2**14, 2**14), 2],
        "rms_norm_quant": [huge(2**28, 2**14)],
        "roi_align": [huge(1, 2**12, 4, 4), np.zeros((64, 5), "float32"), 2**12],
        "spectral_conv": [huge(2**20, 1, 2**22), weight[0]],
        "grid_elasticity": [huge(2**14, 2**14, 2**14, 3)],
    }
    for form in FORMS:
        image, taps = [2 ** (28 // form.rank)] * form.rank, [1] * form.rank
        arguments[form.name] = [
            huge(2**14, 1, *image, dtype="complex64"),
            weight.reshape(1, 1, *taps),
        ]
    return find(op).function(
        *arguments[op], device=device, **({"given": ""} if op == "fused_norm" else {})
    )


# A mesh has at most 2**31 unknowns, which a large device holds.
@pytest.mark.parametrize("op", sorted(operators().keys() - {"element_operator", "mesh_elasticity"}))
def test_a_result_beyond_the_device_is_refused_and_the_process_goes_on(op, device):
    with pytest.raises(pk.DeviceError, match="in parts"):
        oversized(op, device)
    x = harness.random((4, 64))
    harness.assert_close(pk.rms_norm(x, device=device), norm_reference.rms_norm(x))


@pytest.mark.slow
def test_memory_stays_flat_over_calls_of_changing_shapes():
    code = """
        import gc, mmap
        x, boxes = np.ones(2**16, "f4"), np.ones((20_000, 5), "f4") * [0, 1, 1, 3, 3]

        def calls(numbers):
            for k in numbers:
                pk.rms_norm(x[: 512 + k], device="cpu")
                if k % 10 == 0:
                    pk.roi_align(x[:512].reshape(1, 8, 8, 8), boxes[: k // 10], 1, device="cpu")
            gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

        print(-calls(range(5000)) + calls(range(5000, 15000)))
    """
    if not os.path.exists("/proc/self/statm"):
        pytest.skip("only Linux tells a process's memory this way")
    assert int(harness.python(code)) < 8 * 2**20


@pytest.fixture
def roomy(best):
    if not (best.profile.is_gpu or os.environ.get("PORTABLE_KERNELS_LARGE_TESTS")):
        pytest.skip("it takes 14 GiB; set PORTABLE_KERNELS_LARGE_TESTS=1")
    if best.profile.max_allocation < 9 * 2**30:
        pytest.skip(f"{best} has no buffers that large")
    return best


def periodic(shape, dtype):
    return random_arguments([shape], dtype)[0]


@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize("width", [1001, 2**28 + 2**25])
def test_norms_of_more_than_2_to_the_31_elements(roomy, op, width):
    x = periodic((2**31 // width + 1, width), "float16")
    y = find(op).function(x, device=roomy)
    last = x[-1].astype(np.float32)
    mean = last.mean(dtype=np.float64) * (op == "layer_norm")
    spread = np.sqrt(np.square(last).mean(dtype=np.float64) - mean**2)
    harness.assert_close(y[-1, -1000:], (last[-1000:].astype(np.float64) - mean) / spread)


def test_mvn_across_more_than_2_to_the_31_elements(roomy):
    x = periodic((2**19 + 3, 4096), "float16")
    y = pk.mvn(x, 0, device=roomy)
    harness.assert_close(y[:, -2:], norm_reference.mvn(x[:, -2:], (0,)))


def test_roi_align_from_and_to_more_than_2_to_the_31_elements(roomy):
    x = periodic((33, 64, 1024, 1024), "float16")
    boxes = np.tile(np.float32([32, 1000, 1001, 1020.5, 1023]), (2**31 // (64 * 32 * 32) + 2, 1))
    y = pk.roi_align(x, boxes, 32, sampling_ratio=1, device=roomy)
    boxes[:, 0] = 0
    harness.assert_close(y[-1:], roi_reference.roi_align(x[32:], boxes[:1], 32, sampling_ratio=1))
