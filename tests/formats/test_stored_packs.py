"""A pack's text files have the format of their run's record. Change nothing in the stored folder."""

import shutil
from pathlib import Path


def test_a_packed_run_of_format_1(project):
    shutil.copytree(Path(__file__).with_name("1-packed"), project.home)
    jobs = project.hpcjobs("report", "--json", env={"PATH": "/nowhere"}).ok().json["jobs"]
    assert [(job["id"], job["state"], job["exit_code"]) for job in jobs] == [
        ("3_0:0", "COMPLETED", 0),
        ("3_0:1", "FAILED", 7),
        ("3_0:2", "CANCELLED", None),
    ]
    usage = jobs[0]["usage"]
    assert (jobs[0]["seconds"], usage["cpu_percent"], usage["memory_mb"], usage["memory_asked_mb"]) == (
        2,
        25,
        200,
        1000,
    )
