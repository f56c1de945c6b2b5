# hpcjobs.sh: the bookkeeping of a job that hpcjobs follows. Job scripts source it.
# They recognise it by how that first line starts.
# shellcheck shell=bash
#
# A script calls `_track OPTIONS [COMMAND...]`. Without this file, that only runs COMMAND.
# OPTIONS are words with commas between them:
#
#   start        note that the job has started, and note its status when it ends
#     array        it is a task of an array
#     ranks        its ranks have logs of their own
#     requeue      it ends at once if its run was cancelled
#     host, hosts  it runs without Slurm, on one host or on several
#     stall=N      end it after N seconds without progress,
#     grace=N      but not within N seconds of its start or its launch
#     spread       it may have several nodes to watch
#   launch       the hooks are done, and the program starts
#   unwatch      the program has ended, and the teardown starts
#   exit=STATUS  note this status; without one, the job goes on later
#   gpus         sample the GPUs of this node; `job` and `batch` do that too
#   job          COMMAND is srun: wait for it, and return the status of the rank that failed
#   rank, node   copy the output to ranks/N.log, where N is the rank or the node's rank
#     err          and the errors to ranks/N.err
#   batch, task  pass signals on to COMMAND; see forward_signals
#
# A full or read-only folder must not fail the job, so every write here may fail.
# This file works with bash 4.2, and with or without `set -eu`.

