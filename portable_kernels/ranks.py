"""The processes that share a job through MPI, and how all of them end when one fails.

They talk in rounds, in which each first tells every other how many bytes it has for it. One that
has failed says so in place of that number, so nobody is left waiting and no message is left over.
A single process makes the same calls, without MPI.
"""

import contextlib
import io
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from portable_kernels.errors import Error, InputError
from portable_kernels.files import replace_files

_Value = TypeVar("_Value")
_FAILED = -1
_EAGER_SECONDS, _NAP_SECONDS = 2e-3, 1e-4  # MPI's own wait would take a core from those who work
_give_way = getattr(os, "sched_yield", partial(time.sleep, 0))


class _FailedElsewhere(BaseException):
    """Takes another rank's error to the innermost `together`, past every other handler."""


class Ranks:
    """Every rank must make the same calls in the same order, within `together`."""

    def __init__(self, comm: Any = None) -> None:
        self._comm, self._depth, self._is_interrupted = comm, 0, False
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()

    def __reduce__(self) -> str:
        if self.size > 1:
            raise TypeError("a problem that is split among ranks cannot be copied or pickled")
        return "ALONE"

    def defer_interrupts(self, stack: contextlib.ExitStack) -> None:
        """While the stack lasts, Ctrl-C takes effect at the next round."""
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, lambda *_: setattr(self, "_is_interrupted", True))
            stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)

    def together(self) -> contextlib.AbstractContextManager[object]:
        """If the block fails on one rank, it raises on all.

        The start of an inner block is a round of the outer one, and may fail as that does.
        """
        if self.size == 1:
            return contextlib.nullcontext()
        stack = contextlib.ExitStack()
        if self._depth:
            self.trade({})
        else:
            self.defer_interrupts(stack)
        self._depth += 1
        stack.push(self._end_block)
        return stack

    def _end_block(self, _: object, error: BaseException | None, trace: object) -> None:
        self._depth -= 1
        try:
            if error is None:
                self.trade({})
                return
        except (_FailedElsewhere, KeyboardInterrupt) as late:
            error = late
        if not isinstance(error, _FailedElsewhere):
            self._announce(np.full(self.size, _FAILED))
            self._errors(self._portable(error))
        self._is_interrupted &= self._depth > 0
        if isinstance(error, _FailedElsewhere):
            raise error.args[0] from None
        if trace is None:
            raise error

    def trade(self, outgoing: Mapping[int, NDArray[Any]]) -> dict[int, NDArray[np.uint8]]:
        """One round: contiguous arrays for other ranks, and the bytes that they had for this."""
        if self._is_interrupted:
            self._is_interrupted = False
            raise KeyboardInterrupt
        sizes = self._announce(_sizes(outgoing, self.size))
        if sizes.min() == _FAILED:
            raise _FailedElsewhere(self._errors(b"")[0])
        return self._transfer(outgoing, sizes)

    def _announce(self, sizes: NDArray[np.int64]) -> NDArray[np.int64]:
        others = np.empty_like(sizes)
        _wait([self._comm.Ialltoall(sizes, others)])
        return others

    def _transfer(
        self, outgoing: Mapping[int, NDArray[Any]], sizes: NDArray[np.int64]
    ) -> dict[int, NDArray[np.uint8]]:
        try:
            incoming = {
                k: np.empty(size, np.uint8) for k, size in enumerate(sizes.tolist()) if size
            }
            requests = [self._comm.Irecv(data, k) for k, data in incoming.items()]
            requests += [
                self._comm.Isend(array.reshape(-1).view(np.uint8), k)
                for k, array in outgoing.items()
                if array.size
            ]
            _wait(requests)
        except BaseException:  # amid a round, the others cannot be told
            traceback.print_exc(file=sys.__stderr__)
            self._comm.Abort(1)
        return incoming

    def _errors(self, own: bytes) -> list[BaseException]:
        """Those of the other ranks, after a round that one has failed."""
        outgoing = dict.fromkeys(self.others(), np.frombuffer(own, np.uint8))
        incoming = self._transfer(outgoing, self._announce(_sizes(outgoing, self.size)))
        return [pickle.loads(data.data) for data in incoming.values()]

    def _portable(self, error: BaseException) -> bytes:
        """The error for the other ranks. The library's own name any rank but the first."""
        if self.rank and isinstance(error, Error):
            error = type(error)(f"on rank {self.rank}, {error}")
        try:
            pickle.loads(data := pickle.dumps(error))
        except Exception:
            data = pickle.dumps(Error(f"rank {self.rank} failed with {error!r}"))
        return data

    def others(self) -> list[int]:
        """The numbers of the other ranks."""
        return [k for k in range(self.size) if k != self.rank]

    def send(self, values: Mapping[int, _Value]) -> dict[int, _Value]:
        """Any objects by the rank that they are for, and those that came, in the ranks' order."""
        if self.size == 1:
            return dict(values)
        distinct = {id(value): value for k, value in values.items() if k != self.rank}
        packed = {key: np.frombuffer(pickle.dumps(v, 5), np.uint8) for key, v in distinct.items()}
        incoming = self.trade({k: packed[id(v)] for k, v in values.items() if k != self.rank})
        return {
            k: values[k] if k == self.rank else pickle.loads(incoming[k].data)
            for k in range(self.size)
            if k in (values if k == self.rank else incoming)
        }

    def gather(self, value: _Value) -> list[_Value]:
        """Every rank's value, on every rank."""
        return list(self.send(dict.fromkeys(range(self.size), value)).values())

    def collect(self, value: _Value) -> list[_Value]:
        """Every rank's value on the first rank, and none on the others."""
        return list(self.send({0: value}).values())

    def first(self, value: _Value) -> _Value:
        """The first rank's value, on every rank."""
        return self.send(dict.fromkeys(range(0 if self.rank else self.size), value))[0]

    def sum(self, value: Any) -> Any:
        """Of numbers or arrays. Every rank gets the same bits."""
        return reduce(np.add, self.gather(value))

    def max(self, value: Any) -> Any:
        """Likewise, and of flags whether any is set."""
        return reduce(np.maximum, self.gather(value))

    def check_alike(self, what: str, value: object) -> None:
        """Raises `InputError` unless all ranks have an equal value."""
        values = self.gather(value)
        if others := [k for k, other in enumerate(values) if other != values[0]]:
            raise InputError(f"ranks 0 and {others[0]} share a job, so they need the same {what}")

    def write_files(self, writers: Mapping[Path, Callable[[BinaryIO], object]]) -> None:
        """As `replace_files`, on the first rank. The others run the writers to send their parts."""
        with self.together():
            if self.rank == 0:
                replace_files(writers)
            for writer in writers.values() if self.rank else ():
                writer(io.BytesIO())


