# hpcjobs.trial.sh: runs a job's script, watches it for a few minutes, and stops it.
# shellcheck shell=bash disable=SC2154
#
# The trial judges itself, and exits with 0 only if it has passed. So a job can wait for it with
# afterok, and nothing depends on the command that submitted it. The caller sets:
#
#   run        the run's folder
#   job        the command that runs the job's script
#   folder     the job's folder; the trial's own files go to trial/ in it
#   elsewhere  other folders that the program may write to
#   earlier    the folders of the steps whose results it needs
#   ranks      how many ranks have a log of their own
#   warns      1 to give the warning of `requeue`, and watch the restart too
#   seconds    how long the program must make progress
#   patience   how long it may be silent and idle
#   start_up   how long the hooks and the launcher may take
#   longest    how long a program that prints seldom is watched
#   latest     when the time limit leaves no more room
#
# This file works with bash 4.2.

# shellcheck source=/dev/null
source "$run/hpcjobs.sh" || exit

STOP_SECONDS=20
CRASH_SECONDS=35 # torchrun gives the other ranks 30 s to end.
TRACEBACK='Traceback \(most recent call last\)'
NO_PROGRESS='warn|retry|waiting for|^(\[[^]]*\]:? ?)?\[[WE] ?[0-9]|^\s*$'
FAILED_TASK='^srun: error: .* tasks? [0-9,-]+: '
WENT_ON='a task has failed, and the job went on without it'

run_trial() {
  own=$folder/trial log=$(readlink "/proc/$$/fd/1")
  mkdir -p "$own" && rm -f "$own"/{launched,outcome} || exit
  [[ -e $own/began ]] || touch "$own/began"
  ln -sfn "$log" "$own/log"
  echo "${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * ${SLURM_CPUS_ON_NODE:-1}))}" >"$own/memory"
  for step in "${earlier[@]}"; do
    if [[ $(<"$step/trial/outcome") != finished ]]; then
      say "step ${step##*/} did not finish, so this one is not tried"
      end skipped 0
    fi
  done
  trap : USR2 # The trial gives the warning itself.
  trap ended_by_slurm HUP INT TERM
  set -m # Or the script would ignore SIGINT.
  HPCJOBS_TRIAL=$own PYTHONUNBUFFERED=1 "${job[@]}" <&0 &
  script=$!
  set +m
  sample "$own" >>"$own/use.0" 2>/dev/null &
  samplers=($!)
  trap 'kill "${samplers[@]}" 2>/dev/null' EXIT

  await_ranks
  watch_progress
  await_a_crash
  if ((warns)) && [[ ! -e $own/warned ]]; then
    say "giving the warning of \`requeue\`"
    echo "${SLURM_RESTART_COUNT:-0}" >"$own/warned"
    kill -USR2 "$script"
    while :; do next_second; done
  fi
  say "stopping the job, which has passed"
  stop
  end "$outcome" 0
}

say() { echo "hpcjobs: trial: $1"; }

end() {
  list_files
  echo "$1" >"$own/outcome"
  echo "$2" >"$folder/exit_status"
  exit "$2"
}

# ---- Watching

await_ranks() {
  until [[ -e $own/launched ]]; do
    ((SECONDS < start_up)) || stop_and_fail "the environment and the hooks were not ready after $SECONDS s"
    next_second
  done
  local rank
  for ((rank = 0; ranks > 1 && rank < ranks; rank++)); do
    until true <"$folder/ranks" && [[ -e $folder/ranks/$rank.log ]]; do # Opening it makes NFS look again.
      ((SECONDS < start_up)) || stop_and_fail "rank $rank had not started after $SECONDS s"
      next_second
    done
  done
  say "the program has started"
  if ((SLURM_JOB_NUM_NODES > 1)); then
    sample_other_node >>"$own/use.1" 2>"$own/srun.log" &
    samplers+=($!)
  fi
}

# It passes on a sign of progress that comes `seconds` after the first, so a program that prints
# a few lines and then hangs does not.
watch_progress() {
  local began=$SECONDS first='' last=$SECONDS signs=0 looked=$SECONDS
  read_to=$(stat -c %s "$log") printed=$SECONDS
  touch "$own/looked"
  while ((SECONDS < began + longest && SECONDS < latest)); do
    next_second
    if has_printed || { ((SECONDS >= last + 3 && SECONDS >= looked + 3)) && looked=$SECONDS && has_written; }; then
      last=$SECONDS first=${first:-$SECONDS}
      # A rank may be quiet because it is still starting.
      if ((last + seconds < began + patience)) && has_quiet_rank; then first=$last; fi
      ((++signs < 3 || last < first + seconds)) || break
    elif ((SECONDS >= last + patience)) && ! is_busy; then
      break
    fi
  done
  if [[ $first ]] && ((SECONDS < last + patience)); then
    outcome=progressing
  elif is_busy && ! since_launch | grep -Eqa "$TRACEBACK"; then
    outcome=busy
  else
    ! has_failed_task || stop_and_fail "$WENT_ON"
    stop_and_fail "the program made no progress for $((SECONDS - last)) s"
  fi
}

# The last sign of progress may have been the start of a crash.
await_a_crash() {
  next_second
  local end=$((SECONDS + CRASH_SECONDS))
  if since_launch | grep -Eqa "$TRACEBACK|$FAILED_TASK"; then
    while ((SECONDS < end)); do next_second; done
  fi
  ! has_failed_task || stop_and_fail "$WENT_ON"
}

