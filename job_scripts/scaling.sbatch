#!/bin/bash
# How a fit scales on your cluster, on 1, 2, 4... ranks. Strong: ROWS rows in all. Weak: ROWS rows for each rank.
#     sbatch scaling.sbatch FOLDER ROWS COMMAND [OPTIONS...]       such as: sbatch scaling.sbatch . 1e7 cox
# Every node must see FOLDER. It holds the simulated data, 170 bytes a row, until the job ends.
#SBATCH --job-name=mpisurv-scaling
# SITE: your partition and account, and the most ranks to try. Other jobs on your nodes would blur the times.
#SBATCH --ntasks=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=01:00:00
set -euo pipefail

# SITE: load your MPI module, and activate the environment that has mpisurv.
# SITE: pmi2 suits MPICH and its kin; Open MPI needs pmix.
export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2} OMP_NUM_THREADS=1 LC_NUMERIC=C

work=$(mktemp -d "$1/scaling-XXXXXX")
trap 'rm -r "$work"' EXIT
printf -v rows %.0f "$2"
on() { srun --kill-on-bad-exit=1 --ntasks="$1" mpisurv "${@:2}" --json; }
simulate() { on "$SLURM_NTASKS" simulate scalable "$work/data.h5" --rows "$1" --columns 20 --force >/dev/null; }

simulate "$rows"
for kind in strong weak; do
    for ranks in $(for ((n = 1; n < SLURM_NTASKS; n *= 2)); do echo $n; done) "$SLURM_NTASKS"; do
        total=$rows
        if [[ $kind == weak && $ranks != 1 ]]; then
            total=$((rows * ranks))
            simulate $total
        fi
        on "$ranks" "$3" "$work/data.h5" "${@:4}" >/dev/null # so that every size meets warm caches
        seconds=$(on "$ranks" "$3" "$work/data.h5" "${@:4}" |
            python3 -c 'import json, sys; print(json.load(sys.stdin)["seconds"]["total"])')
        echo "$kind $ranks $total $seconds" | tee -a "$work/times"
    done
done

# The speed-up is in rows a second, against one rank.
awk 'BEGIN { print "\n| Scaling | Ranks | Rows | Seconds | Speed-up | Efficiency |\n|---|--:|--:|--:|--:|--:|" }
     $2 == 1 { alone = $3 / $4 }
     { gain = $3 / $4 / alone; printf "| %s | %d | %s | %.3f | %.2f | %.0f%% |\n", $1, $2, $3, $4, gain, 100 * gain / $2 }' "$work/times"
