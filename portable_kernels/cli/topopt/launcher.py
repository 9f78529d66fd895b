"""Joins the other ranks, if `mpiexec` or its like has started the command."""

import contextlib
import os
import sys
from functools import cache

from portable_kernels.errors import InputError
from portable_kernels.ranks import ALONE, Ranks, ranks_of

_VARIABLES = (("PMI_RANK", "PMI_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"))
_for_good = contextlib.ExitStack()


@cache
def launched_ranks() -> Ranks:
    """From here on only the first rank prints. MPI is not touched unless there are several."""
    rank, size = 0, 1
    for names in _VARIABLES:
        if all(os.environ.get(name, "").isdecimal() for name in names):
            rank, size = (int(os.environ[name]) for name in names)
    if size == 1:
        return ALONE
    try:
        from mpi4py import MPI

        ranks, fault = ranks_of(MPI.COMM_WORLD), "mpi4py uses another MPI than this mpiexec"
    except (ImportError, RuntimeError) as error:  # the second if it finds no MPI library
        ranks, fault = ALONE, f"mpi4py cannot start ({str(error).splitlines()[0]})"
    if ranks.size != size:
        if rank:
            sys.exit(0)  # or the launcher may end the first rank before it has said why
        raise InputError(
            f"{size} ranks were started, but {fault}; "
            'pip install "portable-kernels[mpi]" mpich, and use the mpiexec that comes with that'
        )
    ranks.defer_interrupts(_for_good)
    if ranks.rank:
        sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115
    return ranks
