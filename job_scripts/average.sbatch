#!/bin/bash
# One fit over many nodes:  sbatch job_scripts/average.sbatch DATA.h5 OUT [options of `mpisurv average`]
#SBATCH --job-name=mpisurv
#SBATCH --ntasks=4
#SBATCH --time=00:30:00
set -euo pipefail

# SITE: load your MPI module and activate the environment that has mpisurv.
# SITE: pmi2 suits MPICH; Open MPI needs --mpi=pmix.
srun --mpi=pmi2 --kill-on-bad-exit=1 mpisurv average "$1" -o "$2" "${@:3}"