HPCJOBS_SH=${BASH_SOURCE[0]}
[[ $HPCJOBS_SH == /* ]] || HPCJOBS_SH=$PWD/$HPCJOBS_SH
export HPCJOBS_SH
_script=$HPCJOBS_SH # The script looks for hpcjobs.zip beside this path.

# Tasks get this function through `declare -f`, and read the rest from the file.
_track() {
  # shellcheck source=/dev/null
  declare -F _dispatch >/dev/null || source "${HPCJOBS_SH-}" 2>/dev/null ||
    _dispatch() { "${@:2}"; }
  _dispatch "$@"
}

_dispatch() {
  local _options=,$1,
  case $_options in *,gpus,* | *,job,* | *,batch,*) _sample_gpus ;; esac
  case $_options in
    *,rank,*) _copy_output "$RANK" ;;
    *,node,*) _copy_output "$NODE_RANK" ;;
  esac
  case $_options in
    ,start,*) _start ;;
    ,exit=,) _remove "$_status_file" ;;
    ,exit=*) _note_exit "${1#*=}" ;;
    ,launch,) _note_launch ;;
    ,unwatch,) _unwatch ;;
    *,job,*) _await_srun "${@:2}" ;;
    *,batch,* | *,task,*) forward_signals "$@" ;;
    *) "${@:2}" ;;
  esac
}

# ---- Status files

_start() {
  _status_file=$HPCJOBS_RUN_DIR/exit_status
  [[ $_options != *,hosts,* ]] || _status_file+=.$NODE_RANK # The hosts may share one folder.
  trap '_track "exit=$?"' EXIT
  # Not left to the ranks, since a container may have no mkdir.
  [[ $_options != *,ranks,* ]] || mkdir -p "$HPCJOBS_RUN_DIR/ranks" 2>/dev/null || true
  if [[ $_options == *,host* ]]; then
    _sampled=1
    trap 'exit 143' HUP INT TERM USR1 USR2 # The trap above would record a fatal signal as 0.
    _watch
    return 0
  fi
  local job=${SLURM_JOB_ID-} mark="${SLURM_JOB_ID:-local} ${SLURM_RESTART_COUNT:-0}"
  if [[ $_options == *,array,* ]]; then
    job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
    mark="${SLURM_ARRAY_JOB_ID:-local} ${SLURM_RESTART_COUNT:-0} ${SLURM_JOB_ID-}"
  fi
  _track exit=
  echo "$mark" 2>/dev/null >"$HPCJOBS_RUN_DIR/started" || true
  trap _end_on_signal HUP INT TERM USR1 USR2
  if [[ $_options == *,requeue,* && $job && -e $HPCJOBS_RUN_DIR/cancelled ]]; then
    scancel "$job"
    exit 143
  fi
  _watch
}

_remove() { # Mostly there is nothing to remove, and a pack's point should start few processes.
  local file
  for file; do [[ ! -e $file ]] || rm -f "$file" 2>/dev/null || true; done
}

_note_exit() {
  echo "$1" 2>/dev/null >"$_status_file" || true
  _unwatch
  ! declare -F _after_exit >/dev/null || _after_exit "$1" # See hpcjobs.retry.sh.
}

# The status is noted first, since SIGKILL may come while the program is still saving.
_end_on_signal() {
  set +e
  _track exit=143
  while kill -0 "${_launch-}"; do wait "$_launch"; done 2>/dev/null
  exit 143
}

# ---- GPU samples and rank logs

# For `hpcjobs report`. The samples thin out as the job goes on.
_sample_gpus() {
  [[ ${HPCJOBS_GPUS_PER_NODE:-0} != 0 && ! ${_sampled-} ]] || return 0
  type nvidia-smi &>/dev/null || return 0
  ( (unset HPCJOBS_WATCHED; while kill -0 $$; do # Its writes are not the job's progress.
    nvidia-smi ${CUDA_VISIBLE_DEVICES:+-i "$CUDA_VISIBLE_DEVICES"} --format=csv,noheader,nounits \
      --query-gpu=timestamp,utilization.gpu,memory.used,memory.total || break
    sleep $((SECONDS / 20 + 1))
  done) 2>/dev/null >"$HPCJOBS_RUN_DIR/gpu-use.csv" &)
}

_copy_output() {
  local log=$HPCJOBS_RUN_DIR/ranks/$1
  if [[ $_options == *,err,* ]]; then
    exec > >(_tee "$log.log")
    exec 2> >(_tee "$log.err" >&2)
  else
    exec > >(_tee "$log.log") 2>&1
  fi
}

# It ends with its input. If a signal ended it, the program would lose its output while it saves.
_tee() {
  trap '' HUP INT QUIT TERM USR1 USR2 ALRM XCPU
  exec tee -a "$1"
}

# ---- srun

# Slurm signals the tasks itself, and srun would answer a SIGTERM by killing them. The subshell
# around it outlives signals, since `srun` may be a function, as it is under the local backend.
_await_srun() {
  local failures=$HPCJOBS_RUN_DIR/ranks/failures
  rm -f "$failures" 2>/dev/null || true
  _status=''
  if ((BASHPID == $$)); then
    (trap : HUP TERM USR1 USR2; "$@") <&0 &
    _launch=$!
    _await_launch
  else # The script has put it in the background already.
    "$@" || _status=$?
  fi
  # srun gives the status of the ranks that it ended, not of the one that failed.
  # Opening the folder makes NFS look again.
  if [[ $_status && -d ${failures%/*} ]] && true <"${failures%/*}" && [[ -s $failures ]]; then
    _status=$(sort -n "$failures" | tail -1)
  fi
  return "${_status:-0}"
}

# ---- Signals
# A script that has a teardown or requeues, and has no srun, holds a copy of this part.

# At most sites Slurm signals only the batch shell and the top process of each task. bash runs a
# trap only between commands, so the program runs in the background, and this shell waits for it.
#   batch, task  which of the two shells this is
#   exec         COMMAND replaces its shell
#   direct       SIGTERM goes to COMMAND itself, and not to the programs below it
#   own          so do the other signals
#   noted        a failure is noted in ranks/failures
#   deadline     leave a third of KillWait for the teardown
#   requeue      leave USR2 to the script, and the status in $_status
forward_signals() {
  _mode=,$1, _status='' _stopped=''
  # The program gets a process group of its own, which the guard ends if this shell is killed.
  ([[ -t 0 ]] && : </dev/tty) 2>/dev/null || set -m
  _start_program "${@:2}" <&0 &
  _launch=$!
  while sleep 1; do kill -0 $$ || { kill -KILL -- "-$_launch"; exit; }; done &>/dev/null &
  _guard=$!
  set +m
  disown "$_guard" 2>/dev/null || true
  trap '_relay HUP' HUP; trap '_relay INT' INT; trap '_relay USR1' USR1
  [[ $_mode == *,requeue,* ]] || trap '_relay USR2' USR2
  trap '_stop; _stopped=1; [[ $_mode == *,task,* ]] || exit 143' TERM
  _await_launch
  kill -KILL -- "$_guard" "-$_guard" 2>/dev/null || true
  if [[ $_mode == *,noted,* && ${_status:-143} != 143 && ! $_stopped ]]; then
    echo "$_status" 2>/dev/null >>"$HPCJOBS_RUN_DIR/ranks/failures" || true
  fi
  [[ $_mode == *,requeue,* ]] || return "${_status:-0}"
}

_start_program() {
  [[ $_mode == *,exec,* ]] || { trap 'exit 143' TERM; trap : USR1 USR2; }
  "$@"
}

_await_launch() {
  while kill -0 "$_launch" 2>/dev/null; do wait "$_launch" || true; done # A signal ends a wait.
  # bash loses the status of a child that ends just as a signal comes.
  [[ $(jobs -rp) != *"$_launch"* ]] || _status=143
  [[ $_status ]] || wait "$_launch" || _status=$?
}

_relay() {
  case $_mode in
    *,batch,*) _status=143; kill "-$1" -- "-$_launch" ;;
    *,own,*) kill "-$1" "$_launch" ;;
    *) _tell "$1" ;;
  esac 2>/dev/null || true
}

_stop() {
  set +eu
  if [[ $_mode == *,deadline,* ]]; then trap : TERM; else trap '' TERM; fi
  [[ $_mode == *,task,* ]] || _track exit=143
  sleep 0.5 # Where every process gets the signal, the guard dies of it.
  if kill -0 "$_guard" || ! hash sleep; then
    if [[ $_mode == *,direct,* ]]; then kill "$_launch"; else _tell TERM; fi
  fi
  if [[ $_mode == *,deadline,* ]]; then
    local end=$SECONDS limit=''
    [[ ! $SLURM_JOB_ID ]] || limit=$(scontrol show config | awk '$1 == "KillWait" {print $3}')
    ((end += ${limit:-30} * 2 / 3))
    while ((SECONDS < end)) && _is_running; do sleep 0.2; done
  elif [[ $_mode != *,direct,* ]]; then
    while _is_running; do sleep 0.2; done
  elif [[ $_mode == *,batch,* ]]; then
    while kill -0 "$_launch"; do wait "$_launch"; done
  fi
} 2>/dev/null

# From process $1 down; not srun, the rest of a pipe, or the workers of a program that handles it.
_listeners() {
  local IFS=' ' stat file handles
  read -ra stat <"/proc/$1/stat" || { echo "-$1"; return; }
  [[ ${stat[1]} != "(srun)" ]] || return
  handles=$((stat[33] >> 14 & 1))
  [[ $handles == 0 && -p /proc/$1/fd/0 && ! /proc/$1/fd/0 -ef /proc/$$/fd/0 ]] || echo "$1"
  [[ $handles == 0 || ${stat[1]} == *"sh)" || /proc/$1/exe -ef /proc/$$/exe ]] || return
  for file in /proc/[0-9]*/stat; do
    read -ra stat <"$file" && [[ ${stat[3]} == "$1" ]] && _listeners "${stat[0]}"
  done
}

_tell() {
  _told=$(set +euf; _listeners "$_launch")
  # shellcheck disable=SC2086
  kill "-$1" -- $_told
}

_is_running() {
  [[ $_mode != *,direct,* ]] || { kill -0 "$_launch"; return $?; }
  grep -Eqs "\) [^Z] [0-9]+ $_launch |^(${_told//[[:space:]]/|}) .*\) [^Z]" /proc/[0-9]*/stat
}
