"""Runs every norm layer of two real models through portable-kernels, and compares the outputs.

    pip install ".[examples]"
    python examples/transformer_norms.py [--device D]

The first run downloads the models from huggingface.co, about 500 MB.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers
from transformers import AutoModel, AutoTokenizer

import portable_kernels as pk

MODELS = ("google-t5/t5-small", "distilbert/distilbert-base-uncased")
SENTENCES = [
    "translate English to German: The kernel reads each row once and writes it once.",
    "A row that fits in registers never has to be read a second time.",
]
TOLERANCE = 2e-6  # of a row's largest output: both sides round in float32


def norm_layers(name: str) -> Iterator[tuple[str, Any, torch.Tensor, torch.Tensor]]:
    """Each norm layer of a model, with the input and the output that it has for the sentences."""
    model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    inputs = dict(AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt"))
    inputs.pop("token_type_ids", None)
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    layers = {key: m for key, m in model.named_modules() if type(m).__name__.endswith("Norm")}
    if not layers:
        sys.exit(f"{name} has no norm layer that this example recognises")
    seen = {}
    for layer in layers.values():
        layer.register_forward_hook(
            lambda m, args, y: seen.update({m: (args[0].clone(), y.clone())})
        )
    with torch.no_grad():
        model(**inputs)
    for key, layer in layers.items():
        yield key, layer, *seen[layer]


def run_layer(layer: Any, x: np.ndarray, device: str | None) -> np.ndarray:
    """What the layer computes, by the library's kernels."""
    weight = layer.weight.detach().numpy()
    if isinstance(layer, torch.nn.LayerNorm):
        return pk.layer_norm(x, weight, layer.bias.detach().numpy(), eps=layer.eps, device=device)
    return pk.rms_norm(x, weight, eps=layer.variance_epsilon, device=device)


def main() -> int:
    """Prints each layer's difference, and returns 1 if any is too large."""
    parser = argparse.ArgumentParser(description="Compare with the norm layers of real models.")
    parser.add_argument("--device", help="an index, 'gpu', 'cpu', or part of a device's name")
    device = parser.parse_args().device
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    for name in MODELS:
        print(name)
        for key, layer, x, expected in norm_layers(name):
            y, wanted = run_layer(layer, x.numpy(), device), expected.numpy()
            difference = np.max(np.abs(y - wanted).max(-1) / np.abs(wanted).max(-1))
            matches = difference <= TOLERANCE
            failures += not matches
            print(
                f"  {key:42} max |x| {x.abs().max():9.1f}  difference {difference:.1e}  "
                + ("ok" if matches else "MISMATCH")
            )
    print(f"{failures} layers differ." if failures else "Every layer matches.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
