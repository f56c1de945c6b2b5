# ---- Signs of progress, for the watchdog below and for hpcjobs.trial.sh
# shellcheck shell=bash

# Those of this job and node that have the variable $1, as NAME=VALUE; those that follow; and all
# below them. Parents come first, so a shell that is signalled starts no further command.
_processes_of() {
  local marked name
  marked=$(grep -slzxF "$1" /proc/[0-9]*/environ)
  for name in SLURM_JOB_ID SLURMD_NODENAME; do
    [[ ! ${!name-} ]] || marked=$(xargs -r grep -slzxF "$name=${!name}" <<<"$marked")
  done
  cat /proc/[0-9]*/stat 2>/dev/null | awk -v marked="${marked//[^0-9]/ } ${*:2}" '
    BEGIN { for (n = split(marked, pids); n; n--) is_marked[pids[n]] = 1 }
    { pid = $1; sub(/.*\) /, ""); if ($1 != "Z") parent[pid] = $2 }
    END {
      for (pid in parent) {
        depth = is_ours = 0
        for (up = pid; up in parent; up = parent[up]) { depth++; is_ours += (up in is_marked) }
        if (is_ours) print depth, pid
      }
    }' | sort -n | cut -d' ' -f2
}

# The time, size and path of the files that are newer than file $1, but for the log $2 and hpcjobs'
# own. A folder of data may be too large to search to its end.
_files_since() {
  local each
  for each in "${@:3}"; do
    timeout 3 stdbuf -oL find "$each/" -mindepth 1 -maxdepth 7 \
      \( -name '.*' -o -name __pycache__ -o -name site-packages -o -name '????????-??????-???-*' \
      -o -samefile "${1%/*}" -o -samefile "$2" -o -name ranks -o -name submissions \
      -o -name gpu-use.csv -o -name silence -o -name 'ray-*.log' -o -name ray-token \) \
      -prune -o -type f -newer "$1" -printf '%T@ %s %p\n' 2>/dev/null
  done
}

# Replaces this shell with a step of one task a node, which takes nothing from the job's own steps.
_exec_beside_the_job() {
  unset "${!SLURM_GPUS@}" "${!SLURM_NTASKS@}" "${!SLURM_MEM_PER@}" "${!SLURM_CPUS_PER@}" \
    "${!SLURM_CPU_BIND@}" SLURM_TRES_PER_TASK SLURM_LABELIO SLURM_UNBUFFEREDIO
  exec srun --job-name="$1" --overlap --nodes="$2" --ntasks="$2" --cpus-per-task=1 --mem=0 \
    --gres=none --mpi=none --export=ALL "${@:3}"
}
