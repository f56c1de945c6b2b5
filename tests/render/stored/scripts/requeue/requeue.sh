#!/bin/bash
#SBATCH --job-name=requeue
#SBATCH --account=my_project
#SBATCH --partition=gpu
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=64
#SBATCH --gres=gpu:4
#SBATCH --mem=125G
#SBATCH --exclusive
#SBATCH --time=02:00:00
#SBATCH --output=%x-%j.out
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR2@300
# shellcheck source=/dev/null
set -eo pipefail

# Results go here. `hpcjobs submit` passes a folder of its own, and tracks the job from there.
export HPCJOBS_RUN_DIR=$PWD/requeue-${SLURM_JOB_ID:-$$}
[[ ${1-} != --run-dir=* ]] || { HPCJOBS_RUN_DIR=${1#*=}; shift; }; mkdir -p "$HPCJOBS_RUN_DIR" || :
trap 'set +e; wait "${_launch-}" 2>/dev/null; exit 143' HUP INT TERM USR1 USR2
. "$HPCJOBS_RUN_DIR/hpcjobs.sh" 2>/dev/null || _track() { "${@:2}"; }; _track start,ranks,requeue
: "${_script:=$(squeue -hj "${SLURM_JOB_ID:-0}" -o %o 2>/dev/null | grep -m1 ^/ || realpath "$0")}"

unset "${!SLURM_CPU_BIND@}" SLURM_MEM_PER_{CPU,GPU}; export SLURM_EXPORT_ENV=ALL PYTHONUNBUFFERED=1
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export HPCJOBS_NODES=${SLURM_JOB_NUM_NODES:-2} HPCJOBS_GPUS_PER_NODE=4 HPCJOBS_CPUS_PER_PROCESS=16
export HPCJOBS_PRECISION=bf16 MASTER_ADDR MASTER_PORT=$((15000 + ${SLURM_JOB_ID-$$} % 10000))
while grep -qs ":$(printf %04X "$MASTER_PORT") " /proc/net/tcp{,6}; do ((MASTER_PORT += 499)); done

export HPCJOBS_STOP_FILE=$HPCJOBS_RUN_DIR/stop HPCJOBS_DONE_FILE=$HPCJOBS_RUN_DIR/done
_job=${SLURM_JOB_ID-} _count=$HPCJOBS_RUN_DIR/requeues _used=$(cat "$_count" 2>/dev/null || echo 0)
_mark=$HPCJOBS_RUN_DIR/preempted.$_job; [[ -s $_mark ]] && _status=$(<"$_mark") && rm "$_mark" &&
  { echo "hpcjobs: job $_job had already ended, with status $_status" || true; exit "$_status"; }
rm -f "$HPCJOBS_RUN_DIR"/{stop,done} 2>/dev/null || HPCJOBS_STOP_FILE+=.$$ HPCJOBS_DONE_FILE+=.$$
echo "hpcjobs: start $((${SLURM_RESTART_COUNT:-0} + 1)) of job ${_job:-local}" || true
ask_slurm() { [[ $_job ]] && squeue -hj "$_job" -O "$1" 2>/dev/null | tr -d ' '; }
is_preempted() { [[ $(ask_slurm PreemptTime) == [0-9]* ]]; }
requeue_job() { # Preemption does not count, and scontrol would revive a cancelled job.
  if [[ ${_requeued-} ]]; then return 0; elif is_preempted; then touch "$_mark"
  elif ((_used >= 3)); then return 1
  else echo $((_used + 1)) >"$_count" || ((${SLURM_RESTART_COUNT:-0} < 3)) || return 1; fi
  for _ in 1 2 3; do
    [[ ! -e $HPCJOBS_RUN_DIR/cancelled && $(ask_slurm State) =~ ^(RUNNING)?$ ]] || return 1
    echo "hpcjobs: requeueing job $_job"; _requeued=1; scontrol requeue "$_job" && return 0
    _requeued=''; sleep 3; done; return 1; }
_timer=''; trap 'touch "$HPCJOBS_STOP_FILE" || true # Slurm sends USR2 before the time limit.
  [[ $_timer ]] || { (sleep 270; kill -ALRM $$) &>/dev/null & _timer=$!; }' USR2
trap '[[ -e $HPCJOBS_DONE_FILE ]] || requeue_job || true' ALRM # The program has not stopped.

for _init in "${MODULESHOME-}/init/bash" /etc/profile.d/{lmod,z00_lmod,modules}.sh \
  /usr/share/{lmod/lmod,Modules,modules}/init/bash # A job does not always inherit `module`.
do type module &>/dev/null || [[ ! -r $_init ]] || source "$_init" || true; done
load_module() { module load "$@" &&
  [[ ${LMOD_CMD-}${MODULES_CMD-} || :${LOADEDMODULES-} == *:"${1%/default}"* ]] && return
  echo "hpcjobs: error: module $1 did not load; try: module avail ${1%%/*}" >&2; exit 1; }
load_module pytorch/2.4.1

export HPCJOBS_SOURCE_DIR=$PWD; cd -P "$HPCJOBS_RUN_DIR/workdir" 2>/dev/null || : # The snapshot.
export OMP_NUM_THREADS=16 PYTHONPATH=${_script%/*}/hpcjobs.zip${PYTHONPATH:+:$PYTHONPATH}

trap '_status=$?; set +e; if [[ ${_again-}${_requeued-} ]] && requeue_job; then _track exit=; else
  [[ -e $_mark && ! $_status =~ 124|143 ]] && echo $_status >"$_mark"; _track exit=$_status;fi' EXIT

run_program() { exec python train.py --epochs 90; }
on_each_node() {
  export NODE_RANK=$SLURM_NODEID
  exec python -m torch.distributed.run --nnodes="$HPCJOBS_NODES" --nproc_per_node=4 \
    --node_rank="$NODE_RANK" --master_addr="$MASTER_ADDR" --master_port="$MASTER_PORT" \
    --no_python -- bash -eo pipefail -c "$(declare -f _track run_program); _track rank run_program"
}
(trap : HUP TERM USR1 USR2; _track job srun --ntasks="$HPCJOBS_NODES" --ntasks-per-node=1 \
  --cpus-per-task=64 --kill-on-bad-exit=1 \
  bash -eo pipefail -c "$(declare -f _track run_program on_each_node); on_each_node") <&0 &
_launch=$!; while kill -0 "$_launch" 2>/dev/null; do wait "$_launch" || true; done
_status=143; [[ $(jobs -rp) == *"$_launch"* ]] || { wait "$_launch" && _status=0 || _status=$?; }
trap '' USR2 ALRM; kill "$_timer" 2>/dev/null || true
if [[ ! -e $HPCJOBS_DONE_FILE ]] && { [[ -e $HPCJOBS_STOP_FILE ]] || is_preempted; }; then
  _status=124 _again=1; ((_used < 3)) || is_preempted || { [[ -e $_mark ]] && echo 124 >"$_mark"
    echo "hpcjobs: error: the time limit was reached and all 3 requeues are used" >&2 || true; }
fi; (exit "${_status:-0}") # Stopped is not finished.
