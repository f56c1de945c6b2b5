# ---- The watchdog
# shellcheck shell=bash disable=SC2154
#
# It counts how long the job has written neither output nor files, and keeps that in `silence`.
# With `stall` it ends a job that is silent for too long. It asks an agent on each node, through a
# pipe, so that neither clocks nor a file system's caches matter.

_STALL_SIGNAL=57 # A real-time signal. runtime/startup/sitecustomize.py names it too.
_STALL_STATUS=125
_SAVING_SECONDS=30
_LOADING_SECONDS=900 # For so long after its launch, a program whose memory grows is still starting.
# What keeps writing while the program hangs, by its name or by an argument.
_HELPER_NAMES='srun|nvidia-smi|raylet|gcs_server|ray-dashboard.*|ray::(Dashboard|RuntimeEnv).*'
_HELPER_WORDS='torch\.distributed\.(run|launch)|(accelerate\.commands|deepspeed\.launcher)\.launch'
_HELPER_WORDS+='|ray\.scripts\.scripts|.*/ray/(dashboard|autoscaler|_private/(log_m|runtime_env)).*'
_HELPER_WORDS+='|.*/bin/(torchrun|accelerate|deepspeed|ray)|--port-filename' # The last is wandb's.

_watch() {
  local shell=$BASHPID limit=0 grace=0 nodes=1
  _remove "$HPCJOBS_RUN_DIR"/{silence,stalled}
  unset HPCJOBS_STALL
  if [[ $_options =~ ,stall=([0-9]+),grace=([0-9]+), && -r /proc/self/io ]]; then
    limit=${BASH_REMATCH[1]} grace=${BASH_REMATCH[2]}
    [[ $_options != *,spread,* ]] || nodes=${SLURM_JOB_NUM_NODES:-1}
    export HPCJOBS_STALL=$limit RAY_event_stats_print_interval_ms=-1 # Or Ray logs every minute.
    trap _end_as_stalled "$_STALL_SIGNAL"
  elif [[ ! ${SLURM_JOB_ID-} || ! -f /dev/stdout || ! -r /proc/self/io ]]; then
    return 0
  fi
  [[ ! ${HPCJOBS_TRIAL-} ]] || return 0
  local mark=HPCJOBS_WATCHED=$HOSTNAME.$shell.$RANDOM # It tells the job's processes from others.
  _watchdog=$(_watch_progress &) # Not a child, which a plain `wait` would wait for.
  export "${mark?}"
}

_note_launch() {
  [[ ! ${_watchdog-} ]] || kill "-$_STALL_SIGNAL" "$_watchdog" 2>/dev/null || true
  local startup=${_script%/*}/hpcjobs.zip/hpcjobs/runtime/startup # `setup` may have dropped it.
  [[ ${PYTHONPATH-} == */runtime/startup* ]] ||
    export PYTHONPATH=$startup${PYTHONPATH:+:$PYTHONPATH}
}

_unwatch() {
  [[ ! ${_watchdog-} ]] || kill "$_watchdog" 2>/dev/null || true
  _watchdog=''
}

# In the job's shell. The teardown must not start while the agents are ending processes.
_end_as_stalled() {
  set +e
  trap : USR2 ALRM # A stall is no time limit.
  while [[ -e /proc/$_watchdog/cwd ]]; do sleep 0.2; done 2>/dev/null
  exit "$_STALL_STATUS"
}

