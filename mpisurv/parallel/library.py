"""Loads the MPI library without starting it. Importing this raises RuntimeError if there is none."""

import mpi4py

mpi4py.rc.initialize = False
mpi4py.rc.finalize = True

from mpi4py import MPI  # noqa: E402  (it reads the settings above)

_vendor, _version = MPI.get_vendor()
NAME = f"{_vendor} {'.'.join(map(str, _version))}"
