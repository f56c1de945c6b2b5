# shellcheck shell=bash
# Starts hpcjobs on a login node. bash reads this from ssh's input, and then one line: start MARK VERSION SETUP INSTALL
# Lines that start with MARK are for the laptop. It shows the rest of the output only if something fails.

# Prints commands that recreate the environment of this login shell. The shell gets a line that tcsh and zsh understand
# too, and as its input, so that a profile may print, read a line, or end in `exec zsh`.
login_environment() {
  # shellcheck disable=SC2016
  local dump='for n in c l n s; do echo ulimit -S$n $(ulimit -S$n); done; umask -p; declare -fx; set -o posix; export -p'
  printf '\n\n%s\n' "bash -c 'echo; echo $mark; $dump; echo $mark.'" | "$1" -l 2>/dev/null |
    LC_ALL=C sed -n "/^$mark\\.\$/q; /^$mark\$/,\$p" | LC_ALL=C sed 1d
}

# Prints the first Python that is new enough. Tells the laptop of each older one.
find_python() {
  local name version
  for name in python3 python3.{15..10} python ~/{miniforge3,miniconda3,anaconda3,.local/share/uv/python/*}/bin/python3; do
    version=$("$name" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null) || continue
    if [[ $version == 3.[1-9][0-9] ]]; then
      "$name" -c 'import os, sys; print(os.path.realpath(sys.executable))'
      return
    fi
    echo "$mark old $version at $(command -v "$name")" >&2
  done
  return 1
}

start() {
  local mark=$1 python folder
  exec 7<&0 8>&1 </dev/null 2>&1
  {
    eval "$(login_environment bash)"
    [[ ${SHELL-bash} == *bash ]] || eval "$(login_environment "$SHELL")"
  } 2>/dev/null
  eval "$3" 7<&- 8>&- || { printf '\n%s\n' "$mark setup-failed"; exit 1; }
  echo
  folder=${HPCJOBS_HOME:-~/.hpcjobs}
  folder=${folder/#\~/$HOME}/versions/$2
  if [[ ! -x $folder/bin/python ]]; then
    if ! python=$(find_python); then
      module -t avail 2>&1 | grep -iE '^(cray-)?python3?/3\.[1-9][0-9]' | sed "s/^/$mark module /"
      echo "$mark no-python"
      exit 1
    fi
    echo "$mark send"
    "$python" -I -c "$4" "$folder" <&7 || exit
  fi
  exec "$folder/bin/python" -I -X utf8 -c 'import sys; from hpcjobs.cli.served import serve; serve(sys.argv[1])' "$mark"
}
