"""Under `vmap` the calls become more rows. A DTensor may be split along any axis of rows."""

from collections.abc import Sequence
from typing import Any

from portable_kernels.core.batching import Batch, Results, batching_rule, shard
from portable_kernels.ops.norm import fused, op
from portable_kernels.ops.norm.as_fused import ROW_NORMS, fused_settings, widened

_ROWS = ("x", "residual", "dy", "dsum", "gate")
_BROADCAST = ("weight", "bias", "scale", "shift")


def _rows(batch: Batch) -> dict[str, Any]:
    """The arrays of rows with the batch's axis, and the axes counted from the end."""
    call, rank = vars(batch.call), batch.whole("x").ndim - 1
    changes = {name: batch.whole(name) for name in _ROWS if name in call}
    if "axis" in call:
        changes["axis"] = call["axis"] % rank - rank
    if call.get("axes") is not None:
        changes["axes"] = [axis % rank - rank for axis in call["axes"]]
    return changes


def _as_fused(batch: Batch, rows: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `fused_norm` but for x, with parameters for each call's rows."""
    settings, rank = fused_settings(batch.op, vars(batch.call) | rows), rows["x"].ndim
    if settings["axes"] is None:
        settings["axes"] = list(range(settings["axis"], 0))
    for name in _BROADCAST:
        if getattr(batch.call, name, None) is not None:
            own = batch.whole(name)
            settings[name] = own.reshape(batch.size, *[1] * (rank - own.ndim), *own.shape[1:])
    return settings | {"gate": rows.get("gate"), **batch.place}


@batching_rule(*ROW_NORMS, op.mvn_backward)
def _forward(batch: Batch) -> Results:
    rows = _rows(batch)
    if batch.batched <= {*_ROWS}:
        return batch.run(**rows)
    x, results = rows["x"], {}
    if "residual" in rows:
        x = results["sum"] = x + rows["residual"]
    return results | {"y": fused.fused_norm(x, **_as_fused(batch, rows)).to(batch.call.x.dtype)}


@batching_rule(*(own.backward for own in ROW_NORMS if own is not op.mvn))
def _backward(batch: Batch) -> Results:
    """Each call gets parameters of its own, so that their gradients stay apart."""
    call, rows = batch.call, _rows(batch)
    wants = list(call.wants if hasattr(call, "wants") else [call.wants_weight])
    wants += [False] * (len(fused.PARAMETERS) - len(wants))
    x, dy, dsum = rows["x"], rows["dy"], rows.get("dsum")
    x = x if dsum is None else widened(x)  # so that dx is rounded once
    dx, *others = fused.fused_norm_backward(
        x, dy.to(x.dtype), **_as_fused(batch, rows), wants=wants
    )
    dx = dx if dsum is None else dx + dsum
    results = {f"d{name}": own for name, own in zip(fused.PARAMETERS, others, strict=True)}
    if dy.dtype != call.x.dtype:
        results["dterm"] = dx.to(dy.dtype)
    return results | {"dx": dx.to(call.x.dtype)}


@batching_rule(fused.group_norm, fused.group_norm_backward)
def _groups(batch: Batch) -> Results:
    """The calls become more groups."""
    images = [name for name in ("x", "dy") if hasattr(batch.call, name)]
    arrays = batch.merged(1, *images) | batch.merged(0, "weight", "bias")
    results = batch.run(**arrays, groups=batch.size * batch.call.groups)
    return {name: batch.split(own, min(own.ndim - 1, 1)) for name, own in results.items()}


@batching_rule(fused.rms_norm_quant)
def _quantised(batch: Batch) -> Results | None:
    return None if "weight" in batch.batched else batch.run(**_rows(batch))


def _axes_of_rows(call: Any) -> Sequence[int]:
    """Those along which all parameters are broadcast."""
    rank, axes = call.x.ndim, getattr(call, "axes", None)
    reduced = range(rank)[getattr(call, "axis", -1) :] if axes is None else [k % rank for k in axes]
    given = [own for name in _BROADCAST if (own := getattr(call, name, None)) is not None]
    varying = {rank - own.ndim + k for own in given for k, size in enumerate(own.shape) if size > 1}
    return [k for k in range(rank) if k not in reduced and k not in varying]


for _operator in (*ROW_NORMS, fused.rms_norm_quant):
    shard(_operator, ("x", "residual", "gate", "y", "sum", "q", "scales"), _axes_of_rows)
shard(fused.group_norm, ("x", "y"), lambda call: [0])
