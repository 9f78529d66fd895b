"""Trains neuraloperator's FNO on Darcy flow, with its own spectral layer and with this library's.

    pip install ".[examples]"
    python examples/train_fno.py [--size N] [--samples N] [--epochs N] [--batch N]

The data is solved here, so nothing is downloaded: -div(a grad u) = 1 on the unit square, with u = 0
on its edge and a random medium a of two phases, as in Li et al. (arXiv 2010.08895). Both models
start from the same weights and see the same batches, on a GPU if torch finds one.
"""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from neuralop.models import FNO
from scipy import fft, sparse
from scipy.sparse.linalg import spsolve

from portable_kernels.torch import SpectralConv

PHASES = (3.0, 12.0)
WIDTH, MODES = 32, (24, 24)
MARGIN = 1.1  # by which rounding alone may move the test error, over many steps


def media(count: int, size: int) -> Any:
    """Thresholded Gaussian fields with the covariance (-laplacian + 9)^-2."""
    waves = (np.pi * np.arange(size)) ** 2
    amplitudes = 1 / (waves[:, None] + waves + 9)
    amplitudes[0, 0] = 0
    noise = np.random.default_rng(0).standard_normal((count, size, size))
    return np.where(fft.idctn(noise * amplitudes, axes=(1, 2), norm="ortho") < 0, *PHASES)


def pressure(medium: Any) -> Any:
    """By finite volumes, with the harmonic mean of two cells on the face between them."""
    size = len(medium)
    steps = sparse.eye(size + 1, size) - sparse.eye(size + 1, size, -1)
    same = sparse.eye(size)
    matrix = 0
    for axis, difference in enumerate((sparse.kron(steps, same), sparse.kron(same, steps))):
        resistance = np.pad(0.5 / medium, [(1, 1) if a == axis else (0, 0) for a in (0, 1)])
        faces = 1 / (np.delete(resistance, 0, axis) + np.delete(resistance, -1, axis))
        matrix = matrix + difference.T @ sparse.diags(faces.ravel()) @ difference
    return spsolve(matrix.tocsc(), np.full(size * size, size**-2.0)).reshape(size, size)


def relative_error(model: Any, x: Any, y: Any) -> Any:
    """The mean over the batch of each sample's error in norm."""
    return ((model(x) - y).flatten(1).norm(dim=1) / y.flatten(1).norm(dim=1)).mean()


def train(model: Any, x: Any, y: Any, epochs: int, batch: int) -> tuple[float, float]:
    """The error on the last fifth of the data, and the median epoch's seconds."""
    split = len(x) * 4 // 5
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    shuffle, seconds = torch.Generator().manual_seed(1), []
    for _ in range(epochs):
        start = time.perf_counter()
        for chosen in torch.randperm(split, generator=shuffle).to(x.device).split(batch):
            loss = relative_error(model, x[chosen], y[chosen])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the GPU
        seconds.append(time.perf_counter() - start)
        schedule.step()
    with torch.no_grad():
        return relative_error(model, x[split:], y[split:]).item(), statistics.median(seconds)


def main() -> int:
    """0 if this library's layer reaches the stock layer's test error."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("size", 64), ("samples", 400), ("epochs", 10), ("batch", 16)):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    if min(vars(options).values()) < 1 or min(options.samples, options.size) < 5:
        parser.error("--size and --samples must be at least 5, --epochs and --batch at least 1")
    place = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")

    a = media(options.samples, options.size)
    with ThreadPoolExecutor() as pool:
        u = np.stack(list(pool.map(pressure, a)))
    x, y = (
        torch.tensor(field[:, None], dtype=torch.float32, device=place)
        for field in ((a - a.mean()) / a.std(), u / u.std())
    )
    torch.manual_seed(0)
    stock = FNO(MODES, 1, 1, WIDTH)
    ours = FNO(MODES, 1, 1, WIDTH, conv_module=SpectralConv)
    ours.load_state_dict({k: v for k, v in stock.state_dict().items() if torch.is_tensor(v)})

    print(f"{options.samples} samples of {options.size} x {options.size} on {place}")
    errors = []
    for name, model in (("neuraloperator", stock), ("portable-kernels", ours)):
        error, seconds = train(model.to(place), x, y, options.epochs, options.batch)
        print(f"{name:>16}: test error {error:.4f}, {seconds:.3f} s an epoch")
        errors.append(error)
    return 0 if errors[1] <= MARGIN * errors[0] else 1


if __name__ == "__main__":
    sys.exit(main())
