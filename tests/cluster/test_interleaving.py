"""Submit, resume and cancel in a seeded order, among retries, kills, restarts of Slurm and bad answers."""

import os
import random

import pytest

from tests.cluster.test_identity import BAD_ANSWERS, in_background, jobs, restart
from tests.support import until

SEEDS = range(int(os.environ.get("HPCJOBS_TEST_SEEDS", 1)))
STEPS, POINTS = 45, 6

RECIPE = """
sweep: {time: [10, 11, 12], env.HALF: [a, b]}
retry: 1
sbatch: {export: "ALL,PATH=/usr/bin:/bin"}  # The job itself gets true answers.
run: |
  point=$HPCJOBS_POINT
  if ((SLURM_RESTART_COUNT)); then
    rm "may-retry.$point" || echo "point $point is retried without a passing fault" >>faults
    ((SLURM_RESTART_COUNT == 1)) || echo "point $point is retried too often" >>faults
    touch "retried.$point"
  fi
  rm -f "may-retry.$point"
  exec 9>>"lock.$point"
  flock -w 2 9 || echo "point $point runs twice at once" >>faults
  test ! -e "won.$point" || echo "point $point runs again after its success" >>faults
  until test -s "end.$point"; do sleep 0.3; done
  status=$(cat "end.$point")
  rm "end.$point"
  test "$status" != 2 || { touch "may-retry.$point"; echo "OSError: [Errno 116] Stale file handle"; }
  test "$status" != 0 || echo won >>"won.$point"
  exit "$status"
"""
# Each strikes on the call with a random number, so that part of the run is queued already.
SBATCH_FAULTS = {
    "reply is lost": "real >/dev/null; echo 'sbatch: error: Socket timed out' >&2; exit 1",
    "killed before": "kill -KILL $PPID; exit",
    "killed after": "real; kill -KILL $PPID; exit",
    "slow": "touch held; while [[ -e held ]]; do sleep 0.1; done",
    "killed while slow": "touch held; kill -KILL $PPID; while [[ -e held ]]; do sleep 0.1; done",
    "refused": "echo 'sbatch: error: Batch job submission failed: Invalid account' >&2; exit 1",
}


class Day:
    def __init__(self, login, wrapped, seed):
        self.login, self.wrapped, self.rng = login, wrapped, random.Random(seed)
        self.held, self.background, self.strangers, self.story = login.folder / "held", [], [], []

    def bad_answers(self):
        answers = {name: self.rng.choice([*BAD_ANSWERS.values(), *["real"] * 7]) for name in ("squeue", "sacct")}
        self.story.append(answers)
        return answers

    def hand_over(self, *arguments):
        fault = self.rng.choice([*SBATCH_FAULTS, None, None])
        self.story.append((arguments, fault))
        scripts = {} if fault == "reply is lost" else self.bad_answers()  # Or the search would take two minutes.
        if fault and not self.held.exists():
            self.login.write("calls", "")
            count = self.rng.randint(1, 3)
            scripts["sbatch"] = (
                f"echo >>calls; if (($(wc -l <calls) == {count})); then {SBATCH_FAULTS[fault]}; fi; real"
            )
        was_held = self.held.exists()
        command = in_background(self.login, *arguments, env=self.wrapped(**scripts))
        self.background.append(command)
        until(lambda: command.poll() is not None or (self.held.exists() and not was_held))

    def resume(self):
        self.hand_over("resume", "job")

    def look(self):
        self.login.hpcjobs("status", env=self.wrapped(**self.bad_answers())).ok()

    def cancel(self):
        if self.login.hpcjobs("cancel", "job", env=self.wrapped(**self.bad_answers())).status == 0:
            until(lambda: len(jobs(self.login)) <= 2 * len(self.strangers), seconds=40)

    def release(self):
        self.held.unlink(missing_ok=True)
        for command in self.background:
            assert "Traceback" not in command.communicate()[1]
        self.background = []

    def end_a_point(self):
        """Only what Slurm has seen end counts as a success: a cancel could still overtake it before."""
        point = self.rng.randrange(POINTS)
        status = self.rng.choice("001") if point else "1"  # Point 0 is left for the day's last retry.
        if self.is_running(point) and not self.login.sh("squeue -h -t CG"):
            (folder,) = self.login.home.glob(f"runs/*/{point}")
            job_id = (folder / "started").read_text().split()[2]
            self.login.write(f"end.{point}", status)
            until(lambda: job_id not in self.login.sh("squeue -h -r -o %A").split())

    def cause_a_fault(self):
        """The next command meets the job while it decides on its retry, or waits for it."""
        until(lambda: not self.login.sh("squeue -h -t PD -o %r | grep -x None || true"))
        if running := [point for point in range(POINTS) if self.is_running(point)]:
            end = self.login.write(f"end.{self.rng.choice(running)}", "2")
            until(lambda: not end.exists() or not self.is_running(end.suffix[1:]))
            end.unlink(missing_ok=True)

    def is_running(self, point):
        return self.login.run("flock", "-n", f"lock.{point}", "true").status != 0

    def lose_slurms_state(self):
        self.release()
        self.assert_strangers_are_untouched()
        restart(self.login)
        stranger = "sbatch --parsable --begin=now+1hour -o /dev/null --array=0-1 --wrap true"
        self.strangers = self.login.sh(f"for _ in $(seq {self.rng.randint(0, 6)}); do {stranger}; done").split()

    def assert_strangers_are_untouched(self):
        assert {f"{each}_{index}" for each in self.strangers for index in (0, 1)} <= set(jobs(self.login)), self.story


@pytest.mark.parametrize("seed", SEEDS)
def test_no_point_runs_twice_and_no_other_job_is_touched(any_login, wrapped, seed):
    login = any_login
    restart(login)
    day = Day(login, wrapped, f"{seed} {login.lab.options}")
    login.write("job.yaml", RECIPE)
    while not list(login.home.glob("runs/*/submissions/1.json")):
        day.hand_over("submit", "job.yaml")
    weights = {day.resume: 8, day.end_a_point: 5, day.release: 3, day.look: 2, day.cancel: 2, day.lose_slurms_state: 1}
    weights[day.cause_a_fault] = 6
    for action in day.rng.choices(list(weights), list(weights.values()), k=STEPS):
        day.story.append(action.__name__)
        action()

    day.release()

    def is_completed():
        for point in range(POINTS):
            login.write(f"end.{point}", "0" if point or (login.folder / "retried.0").exists() else "2")
        login.hpcjobs("resume", "job")
        return login.status("job")["state"] == "COMPLETED"

    until(is_completed)
    until(lambda: len(jobs(login)) <= 2 * len(day.strangers))
    assert not (login.folder / "faults").exists(), ((login.folder / "faults").read_text(), day.story)
    assert [(login.folder / f"won.{point}").read_text() for point in range(POINTS)] == ["won\n"] * POINTS
    day.assert_strangers_are_untouched()
