"""The bound calls of one operator. A repeated call is a look-up, an allocation and the launches.

A call with new sizes is bound afresh. If it differs from an earlier one only in sizes, it is also
traced with those as symbols, and the trace gives the geometry for other sizes without planning.
"""

import pickle
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, TypeAlias

from portable_kernels import dispatch
from portable_kernels.backends.arrays.operands import view_of
from portable_kernels.backends.bound_call import BoundCall, DirectCall, Geometry
from portable_kernels.backends.request import Request
from portable_kernels.backends.signatures import Description
from portable_kernels.backends.tables import ConstantBuffer
from portable_kernels.core.declaration import Declaration
from portable_kernels.core.repeated.shortcuts import Example, ShortcutWriter
from portable_kernels.device import discovery
from portable_kernels.errors import host_memory_error
from portable_kernels.planning.symbolic import Trace
from portable_kernels.tuning import lookup, workload

_REMEMBERED_CALLS, _REMEMBERED_FORMS, _REMEMBERED_TRACES = 4096, 256, 64
_PATIENCE = 16
"""After so many traces that serve no other call, a form gets none until another size varies."""
_WIDTHS_FOR_A_ROUTE = 16
_TRIES_FOR_A_WIDTH = 6  # shortcuts differ in grad mode or in what varies, or serve no call
_SHORTCUTS_FOR_A_WIDTH = 8
_UNKNOWN: Any = object()

Place: TypeAlias = tuple[Any, Any, Any]
"""The device, the backend and the config."""


@dataclass
class _Route:
    """A bound call, and the sizes that it serves."""

    call: BoundCall
    geometry_for: Callable[..., Any]
    """Takes all sizes of a call, and gives None for those that it does not serve."""
    examples: dict[int, list[tuple[int, ...]]] = field(default_factory=dict)
    """By the last size of the first array, all sizes of each call that asked for a shortcut."""


Bound: TypeAlias = tuple[_Route, Geometry]


