# shellcheck shell=bash
# Starts hpcjobs on a login node. bash reads this from ssh's input, and then two lines: `log_in MARK`, and
# `start VERSION SETUP INSTALL`.
# Lines that start with MARK are for the laptop. It shows the rest of the output only if something fails.

# A shell that a start-up file has put in bash's place would wait for more input without end. The login scripts may
# also have exported `set -eu`.
shopt -uo errexit nounset pipefail || exit 97

# Prints commands that recreate the environment of this login shell. The shell gets a line that tcsh and zsh understand
# too, and as its input, so that a profile may print, read a line, or end in `exec zsh`.
login_environment() {
  # shellcheck disable=SC2016
  local dump='for n in c l n s; do echo ulimit -S$n $(ulimit -S$n); done; umask -p'
  dump+='; (set -o posix; export -p); declare -fx'
  printf '\n\n%s\n' "bash -c 'echo; echo $_mark; $dump; echo $_mark.'" | "$1" -l 2>/dev/null |
    LC_ALL=C sed -n "/^$_mark\\.\$/q; /^$_mark\$/,\$p" | LC_ALL=C sed 1d
}

# Prints the first Python that is new enough. Tells the laptop of each older one.
find_python() {
  local name version
  for name in python3 python3.{15..10} python ~/{miniforge3,miniconda3,anaconda3,.local/share/uv/python/*}/bin/python3
  do
    version=$("$name" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null) || continue
    if [[ $version == 3.[1-9][0-9] ]]; then
      "$name" -c 'import os, sys; print(os.path.realpath(sys.executable))'
      return
    fi
    echo "$_mark old $version at $(command -v "$name")" >&2
  done
  return 1
}

# The variables' names start with `_`, so that they replace none of the user's.
log_in() {
  _mark=$1
  eval "$(login_environment bash)"
  [[ ${SHELL-bash} == *bash ]] || eval "$(login_environment "$SHELL")"
} 2>/dev/null

start() {
  exec 7<&0 8>&1 </dev/null 2>&1
  eval "$2" 7<&- 8>&- || { printf '\n%s\n' "$_mark setup-failed"; exit 1; }
  echo
  _folder=${HPCJOBS_HOME:-~/.hpcjobs}
  _folder=${_folder/#\~/$HOME}/versions/$1
  if [[ ! -x $_folder/bin/python ]]; then
    if ! _python=$(find_python); then
      module -t avail 2>&1 | grep -iE '^(cray-)?python3?/3\.[1-9][0-9]' | sed "s/^/$_mark module /"
      echo "$_mark no-python"
      exit 1
    fi
    echo "$_mark send"
    "$_python" -I -c "$3" "$_folder" <&7 || exit
  fi
  exec "$_folder/bin/python" -I -X utf8 -c "from hpcjobs.cli.served import serve; serve('$_mark')"
}
