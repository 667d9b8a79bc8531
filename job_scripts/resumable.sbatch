#!/bin/bash
# A long compare, trace or reproduce that goes on after pre-emption or the time limit:
#     sbatch resumable.sbatch COMMAND DATA OUT [OPTIONS...]
#SBATCH --job-name=mpisurv
#SBATCH --requeue
#SBATCH --open-mode=append
# SITE: your partition and account, and the size of the job. The signal's warning, in seconds, should outlast one fit.
#SBATCH --ntasks=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
set -uo pipefail

# SITE: load your MPI module, and activate the environment that has mpisurv.
# SITE: pmi2 suits MPICH and its kin; Open MPI needs pmix.
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2}

# Keep srun and USR1: Open MPI's mpirun answers SIGTERM with status 1, and the job would not be requeued.
srun --kill-on-bad-exit=1 mpisurv "$1" "$2" -o "$3" "${@:4}"
status=$?
# 75 is an early stop, with the finished work in OUT.checkpoint. On pre-emption, SLURM itself does the requeueing.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 100)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