class _Form:
    """The calls that differ only in their sizes and strides."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._first, self.varying = sizes, frozenset[int]()
        self._routes: tuple[_Route, ...] = ()
        self._unused = 0

    def replay(self, sizes: Sequence[int]) -> Bound | None:
        """By a trace whose guards these sizes pass."""
        for route in self._routes:
            if geometry := route.geometry_for(*sizes):
                self._unused = 0
                return route, geometry
        return None

    def start_trace(self, sizes: Sequence[int]) -> Trace | None:
        """One with a symbol for each size that has varied, if it is worth making."""
        changed = {place for place, size in enumerate(sizes) if size != self._first[place]}
        self._unused = self._unused + 1 if changed <= self.varying else 1
        self.varying |= changed
        return Trace(sizes, self.varying) if self.varying and self._unused <= _PATIENCE else None

    def add(self, route: _Route) -> None:
        """Keeps a traced route, which is then tried first."""
        self._routes = (route, *self._routes)[:_REMEMBERED_TRACES]


class BoundCalls:
    """Those of one operator, by all that they depend on."""

    def __init__(self, declaration: Declaration, writer: type[ShortcutWriter]) -> None:
        self._writer = writer
        self._declaration, self._count = declaration, len(declaration.arrays)
        self._names = (*declaration.names[: self._count], *declaration.outputs)
        self._sized = [k for k, setting in enumerate(declaration.settings) if setting.is_symbolic]
        self._calls: dict[Hashable, Bound | None] = {}
        self._forms: dict[Hashable, _Form] = {}
        for listeners in (lookup.on_reload, workload.on_record):
            listeners += self._calls.clear, self._forms.clear, declaration.shortcuts.clear

    def run(
        self,
        description: Description,
        arrays: Sequence[Any],
        settings: Sequence[Any],
        out: Any,
        place: Place,
        direct: bool = True,
    ) -> dict[str, Any] | None:
        """The new outputs by name, or None if the call has to take the general path.

        `arrays` has the operator's own, and then the entries of `out`. Only a `direct` call, which
        has come from the operator itself, is given a shortcut.
        """
        signature, addresses, rooms = description
        device, backend, config = place
        try:
            # Unlike the settings themselves, their pickle tells 1 from True and may hold a list.
            key = (
                signature,
                pickle.dumps((settings, backend, config)),
                (device, type(device), discovery.read_variable(), type(out)),
            )
            bound = self._calls.get(key, _UNKNOWN)
        except Exception:  # the general path says what is wrong with such an argument
            return None
        is_repeated = bound is not _UNKNOWN
        if not is_repeated:
            bound, is_repeated = self._for_new_sizes(key, addresses, arrays, settings, out, place)
            _remember(self._calls, key, bound, _REMEMBERED_CALLS)
        if bound is None:
            return None
        route, geometry = bound
        if direct and out is None and config is None and signature[0]:
            examples = route.examples.get(width := signature[0][-1])
            if examples is None and is_repeated and len(route.examples) < _WIDTHS_FOR_A_ROUTE:
                examples = route.examples[width] = []
            if examples is not None and len(examples) < _TRIES_FOR_A_WIDTH:
                self._add_shortcut(bound, examples, signature, arrays, settings, place)
        try:
            results: dict[str, Any] | None = route.call.run(geometry, arrays, addresses, rooms)
        except MemoryError as error:
            raise host_memory_error(error) from None
        return results

    def _lists(
        self, signature: tuple[Any, ...], settings: Sequence[Any]
    ) -> tuple[list[Sequence[int]], list[int]]:
        """The shapes, the strides and the settings that are sizes; and those settings' places."""
        sized = self._sized and [k for k in self._sized if _is_list_of_sizes(settings[k])]
        return [*signature[0::3], *signature[1::3], *map(settings.__getitem__, sized)], sized

    def _for_new_sizes(
        self,
        key: Any,
        addresses: Sequence[int],
        arrays: Sequence[Any],
        settings: Sequence[Any],
        out: Any,
        place: Place,
    ) -> tuple[Bound | None, bool]:
        """The bound call, and whether it has served other sizes."""
        signature, pickled, context = key
        lists, sized = self._lists(signature, settings)
        if sized:
            others = [None if k in sized else setting for k, setting in enumerate(settings)]
            pickled = pickle.dumps((others, sized, place[1:]))
        sizes = tuple(chain(*lists))
        form = self._forms.get(name := (signature[2::3], pickled, context, *map(len, lists)))
        if form and (replayed := form.replay(sizes)):
            return replayed, True
        if any(isinstance(setting, Iterator) for setting in settings):  # it can be read only once
            return None, False

        request = self._declaration.request(arrays[: self._count], settings, out)
        passed = dict(zip(self._names, addresses))
        if not (bound := dispatch.bind(request, passed, *place)):
            return None, False
        call, geometry = bound
        route = _Route(call, lambda *given: geometry if given == sizes else None)
        if form is None:
            _remember(self._forms, name, _Form(sizes), _REMEMBERED_FORMS)
        elif trace := form.start_trace(sizes):
            numbers = iter(trace.sizes)
            symbols = [tuple(islice(numbers, len(own))) for own in lists]
            # The operator has passed with plain sizes, so any failure here is the symbols' fault.
            with suppress(Exception):
                symbolic = self._symbolic_request(symbols, sized, arrays, settings, out)
                traced = dispatch.trace(request, symbolic, call, [*passed], *place)
                # A user's planner may have told a symbol from a number, and taken another path.
                if traced and (replay := trace.function(traced))(*sizes) == geometry:
                    form.add(route := _Route(call, replay))
        return (route, geometry), False

    def _add_shortcut(
        self,
        bound: Bound,
        examples: list[tuple[int, ...]],
        signature: tuple[Any, ...],
        arrays: Sequence[Any],
        settings: Sequence[Any],
        place: Place,
    ) -> None:
        """If the call is of a kind that `ShortcutWriter` can write out.

        It leaves open only the sizes in which the examples differ, since each costs time to read.
        """
        (lists, _), (route, (_, _, checks, *_)) = self._lists(signature, settings), bound
        examples.append(tuple(chain(*lists)))
        varying = frozenset(k for k, own in enumerate(zip(*examples)) if len(set(own)) > 1)
        given = [array for array in arrays if array is not None]
        is_plain = not any(isinstance(array, ConstantBuffer) for array in given)
        is_plain = is_plain and len(set(map(id, given))) == len(given) and not checks
        has_fixed_settings = max(varying, default=0) < sum(map(len, lists[: 2 * len(arrays)]))
        if isinstance(call := route.call, DirectCall) and is_plain and has_fixed_settings:
            example = Example(arrays, settings, place, lists, varying, route.geometry_for)
            shortcut = self._writer(self._declaration, call, example).function()
            known, width = self._declaration.shortcuts, lists[0][-1]
            newest = (shortcut, *known.get(width, ()))[:_SHORTCUTS_FOR_A_WIDTH]
            _remember(known, width, newest, _REMEMBERED_FORMS)

    def _symbolic_request(
        self,
        lists: Sequence[tuple[Any, ...]],
        sized: Sequence[int],
        arrays: Sequence[Any],
        settings: Sequence[Any],
        out: Any,
    ) -> Request:
        """`lists` has the arrays' shapes, their strides, and the settings at the places `sized`."""
        count, views = len(arrays), []
        for name, array, shape, strides in zip(self._names, arrays, lists, lists[count:]):
            if shape:
                view = view_of(name, array)
                unit = 1 if view.origin is None else view.dtype.itemsize  # torch counts elements
                array = replace(view, shape=shape, strides=tuple(n * unit for n in strides))
            views.append(array)
        replaced = dict(zip(sized, lists[2 * count :], strict=True))
        settings = [replaced.get(k, setting) for k, setting in enumerate(settings)]
        if out is not None:
            out = views[self._count :] if isinstance(out, tuple | list) else views[self._count]
        return self._declaration.layouts_request(views[: self._count], settings, out)


def _remember(known: dict[Any, Any], key: Hashable, value: Any, most: int) -> None:
    if len(known) >= most:
        known.clear()
    known[key] = value


def _is_list_of_sizes(setting: object) -> bool:
    return isinstance(setting, list | tuple) and all(type(size) is int for size in setting)
