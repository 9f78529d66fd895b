"""Under `vmap`, the calls become one grid or mesh of unconnected pieces."""

from typing import Any

from portable_kernels.core.batching import Batch, Results, batching_rule
from portable_kernels.ops.fem import op
from portable_kernels.ops.fem.arguments import MOST_ENTRIES


@batching_rule(op.grid_elasticity, op.grid_elasticity_work)
def _on_grid(batch: Batch) -> Results:
    """The grids lie along x. A plane of zeros parts them, so that not even a NaN crosses."""
    from torch.nn.functional import pad

    call, (nx, *rest), size = vars(batch.call), batch.call.shape, batch.size
    nodal = [name for name in ("u", "dy", "fixed") if call.get(name) is not None]
    changes = {name: pad(batch.whole(name), [0] * 7 + [1]).flatten(0, 1) for name in nodal}
    if "scale" in call:
        scale = batch.whole("scale")
        scale = call["u"].new_ones(size, nx, *rest) if scale is None else scale
        changes["scale"] = pad(scale, [0] * 5 + [2]).flatten(0, 1)[:-1]
    results = batch.run(**changes, shape=[size * (nx + 2) - 1, *rest])
    if "y" in results:
        return {"y": batch.split(results["y"], 0)[:, :-1]}
    return {"work": batch.split(pad(results["work"], [0] * 5 + [1]), 0)[:, :nx]}


@batching_rule(op.element_operator, op._element_operator_work)
def _on_mesh(batch: Batch) -> Results | None:
    """Each piece gets a copy of the tables, unless they are for atomics or have many matrices."""
    import torch

    call, size = batch.call, batch.size
    vectors = [name for name in ("u", "dy", "scale") if hasattr(call, name)]
    if call.slots is not None or call.ke.ndim > 3 or not batch.batched <= {*vectors}:
        return None
    if size * max(call.size, call.nodes.numel()) > MOST_ENTRIES:
        return None
    pieces, places = torch.arange(size, device=call.nodes.device).int(), len(call.entries)

    def repeated(table: Any, step: int) -> Any:
        return (table + step * pieces.view(-1, *[1] * table.ndim)).flatten(0, 1)

    return batch.run(
        **batch.merged(0, *vectors),
        nodes=repeated(call.nodes, call.size // call.block),
        starts=torch.cat([call.starts[:1], repeated(call.starts[1:], places)]),
        entries=repeated(call.entries, places),
        size=size * call.size,
    )
