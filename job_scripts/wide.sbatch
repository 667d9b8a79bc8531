#!/bin/bash
# Many columns: a penalised Cox fit into OUT/fit, and then a scan into OUT/scan, which goes on after the time limit:
#     sbatch wide.sbatch DATA OUT [OPTIONS...]       such as: sbatch wide.sbatch genes.h5 genes --adjust age,sex
# Both commands get the options.
#SBATCH --job-name=mpisurv
#SBATCH --requeue
#SBATCH --open-mode=append
# SITE: your partition and account, and the size of the job. The fit must end within one time limit.
# SITE: with fewer rows than twice the columns, each rank of the fit holds all of x, and 11 ranks are the most it uses.
#SBATCH --ntasks=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
set -uo pipefail

# SITE: load your MPI module, and activate the environment that has mpisurv.
# SITE: pmi2 suits MPICH and its kin; Open MPI needs pmix.
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2}

mkdir -p "$2" || exit
# A result folder appears whole or not at all, so a restarted job that finds this one has no more to do for it.
if [[ ${SLURM_RESTART_COUNT:-0} == 0 || ! -d $2/fit ]]; then
    srun --kill-on-bad-exit=1 mpisurv cox "$1" -o "$2/fit" --penalty stack "${@:3}" || exit
fi

srun --kill-on-bad-exit=1 mpisurv scan "$1" -o "$2/scan" "${@:3}"
status=$?
# 75 is an early stop, with the finished columns in OUT/scan.checkpoint.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 100)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
