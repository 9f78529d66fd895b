"""Trains a transformer on a GPU before and after `convert`, and shows both step times.

    pip install ".[examples]"
    python examples/train_transformer.py [--model llama|gpt2] [--batch N]

The models start from the same random weights, and learn to continue arithmetic progressions.
Nothing is downloaded.
"""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

from portable_kernels.torch import convert

VOCABULARY, LENGTH, WIDTH, LAYERS, HEADS = 1024, 1024, 1024, 8, 16
STEPS, WARM_UP = 60, 5


def build(kind: str) -> Any:
    """Llama has RMS layers written as several torch operators, and GPT-2 torch's LayerNorm."""
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
    common = {"vocab_size": VOCABULARY, **sizes}
    if kind == "llama":
        config = transformers.LlamaConfig(intermediate_size=2816, **common)
    else:
        config = transformers.GPT2Config(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0, **common)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def trainer(model: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    """A function that takes one step on a batch, and returns the loss."""
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)

    def step(tokens: torch.Tensor) -> torch.Tensor:
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def copies_and_waits(step: Callable[[torch.Tensor], Any], tokens: torch.Tensor) -> int:
    """How many transfers between host and GPU, and waits, the profiler sees in one step."""
    with torch.profiler.profile() as profile, torch.profiler.record_function("step"):
        step(tokens)
    events = profile.events()
    end = next(e.time_range.end for e in events if e.name == "step" and e.device_type.name == "CPU")
    waits = [e for e in events if "Synchronize" in e.name and e.time_range.start < end]
    return len(waits) + sum("HtoD" in e.name or "DtoH" in e.name for e in events)


def main() -> int:
    """Prints a line for each model, and returns 1 unless both learn alike."""
    parser = argparse.ArgumentParser(description="Train a transformer before and after convert.")
    parser.add_argument("--model", choices=["llama", "gpt2"], default="llama")
    parser.add_argument("--batch", type=int, default=32, help=f"sequences of {LENGTH} tokens")
    options = parser.parse_args()
    device = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        sys.exit("this example needs a GPU that torch can use")
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    with device:
        original = build(options.model)
        starts = torch.randint(VOCABULARY, (STEPS, options.batch, 1))
        batches = (starts + torch.arange(LENGTH) * (1 + starts % 3)) % VOCABULARY
    steps = {"original": trainer(original), "converted": trainer(convert(copy.deepcopy(original)))}
    records: dict[str, list[tuple[float, float, int]]] = {name: [] for name in steps}
    for tokens in batches:
        for name, step in steps.items():  # in turns, so that both meet the same clock speeds
            torch.accelerator.reset_peak_memory_stats()
            before, start = torch.accelerator.memory_allocated(), time.perf_counter()
            loss = step(tokens).item()
            seconds = time.perf_counter() - start
            records[name].append((loss, seconds, torch.accelerator.max_memory_allocated() - before))

    print(f"{'':10} {'step, ms':>9} {'peak, MiB':>10} {'first loss':>11} {'last':>7} copies, waits")
    for name, record in records.items():
        step_time = statistics.median(seconds for _, seconds, _ in record[WARM_UP:])
        print(
            f"{name:10} {step_time * 1e3:9.2f} {record[-1][2] / 2**20:10.0f} {record[0][0]:11.3f} "
            f"{record[-1][0]:7.3f} {copies_and_waits(steps[name], batches[0]):13}"
        )
    (first, last), (_, ours) = ((record[0][0], record[-1][0]) for record in records.values())
    return 0 if ours < first / 2 and abs(ours - last) < 0.05 * first else 1


if __name__ == "__main__":
    sys.exit(main())
