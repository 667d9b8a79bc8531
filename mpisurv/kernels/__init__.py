"""Numba loops over plain arrays, with no MPI, no I/O and no checks."""
