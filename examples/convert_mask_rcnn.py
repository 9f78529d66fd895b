"""Converts torchvision's Mask R-CNN, and compares a training step on a photograph.

    pip install ".[examples]"
    python examples/convert_mask_rcnn.py [--device cuda]

The backbone is a ResNet-50 trained on ImageNet, which the first run downloads from huggingface.co
(about 100 MB); the heads are random. The photograph is matplotlib's sample of Grace Hopper.
"""

import argparse
import copy
import sys
from typing import Any

import torch
import torchvision
from matplotlib import cbook, image

from portable_kernels.torch import MultiScaleRoIAlign, convert

BACKBONE = "timm/resnet50.a1_in1k"
FACE, FIGURE = (170, 105, 360, 335), (0, 20, 512, 600)
TOLERANCE = 1e-4  # in norm: both sides round in float32


def make_model(*, pretrained: bool, size: int, proposals: int) -> Any:
    """A model in training mode that scales images to `size`, and pools so many boxes of each."""
    torch.manual_seed(0)
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=3, min_size=size, box_batch_size_per_image=proposals
    )
    if pretrained:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(BACKBONE, "model.safetensors"))
        model.backbone.body.load_state_dict({k: v for k, v in weights.items() if k[:3] != "fc."})
    return model.train()


def photograph(device: str) -> tuple[list[Any], list[dict[str, Any]]]:
    """A batch of one image, and its targets: two boxes, whose masks fill them."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        pixels = torch.tensor(image.imread(file, "jpg"), device=device).permute(2, 0, 1) / 255
    masks = torch.zeros(2, *pixels.shape[1:], dtype=torch.uint8, device=device)
    for mask, (left, top, right, bottom) in zip(masks, (FACE, FIGURE), strict=True):
        mask[top:bottom, left:right] = 1
    boxes = torch.tensor([FACE, FIGURE], dtype=torch.float32, device=device)
    return [pixels], [
        {"boxes": boxes, "labels": torch.tensor([1, 2], device=device), "masks": masks}
    ]


def step(model: Any, images: Any, targets: Any) -> dict[str, Any]:
    """The pooled features, the losses, and the gradient that reaches the pyramid's weights."""
    found = {}
    for name in ("box_roi_pool", "mask_roi_pool"):
        layer = getattr(model.roi_heads, name)
        layer.register_forward_hook(lambda _, __, y, name=name: found.update({name: y}))
    torch.manual_seed(0)  # the model samples its proposals
    losses = model(images, targets)
    gradients = torch.autograd.grad(sum(losses.values()), list(model.backbone.fpn.parameters()))
    return found | losses | {"pyramid's gradient": torch.cat([g.flatten() for g in gradients])}


def compare(original: Any, images: Any, targets: Any) -> dict[str, float]:
    """How far each of those is from the original's in a converted copy, relative to its norm."""
    converted = convert(copy.deepcopy(original))
    assert sum(isinstance(layer, MultiScaleRoIAlign) for layer in converted.modules()) == 2
    # TF32 would turn a difference in the last bit into one in the fourth digit.
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        ours, theirs = (step(model, images, targets) for model in (converted, original))
    with torch.no_grad():
        return {name: float((ours[name] - y).norm() / y.norm()) for name, y in theirs.items()}


def main() -> int:
    """Prints the differences, and returns 1 if the models differ."""
    parser = argparse.ArgumentParser(
        description="Compare a converted Mask R-CNN with the original."
    )
    parser.add_argument("--device", default="cpu", help="torch's device: cpu, cuda or xpu")
    device = parser.parse_args().device
    model = make_model(pretrained=True, size=512, proposals=512).to(device)
    differences = compare(model, *photograph(device))
    for name, difference in differences.items():
        print(f"{name:20} differs by {difference:.1e}")
    return 0 if all(difference <= TOLERANCE for difference in differences.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