_watch_progress() {
  set +eux +o pipefail
  local folder=$HPCJOBS_RUN_DIR launched='' sizes='' round=0 moved heard_all said found
  local silent=0 longest=0 elapsed=0 since=0 tick step before=$SECONDS
  trap 'launched=1 since=$elapsed' "$_STALL_SIGNAL"
  trap '' HUP PIPE USR1 USR2
  echo "$BASHPID"
  exec 7>&2 &>/dev/null
  cd / || exit
  # A pack may run many points a second, which need no agents.
  if ((limit == 0)); then trap 'kill $!; exit' TERM; sleep 1 7>&- & wait; trap - TERM; fi
  coproc _start_agents
  exec 8>&"${COPROC[1]}" 9<&"${COPROC[0]}"
  ((limit == 0)) || { mkdir -p "$folder/stacks" && touch "$folder/stacks/.progress"; }
  while :; do
    if ((limit)); then tick=$((limit / 10)); else tick=$((elapsed / 20 + 2)); fi
    tick=$((tick < 1 ? 1 : tick > 30 ? 30 : tick))
    sleep "$tick" 7>&- 8>&-
    kill -0 "$shell" || return
    # A tick late, so that Slurm's own line at the time limit does not end the silence.
    echo "$silent $longest $elapsed" >"$folder/silence"
    _has_progressed && moved=1 || moved=''
    # The job may have been suspended, or the clock set.
    step=$((SECONDS - before)) before=$SECONDS
    ((step = step < 0 || step > 2 * tick + 1 ? tick : step, elapsed += step, silent += step))
    if [[ $moved ]] || { _is_overdue && _has_left_files; }; then
      ((longest = silent > longest ? silent : longest, silent = 0))
      ((limit == 0)) || touch "$folder/stacks/.progress"
    elif _is_overdue; then
      _end_the_job
      return
    fi
  done
}

_is_overdue() {
  ((limit && heard_all && silent > (launched ? limit : grace) && elapsed - since > grace))
}

_has_progressed() {
  local earlier=$sizes
  sizes=$(stat -Lc %s "/proc/$shell/fd/"{1,2})
  [[ $sizes != "$earlier" ]] || _ask_agents 10 "look $((elapsed - since < _LOADING_SECONDS))"
}

# What the kernel did not count as the job's writing. Others write to the working folder too, so
# only an empty file counts there. A file from the future counts once.
_has_left_files() {
  local earlier=$found since=$folder/stacks/.progress
  found=$(
    _files_since "$since" "$since" "$folder" | grep -Ev '/(wandb/|causes\.json|hpcjobs[^/]*$)'
    _files_since "$since" "$since" "/proc/$shell/cwd" | grep '^[^ ]* 0 '
  )
  [[ $found && $found != "$earlier" ]]
}

_end_the_job() {
  local stacks=$folder/stacks/${SLURM_JOB_ID:-$shell}.${SLURM_RESTART_COUNT:-0}
  kill "-$_STALL_SIGNAL" "$shell"
  mkdir -p "$stacks"
  touch "$folder/stalled"
  _ask_agents 30 "record $stacks"
  echo "hpcjobs: error: the job stalled: no output and no file for $silent s; stacks: $stacks" >&7
  _ask_agents $((_SAVING_SECONDS + 10)) end
}

# Waits $1 seconds for each agent to answer $2. Succeeds if one says yes, also to an earlier round.
_ask_agents() {
  local waiting=$nodes number answer status=1
  echo "$((++round)) $2" >&8
  while ((waiting)); do
    read -r -t "$1" -u 9 number answer || { (($? > 128)) && return "$status"; _lose_agents; }
    case $answer in yes) status=0 ;; no) ;; *) said=${said:-$number $answer} ;; esac
    [[ $number != "$round" ]] || ((waiting--))
  done
  heard_all=1
  return "$status"
}

# What the other nodes do is not known, so the job is not ended.
_lose_agents() {
  [[ $limit == 0 || -e $folder/stalled ]] ||
    echo "hpcjobs: warning: \`stall\` cannot watch the job any more${said:+ ($said)}" >&7
  exit
}

# ---- The watchdog's agents

_start_agents() {
  exec 2>&1 7>&-
  ((nodes > 1)) || { _node_agent "$mark" "$shell" "${SLURMD_NODENAME-}"; return; }
  # shellcheck disable=SC2016
  _exec_beside_the_job hpcjobs-stall "$nodes" --kill-on-bad-exit=1 --wait=0 --chdir=/ \
    bash -c 'source "$0" && _node_agent "$@"' "$HPCJOBS_SH" "$mark" "$shell" "$SLURMD_NODENAME"
}

