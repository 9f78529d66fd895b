"""Under `vmap` the calls become more rows. A DTensor may be split along any axis of rows."""

from collections.abc import Sequence
from typing import Any

from portable_kernels.core.batching import Batch, Results, batching_rule, shard
from portable_kernels.ops.norm import api
from portable_kernels.ops.norm.second_derivatives import widened

_ROWS = ("x", "residual", "dy", "dsum")


def _rows(batch: Batch) -> dict[str, Any]:
    """The arrays of rows with the batch's axis, and the axes counted from the end."""
    call, rank = vars(batch.call), batch.whole("x").ndim - 1
    changes = {name: batch.whole(name) for name in _ROWS if name in call}
    if "axis" in call:
        changes["axis"] = call["axis"] % rank - rank
    if "axes" in call:
        changes["axes"] = [axis % rank - rank for axis in call["axes"]]
    return changes


def _spread(batch: Batch, name: str, like: Any) -> Any:
    """Each call's parameter, so that it broadcasts against its rows."""
    own = batch.whole(name).to(like.dtype)
    return own.reshape(batch.size, *[1] * (like.ndim - own.ndim), *own.shape[1:])


@batching_rule(api.rms_norm, api.add_rms_norm, api.layer_norm, api.mvn, api.mvn_backward)
def _forward(batch: Batch) -> Results:
    """The kernels take one weight and one bias, so those of an ensemble are applied afterwards."""
    if batch.batched <= {*_ROWS}:
        return batch.run(**_rows(batch))
    given = [name for name in ("weight", "bias") if getattr(batch.call, name, None) is not None]
    results = batch.run(**_rows(batch), **dict.fromkeys(given))
    y = widened(results["y"])
    for name in given:
        y = (y.mul if name == "weight" else y.add)(_spread(batch, name, y))
    return results | {"y": y.to(results["y"].dtype)}


@batching_rule(api.rms_norm_backward, api.add_rms_norm_backward, api.layer_norm_backward)
def _backward(batch: Batch) -> Results:
    """The kernels would add up the parameters' gradients over all calls, so they only give dx."""
    call, rows = batch.call, _rows(batch)
    rows |= {name: widened(rows[name]) for name in _ROWS if rows.get(name) is not None}
    x, dy, is_centred = rows["x"], rows["dy"], hasattr(call, "wants")
    changes: dict[str, Any] = (
        {"bias": None, "wants": [False, False]} if is_centred else {"wants_weight": False}
    )
    if "weight" in batch.batched:
        changes |= {"weight": None, "dy": dy * _spread(batch, "weight", dy)}
    results = {"dx": batch.run(**(rows | changes))["dx"].to(call.x.dtype)}

    def summed(terms: Any, parameter: Any) -> Any:
        return terms.reshape(batch.size, -1, *parameter.shape[1:]).sum(1).to(parameter.dtype)

    wants_weight, wants_bias = call.wants if is_centred else (call.wants_weight, False)
    if wants_weight and call.weight is not None:
        forward = api.layer_norm if is_centred else api.rms_norm
        normalised = forward(x, eps=call.eps, axis=rows.get("axis", -1), **batch.place)
        results["dweight"] = summed(dy * normalised, batch.whole("weight"))
    if wants_bias and call.bias is not None:
        results["dbias"] = summed(dy, batch.whole("bias"))
    return results


def _axes_of_rows(call: Any) -> Sequence[int]:
    rank = call.x.ndim
    if hasattr(call, "axes"):
        return [k for k in range(rank) if k not in call.axes and k - rank not in call.axes]
    return range(rank)[: getattr(call, "axis", -1)]


for _operator in (api.rms_norm, api.add_rms_norm, api.layer_norm, api.mvn):
    shard(_operator, ("x", "residual", "y", "sum"), _axes_of_rows)
