"""Trains a complex U-Net to undo undersampling, once with torch's layers and once converted.

    pip install ".[torch]"
    python examples/train_unet.py [--size N] [--width N] [--steps N] [--batch N]

The images are made here, like those of an MRI scanner: ellipses with a smooth phase. Only a third
of the rows of each spectrum is kept, and the network removes the aliasing that this causes. Both
networks start from the same weights and see the same batches, on a GPU if torch finds one.
"""

import argparse
import copy
import statistics
import sys
import time
from typing import Any

import torch
from torch import nn

from portable_kernels.torch import convert, explain

ELLIPSES, TEST_IMAGES = 6, 16
MARGIN = 1.1  # by which rounding alone may move the loss, over many steps


def images(count: int, size: int, random: torch.Generator) -> Any:
    """`[count, 1, size, size]`, in complex64."""
    axis = torch.linspace(-1, 1, size)
    points = torch.complex(axis.expand(size, size), axis[:, None].expand(size, size))
    x, y, angle, long, short, level = torch.rand(6, count, ELLIPSES, 1, 1, generator=random)
    own = (points - torch.complex(x - 0.5, y - 0.5)) * torch.exp(2j * torch.pi * angle)
    inside = (own.real / (0.2 + 0.5 * long)) ** 2 + (own.imag / (0.1 + 0.3 * short)) ** 2 < 1
    slope = torch.randn(count, 1, 1, 1, dtype=torch.complex64, generator=random)
    return (level * inside).sum(1, keepdim=True) * torch.exp(2j * (slope * points).real)


def undersampled(image: Any) -> Any:
    """With the lowest eighth of the spectrum's rows, and every fourth of the others."""
    size = image.shape[-2]
    rows = torch.fft.fftfreq(size, 1 / size).round()
    kept = (rows.abs() <= size / 16) | (rows % 4 == 0)
    return torch.fft.ifft(torch.fft.fft(image, dim=-2) * kept[:, None], dim=-2)


class ComplexReLU(nn.Module):
    """On the real and on the imaginary part."""

    def forward(self, z: Any) -> Any:
        """Of the same shape."""
        return torch.view_as_complex(torch.view_as_real(z).relu())


def block(inputs: int, outputs: int) -> nn.Module:
    """Two 3 x 3 layers."""
    first = nn.Conv2d(inputs, outputs, 3, padding=1, dtype=torch.complex64)
    second = nn.Conv2d(outputs, outputs, 3, padding=1, dtype=torch.complex64)
    return nn.Sequential(first, ComplexReLU(), second, ComplexReLU())


class UNet(nn.Module):
    """Three levels. It adds a correction to its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths, kind = (width, 2 * width), {"dtype": torch.complex64}
        self.encoders = nn.ModuleList([block(1, width), block(width, 2 * width)])
        self.downs = nn.ModuleList(nn.Conv2d(n, n, 2, 2, **kind) for n in widths)
        self.middle = block(2 * width, 4 * width)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2, **kind) for n in widths[::-1])
        self.decoders = nn.ModuleList(block(2 * n, n) for n in widths[::-1])
        self.last = nn.Conv2d(width, 1, 1, **kind)

    def forward(self, image: Any) -> Any:
        """The sides must be multiples of four."""
        z, skips = image, []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(z))
            z = down(skips[-1])
        z = self.middle(z)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            z = decoder(torch.cat([up(z), skips.pop()], 1))
        return image + self.last(z)


def loss_of(found: Any, wanted: Any) -> Any:
    """The mean squared error."""
    return torch.view_as_real(found - wanted).square().mean()


def train(model: Any, place: Any, size: int, steps: int, batch: int) -> float:
    """The median step's seconds."""
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, max(steps, 4))
    random, seconds = torch.Generator().manual_seed(1), []
    for _ in range(steps):
        clean = images(batch, size, random)
        aliased, clean = undersampled(clean).to(place), clean.to(place)
        start = time.perf_counter()
        loss = loss_of(model(aliased), clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()  # waits for the GPU
        seconds.append(time.perf_counter() - start)
        schedule.step()
    return statistics.median(seconds)


def main() -> int:
    """0 if the converted network improves on its input, and reaches the stock network's loss."""
    place = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    defaults = (96, 32, 80, 4) if place.type == "cpu" else (256, 32, 300, 8)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in zip(("size", "width", "steps", "batch"), defaults, strict=True):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    if min(vars(options).values()) < 1 or options.size % 4:
        parser.error("every number must be at least 1, and --size a multiple of 4")

    torch.manual_seed(0)
    stock = UNet(options.width).to(place)
    ours = convert(copy.deepcopy(stock))
    clean = images(TEST_IMAGES, options.size, torch.Generator().manual_seed(2))
    aliased, clean = undersampled(clean).to(place), clean.to(place)
    count = sum(row.converted for row in explain(ours))
    print(f"{options.size} x {options.size} on {place}, with {count} layers converted")
    losses = [loss_of(aliased, clean).item()]
    print(f"{'undersampled':>12}: test loss {losses[0]:.5f}")
    for name, model in (("stock", stock), ("converted", ours)):
        seconds = train(model, place, options.size, options.steps, options.batch)
        with torch.no_grad():
            losses.append(loss_of(model(aliased), clean).item())
        print(f"{name:>12}: test loss {losses[-1]:.5f}, {1e3 * seconds:.1f} ms a step")
    return 0 if losses[2] < losses[0] and losses[2] <= MARGIN * losses[1] else 1


if __name__ == "__main__":
    sys.exit(main())
