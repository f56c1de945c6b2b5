from collections.abc import Callable
from pathlib import Path

import pytest

from hpcjobs.diagnosis import Cause, JobFacts, diagnose


@pytest.fixture
def why(tmp_path: Path) -> Callable[..., list[Cause]]:
    def diagnose_log(log: str | bytes, facts: JobFacts | None = None, offset: int = 0) -> list[Cause]:
        path = tmp_path / "job.out"
        path.write_bytes(log.encode() if isinstance(log, str) else log)
        return diagnose([path], facts, [offset])

    return diagnose_log
