#!/bin/bash
# One fit over hosts with no scheduler. All need mpisurv and DATA at the same paths, and ssh without a password.
#     ./hostfile.sh HOSTFILE RANKS COMMAND DATA OUT [OPTIONS...]
# A line of HOSTFILE is "name:4" for MPICH, and "name slots=4" for Open MPI.
# Stop a compare, trace or reproduce with `kill -USR1`, for status 75. After SIGTERM, Open MPI's mpirun gives 1.
set -euo pipefail

# SITE: load your MPI module, and activate the environment that has mpisurv.
exec mpirun -hostfile "$1" -n "$2" "$(command -v mpisurv)" "$3" "$4" -o "$5" "${@:6}"
