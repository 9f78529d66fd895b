"""How far the heuristics are from tuned results, on shapes that no benchmark lists.

It records calls and tunes them, as a program of yours would. Your tuning file is left alone.
"""

import argparse
import os
import statistics
import tempfile

import numpy as np

import portable_kernels as pk

rng = np.random.default_rng(0)


def real(*shape, dtype="float32"):
    return rng.standard_normal(shape, "float32").astype(dtype, copy=False)


def complexes(*shape):
    return real(*shape, 2).view("complex64")[..., 0]


def mover(seed):
    """Moves each size by a random factor of up to 1.5, and rounds it. Multiples of 8 stay such."""
    factors = np.random.default_rng(seed)

    def move(size):
        step = 8 if size % 8 == 0 and size > 8 else 1
        return step * round(size / step * 1.5 ** factors.uniform(-1, 1))

    return lambda *sizes: sizes if seed is None else tuple(map(move, sizes))


def norms(near, **where):
    for shape, dtype in [((6000, 3072), "float32"), ((40000, 896), "float16")]:
        x = real(*near(*shape), dtype=dtype)
        pk.rms_norm(x, real(x.shape[1], dtype=dtype), **where)
    rows, width = near(5000, 1536)
    pk.add_rms_norm(real(rows, width), real(rows, width), real(width), **where)
    for rows, width in [near(50000, 384), near(1500, 1280), near(200000, 96)]:
        pk.layer_norm(real(rows, width), real(width), real(width), **where)
    pk.mvn(real(*near(16, 32, 160, 160)), (2, 3), **where)
    pk.mvn(real(*near(16, 80, 80, 128)), (1, 2), **where)
    pk.mvn(real(*near(32, 192, 48, 48)), 1, **where)


def roi_align(near, **where):
    for shape, (count,), bins, ratio in [
        (near(2, 512, 38, 50), near(600), 7, -1),
        (near(1, 128, 120, 160), near(300), 14, 2),
        (near(4, 64, 96, 96), near(2000), 5, 2),
        (near(1, 1024, 24, 32), near(300), 14, -1),
    ]:
        corners = np.sort(rng.uniform(0, min(shape[2:]), (count, 2, 2)), axis=1).reshape(count, 4)
        boxes = np.c_[rng.integers(0, shape[0], count), corners].astype("float32")
        pk.roi_align(real(*shape), boxes, bins, sampling_ratio=ratio, **where)


def spectral_conv(near, **where):
    for shape, modes in [
        (near(256, 48, 512), (24,)),
        (near(16, 48, 96, 96), (20, 10)),
        (near(8, 24, 200, 200), (32, 16)),
        (near(2, 16, 48, 48, 48), (12, 12, 6)),
    ]:
        pk.spectral_conv(real(*shape), complexes(shape[1], shape[1], *modes), **where)


def complex_conv2d(near, **where):
    for (*shape, filters), size, stride, is_depthwise in [
        (near(8, 96, 40, 40, 96), 3, 1, False),
        (near(8, 192, 20, 20, 384), 1, 1, False),
        (near(2, 24, 180, 180, 48), 5, 2, False),
        (near(1, 320, 10, 10, 320), 3, 1, False),
        (near(8, 96, 60, 60, 96), 7, 1, True),
    ]:
        filters, groups = (shape[1], shape[1]) if is_depthwise else (filters, 1)
        weight = complexes(filters, shape[1] // groups, size, size)
        pk.complex_conv2d(complexes(*shape), weight, None, stride, size // 2, 1, groups, **where)


def finite_elements(near, **where):
    for grid in [near(96, 96, 96), near(300, 60, 20)]:
        pk.GridElasticity(grid)(real(*(n + 1 for n in grid), 3), real(*grid) ** 2, **where)
    rows, columns = near(700, 700)
    nodes = np.arange(rows * columns).reshape(rows, columns)
    squares = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], -1)
    dofs = (2 * squares[..., None] + [0, 1]).reshape(-1, 8)
    pk.ElementOperator(real(8, 8), dofs, 2 * nodes.size)(real(2 * nodes.size), **where)


def main():
    families = {
        f.__name__: f for f in (norms, roi_align, spectral_conv, complex_conv2d, finite_elements)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=families, action="append")
    parser.add_argument("--seconds", type=float, default=60, help="for each shape")
    parser.add_argument("--seed", type=int, help="move every size at random")
    parser.add_argument("--device")
    parser.add_argument("--backend")
    arguments = parser.parse_args()
    if (arguments.seed or 0) < 0:
        parser.error("--seed must not be negative")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PORTABLE_KERNELS_TUNING_FILE"] = os.path.join(folder, "tuning.json")
        for name in arguments.family or families:
            near = mover(arguments.seed)
            with pk.record() as calls:
                families[name](near, device=arguments.device, backend=arguments.backend)
            outcomes = pk.tune(calls, budget=arguments.seconds * len(calls), progress=False)
            for o in outcomes:
                tried = f"{o.tried} tried" + ("" if o.complete else ", unfinished")
                print(f"  {o.op} ({o.bucket}): {o.speedup:.2f}x by {o.config}; {tried}")
                for fault in o.faults:
                    print(f"    {fault}")
            mean = statistics.geometric_mean(o.speedup for o in outcomes)
            print(f"{name}: tuning gains {mean:.3f}x in geometric mean", flush=True)


if __name__ == "__main__":
    main()