_node_agent() {
  local mark=$1 shell=$2 number request argument processes
  local -A counts=() excess=() peaks=()
  trap '' HUP USR1 USR2
  [[ ${SLURMD_NODENAME-} == "$3" ]] || shell=''
  while read -r number request argument; do
    case $request in
      look) processes=$(_program_processes); _has_written || { ((argument)) && _has_grown; } ;;
      record) _record_stacks >"$argument/${SLURMD_NODENAME:-$HOSTNAME}.txt" ;;
      end) _end_processes ;;
    esac </dev/null && echo "$number yes" || echo "$number no"
  done 2>/dev/null
}

# Prints those of the processes, from $3 on, that have no line or argument $2 in their file $1.
# shellcheck disable=SC2046
_pids_without() {
  (($# < 3)) || grep -sLzxE "$2" $(printf "/proc/%s/$1 " "${@:3}") | cut -d/ -f3
}

# shellcheck disable=SC2046,SC2086
_program_processes() {
  local named
  named=$(_pids_without comm "($_HELPER_NAMES)[[:space:]]" $(_processes_of "$mark" $shell))
  _pids_without cmdline "$_HELPER_WORDS" $named
}

# The kernel counts what each process writes, wherever that goes. Other threads than the first wake
# each other with writes of up to 8 bytes, also in a job that hangs, so theirs must be longer or
# reach a disk.
_has_written() {
  local pid all first now status=1
  for pid in $processes; do
    all=() first=()
    read -rd '' -a all <"/proc/$pid/io"
    read -rd '' -a first <"/proc/$pid/task/$pid/io"
    [[ ${all[11]} && ${first[3]} ]] || continue
    now=$((all[3] - 8 * all[7])) # wchar and syscw; the other is write_bytes.
    ((first[3] + all[11] == ${counts[$pid]:-0} && now <= ${excess[$pid]:-0})) || status=0
    counts[$pid]=$((first[3] + all[11])) excess[$pid]=$now
  done
  return "$status"
}

# By a megabyte or more, as it does while it imports torch or loads data.
_has_grown() {
  local pid pages status=1
  for pid in $processes; do
    read -r _ pages _ <"/proc/$pid/statm" || continue
    ((pages < ${peaks[$pid]:=$pages} + 256)) || peaks[$pid]=$pages status=0
  done
  return "$status"
}

# A Python process holds a deleted file open, to which it writes its stacks at the signal.
_record_stacks() {
  local pids pid file stat end=$((SECONDS + 10))
  local -A files=()
  pids=$(_program_processes)
  for pid in $pids; do
    file=$(find "/proc/$pid/fd" -lname '*/hpcjobs-stacks.*' -print -quit)
    [[ ! $file ]] || files[$pid]=$file
  done
  kill "-$_STALL_SIGNAL" "${!files[@]}"
  for file in "${files[@]}"; do
    while [[ -e $file && ! -s $file ]] && ((SECONDS < end)); do sleep 0.2; done
  done
  sleep 1
  for pid in $pids; do
    read -r stat <"/proc/$pid/stat" || continue
    read -ra stat <<<"${stat##*) }"
    echo "Process $pid, parent ${stat[1]}, state ${stat[0]}: $(<"/proc/$pid/comm")"
    grep -azE '^((LOCAL_|PMI_|OMPI_COMM_WORLD_)?RANK|WORLD_SIZE|SLURM_PROCID)=' \
      "/proc/$pid/environ" | tr '\0' '\n'
    cat "${files[$pid]:-/dev/null}"
  done
}

# srun would answer a SIGTERM by killing its tasks at once. node_teardown's step is yet to work.
# shellcheck disable=SC2046,SC2086
_end_processes() {
  local all left spared end=$((SECONDS + _SAVING_SECONDS))
  all=$(_processes_of "$mark" $shell)
  spared=$(for left in $all; do
    ! grep -qsw await_end "/proc/$left/cmdline" || cut -d' ' -f1,4 "/proc/$left/stat"
  done)
  all=$(grep -vxF "$(printf '%s\n' 0 $shell $spared)" <<<"$all")
  kill -TERM $(_pids_without comm 'srun[[:space:]]' $all)
  while left=$(_processes_of HPCJOBS_WATCHED= $all) && [[ $left ]] && ((SECONDS < end)); do
    sleep 0.5
  done
  kill -KILL $left
}
