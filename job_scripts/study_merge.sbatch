#!/bin/bash
# Writes the tables and figures of study_array.sbatch. It first runs any replications that the array missed.
#     sbatch --dependency=afterany:ARRAY study_merge.sbatch STUDY OUT [OPTIONS...]
#SBATCH --job-name=mpisurv-merge
# SITE: your partition and account.
#SBATCH --mem=2G
#SBATCH --time=01:00:00
set -euo pipefail

# SITE: activate the environment that has mpisurv.
mpisurv reproduce "$1" -o "$2" "${@:3}"
