"""Checks that the supports stop every rigid motion."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Anchors = list[NDArray[np.int64]]
"""For each component, a few of its fixed nodes that hold as much as all of them."""

_AXES = "xyz"
_SINGULAR = 1e-11  # one node off a line of the longest grid gives far more


def anchors_of(fixed: NDArray[np.bool_], corner: Any = 0) -> Anchors:
    """For the fixed unknowns of a block of nodes that starts at this corner."""
    return [
        _spanning(np.argwhere(fixed[..., c].any(axis=c, keepdims=True)) + corner, c)
        for c in range(3)
    ]


def joined(parts: Sequence[Anchors]) -> Anchors:
    """Those of several blocks together."""
    return [_spanning(np.concatenate([part[c] for part in parts]), c) for c in range(3)]


def free_motion(anchors: Anchors) -> str | None:
    """A message that names a motion, if one moves no fixed unknown."""
    if loose := [axis for axis, nodes in zip(_AXES, anchors, strict=True) if not len(nodes)]:
        return (
            f"the supports leave a rigid motion free: nothing is fixed along {' or '.join(loose)}; "
            "fix that component of at least one node"
        )
    # A rotation w moves component c at p by (w x p)[c], and a translation can undo that only if it
    # is the same at all fixed nodes, that is, along each direction in which they spread.
    rows = [
        np.cross(direction, np.eye(3)[c]) for c in range(3) for direction in _spread(anchors[c], c)
    ]
    _, sizes, turns = np.linalg.svd(np.array([*rows, *np.zeros((3, 3))]))
    if sizes[-1] >= _SINGULAR:
        return None
    axis = turns[-1] / turns[-1][np.abs(turns[-1]).argmax()]
    name = f"the direction ({', '.join(f'{n + 0:.3g}' for n in axis.round(6))})"
    if np.count_nonzero(np.abs(axis) >= _SINGULAR) == 1:
        name = _AXES[axis.argmax()]
    return (
        f"the supports leave a rigid motion free: a rotation about an axis along {name}; fix a "
        "node that lies off that axis"
    )


def _spanning(nodes: NDArray[np.int64], component: int) -> NDArray[np.int64]:
    """Up to three of them that span all, as seen along their component."""
    if not len(nodes):
        return nodes
    nodes = nodes * (np.arange(3) != component)
    offsets = nodes - nodes[0]
    far = np.abs(offsets).sum(axis=1).argmax()
    aside = np.cross(offsets, offsets[far]).any(axis=1).argmax()  # in whole numbers, so exactly
    return np.asarray(nodes[np.unique([0, far, aside])])


def _spread(nodes: NDArray[np.int64], component: int) -> list[NDArray[np.float64]]:
    """Unit vectors that span a component's anchors."""
    if len(nodes) == 3:
        return [np.eye(3)[axis] for axis in range(3) if axis != component]
    return [offset / np.linalg.norm(offset) for offset in nodes[1:] - nodes[0]]