ALONE = Ranks()


def _sizes(outgoing: Mapping[int, NDArray[Any]], count: int) -> NDArray[np.int64]:
    return np.array([outgoing[k].nbytes if k in outgoing else 0 for k in range(count)], np.int64)


def _wait(requests: list[Any]) -> None:
    start = time.monotonic()
    while requests and not type(requests[0]).Testall(requests):
        _give_way() if time.monotonic() - start < _EAGER_SECONDS else time.sleep(_NAP_SECONDS)


def ranks_of(comm: object) -> Ranks:
    """Those of an mpi4py communicator. They talk on a copy, apart from the caller's messages."""
    if comm is None:
        return ALONE
    mpi: Any = sys.modules.get("mpi4py.MPI")
    given: Any = comm
    if mpi is None or not isinstance(comm, mpi.Intracomm) or given == mpi.COMM_NULL:
        raise InputError(f"comm={comm!r} must be an mpi4py communicator, such as MPI.COMM_WORLD")
    if given.Get_size() == 1:
        return ALONE
    if given.Get_attr(key := _key(mpi)) is None:
        given.Set_attr(key, Ranks(given.Dup()))
    ranks: Ranks = given.Get_attr(key)
    return ranks


@cache
def _key(mpi: Any) -> Any:
    return mpi.Comm.Create_keyval(delete_fn=lambda comm, key, ranks: ranks._comm.Free())
