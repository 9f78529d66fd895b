"""Converts t5-small, and compares its tokens and its gradients with the original's.

    pip install ".[examples]"
    python examples/convert_t5.py [--device cuda]

The first run downloads the model from huggingface.co, about 250 MB.
"""

import argparse
import copy
import sys
from typing import Any

import torch
import transformers

from portable_kernels.torch import RMSNorm, convert

MODEL = "google-t5/t5-small"
SENTENCES = [
    "translate English to German: The kernel reads each row once and writes it once.",
    "translate English to French: A row that fits in registers is never read a second time.",
]
TOLERANCE = 1e-4  # of a parameter's gradient, in norm: both sides round in float32


def gradients(model: Any, inputs: Any, labels: torch.Tensor) -> list[torch.Tensor]:
    """Those of the loss on the labels, for every parameter."""
    loss = model(**inputs, labels=labels).loss
    return list(torch.autograd.grad(loss, list(model.parameters())))


def main() -> int:
    """Prints the translations and the largest difference, and returns 1 if the models differ."""
    parser = argparse.ArgumentParser(description="Compare a converted t5-small with the original.")
    parser.add_argument("--device", default="cpu", help="torch's device: cpu, cuda or xpu")
    device = parser.parse_args().device
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    original = transformers.T5ForConditionalGeneration.from_pretrained(MODEL).to(device).eval()
    converted = convert(copy.deepcopy(original))
    layers = sum(isinstance(layer, RMSNorm) for layer in converted.modules())
    print(f"{layers} layers converted.")

    inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt").to(device)
    tokens, wanted = (m.generate(**inputs, max_new_tokens=40) for m in (converted, original))
    print(*tokenizer.batch_decode(tokens, skip_special_tokens=True), sep="\n")
    same = torch.equal(tokens, wanted)
    print(f"The {tokens.numel()} tokens are {'the same' if same else 'DIFFERENT'}.")

    labels = wanted[:, 1:].contiguous()
    pairs = zip(*(gradients(m, inputs, labels) for m in (converted, original)), strict=True)
    differences = torch.stack([(ours - theirs).norm() / theirs.norm() for ours, theirs in pairs])
    print(f"The {len(differences)} gradients differ by at most {differences.max():.1e} in norm.")
    return 0 if layers and same and differences.max() <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
