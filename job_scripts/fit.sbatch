#!/bin/bash
# One fit over many nodes:
#     sbatch fit.sbatch COMMAND DATA OUT [OPTIONS...]       such as: sbatch fit.sbatch cox data.h5 fit --ties breslow
#SBATCH --job-name=mpisurv
# SITE: your partition and account, and the size of the job.
#SBATCH --ntasks=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=00:30:00
set -euo pipefail

# SITE: load your MPI module, and activate the environment that has mpisurv.
# SITE: pmi2 suits MPICH and its kin; Open MPI needs pmix.
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2}

# Without --kill-on-bad-exit, a rank that runs out of memory would leave the others waiting.
srun --kill-on-bad-exit=1 mpisurv "$1" "$2" -o "$3" "${@:4}"