# If the script has ended, so does the trial.
next_second() {
  sleep 1
  ! kill -0 "$script" 2>/dev/null || return 0
  wait "$script"
  local status=$?
  ((status == 0)) || { list_files; exit "$status"; }
  [[ -e $own/launched ]] || fail "the job ended before it had started its program"
  ! has_failed_task || fail "$WENT_ON"
  end finished 0
}

since_launch() { tail -c "+$(($(<"$own/launched") + 1))" "$log"; }

has_failed_task() { since_launch | grep -Eqa "$FAILED_TASK"; }

has_quiet_rank() { [[ $(find "$folder/ranks" -name '*.log' -empty 2>/dev/null) ]]; }

has_printed() {
  local from=$read_to
  read_to=$(stat -c %s "$log")
  ((read_to > from)) && printed=$SECONDS && tail -c "+$((from + 1))" "$log" | grep -Eiqav "$NO_PROGRESS"
}

# Others write to the folders elsewhere too, so a change there counts only while this job writes
# something other than its log.
has_written() {
  local folders=("$folder")
  if ((SECONDS > printed + 8)) && tail -qn 3 "$own"/use.* | grep -q wrote; then folders+=("${elsewhere[@]}"); fi
  mv "$own/looked" "$own/looked.before" && touch "$own/looked"
  [[ $(_files_since "$own/looked.before" "$log" "${folders[@]}") ]]
}

# In a third of the latest samples of either node.
is_busy() {
  local use
  for use in "$own"/use.*; do
    (($(tail -n $((patience / 2)) "$use" | grep -c busy) * 6 < patience)) || return 0
  done
  return 1
}

# ---- Files

list_files() {
  local list=$own/files.${SLURM_RESTART_COUNT:-0}
  _files_since "$own/began" "$log" "$folder" "${elsewhere[@]}" >"$list.new"
  mv "$list.new" "$list"
}

# ---- Stopping

# As Slurm does at a time limit.
stop() {
  local end=$((SECONDS + STOP_SECONDS)) locks
  locks=$(cat "$own"/locks.*)
  scancel --signal=TERM "$SLURM_JOB_ID"
  kill -TERM "$script"
  while ((SECONDS < end)) && kill -0 "$script"; do sleep 0.2; done
  kill -KILL -- "-$script"
  wait "$script"
  release "$locks"
} 2>/dev/null

# Older torch keeps a file `lock` open for reading while it builds an extension. If the file stays,
# the real job waits for ever. Newer torch opens it for writing, and its lock ends with the process.
release() {
  local lock
  while read -r lock; do [[ ! -e ${lock%/lock}/build.ninja ]] || rm -f "$lock"; done <<<"$1"
}

fail() {
  echo "hpcjobs: error: the trial failed: $1"
  "${2:-true}"
  end failed 1
}

stop_and_fail() { fail "$1" stop; }

# At a cancel, or when the script has requeued the job. SIGKILL may come before the script has ended.
ended_by_slurm() {
  local locks
  locks=$(cat "$own"/locks.*)
  trap : HUP INT TERM
  kill -TERM "$script"
  list_files
  while kill -0 "$script"; do wait "$script"; done
  release "$locks"
  list_files
  exit 143
} 2>/dev/null

# ---- Memory and CPU time, which need no accounting this way

sample_other_node() {
  _exec_beside_the_job hpcjobs-trial 1 --exclude="$SLURMD_NODENAME" --input=none \
    bash -c "$(declare -f sample _processes_of); sample \"\$1\" 2>/dev/null" bash "$own"
}

# A line every two seconds: KiB in use, and whether the job was `busy` and `wrote` anything.
sample() {
  local pid name value line stat kib memory spike ticks bytes written marks files before=(0 0 0)
  local page=$(($(getconf PAGESIZE) / 1024))
  while sleep 1; do
    memory=0 spike=0 ticks=0 bytes=0 written=0 marks='' files=()
    for pid in $(_processes_of "HPCJOBS_TRIAL=$1"); do
      [[ ! /proc/$pid/fd/1 -ef $1/../gpu-use.csv ]] || continue
      read -r line <"/proc/$pid/stat" || continue
      read -ra stat <<<"${line##*) }"
      ((ticks += stat[11] + stat[12] + stat[13] + stat[14]))
      kib=$((stat[21] * page)) # Unless the kernel has Pss, which counts a shared page once.
      while read -r name value _; do
        case $name in
          Pss:) kib=$value ;;
          VmHWM:) ((value < spike)) || spike=$value ;; # One process's peak, also between samples.
          rchar:) ((bytes += value)) ;;
          wchar:) ((written += value)) ;;
        esac
      done < <(cat "/proc/$pid"/{smaps_rollup,status,io})
      ((memory += kib))
      files+=("/proc/$pid/fd")
    done
    find "${files[@]:-/dev/null}" -lname '*/lock' ! -perm -u+w -printf '%l\n' >"$1/locks.$SLURMD_NODENAME"
    # A tenth of a CPU, or a megabyte a second.
    ((ticks - before[0] < 20 && bytes + written - before[1] < 2000000)) || marks+=' busy'
    ((written <= before[2])) || marks+=' wrote'
    before=("$ticks" $((bytes + written)) "$written")
    echo "$((memory > spike ? memory : spike))$marks" || return
    sleep 1
  done
}
