#!/bin/bash
# A study as a job array, and then its merge, with the same arguments:
#     array=$(sbatch --parsable study_array.sbatch STUDY OUT [OPTIONS...])
#     sbatch --dependency=afterany:$array study_merge.sbatch STUDY OUT [OPTIONS...]
#SBATCH --job-name=mpisurv-study
# SITE: your partition and account, and how many tasks share the study. Number them from 1.
#SBATCH --array=1-10
#SBATCH --mem=2G
#SBATCH --time=01:00:00
set -euo pipefail

# To run some tasks again, give the first count: PARTS=10 sbatch --array=3,7 ...
# SITE: activate the environment that has mpisurv. No MPI is needed.
mpisurv reproduce "$1" -o "$2" --part "$SLURM_ARRAY_TASK_ID/${PARTS:-$SLURM_ARRAY_TASK_COUNT}" "${@:3}"
