"""hpcjobs from Python: every operation, as a function that returns data and prints nothing. See docs/api.md.

The names in `__all__` are public. Bad input raises `Refusal`, whose `findings` say what is wrong and where.
"""

import importlib
from typing import TYPE_CHECKING

from hpcjobs.core.findings import Finding, Refusal

if TYPE_CHECKING:
    from hpcjobs.api.availability import Free, FreeGpus, free
    from hpcjobs.api.catalogues import (
        detect_cluster,
        gpus,
        list_clusters,
        list_recipes,
        recipe_text,
        schema,
        show_cluster,
    )
    from hpcjobs.api.checking import Checked, Imported, check, check_paths, import_script
    from hpcjobs.api.cleaning import Cleaning, clean
    from hpcjobs.api.first_steps import Initialised, init
    from hpcjobs.api.history import Attempt, attempt_log, attempts
    from hpcjobs.api.placing import Ranked, Ranking, rank_placements
    from hpcjobs.api.pulling import Pulled, pull
    from hpcjobs.api.recipes import Recipe, load, render, render_all, write_scripts
    from hpcjobs.api.reports import Report, report
    from hpcjobs.api.resuming import rerun, resume
    from hpcjobs.api.runs import (
        Cancelled,
        Diagnosis,
        Run,
        Runs,
        cancel,
        follow,
        list_runs,
        logs,
        set_note,
        status,
        why,
    )
    from hpcjobs.api.statuses import Job, Status
    from hpcjobs.api.submitting import dry_run, shell, submit
    from hpcjobs.api.trying import Trial, Tried, try_recipe

# fmt: off
__all__ = [
    "Attempt", "Cancelled", "Checked", "Cleaning", "Diagnosis", "Finding", "Free", "FreeGpus", "Imported",
    "Initialised", "Job", "Pulled", "Ranked", "Ranking", "Recipe", "Refusal", "Report", "Run", "Runs", "Status",
    "Trial", "Tried", "attempt_log", "attempts", "cancel", "check", "check_paths", "clean", "detect_cluster", "dry_run",
    "follow", "free", "gpus", "import_script", "init", "list_clusters", "list_recipes", "list_runs", "load", "logs",
    "pull", "rank_placements", "recipe_text", "render", "render_all", "report", "rerun", "resume", "schema", "set_note",
    "shell", "show_cluster", "status", "submit", "try_recipe", "why", "write_scripts",
]
# fmt: on

# Each module is imported when it is first used, since `render` has little start-up time to spare.
_MODULES = {
    "recipes": "Recipe load render render_all write_scripts",
    "checking": "Checked Imported check check_paths import_script",
    "submitting": "dry_run shell submit",
    "resuming": "rerun resume",
    "history": "Attempt attempt_log attempts",
    "runs": "Cancelled Diagnosis Run Runs cancel follow list_runs logs set_note status why",
    "statuses": "Job Status",
    "trying": "Trial Tried try_recipe",
    "placing": "Ranked Ranking rank_placements",
    "availability": "Free FreeGpus free",
    "cleaning": "Cleaning clean",
    "pulling": "Pulled pull",
    "reports": "Report report",
    "first_steps": "Initialised init",
    "catalogues": "detect_cluster gpus list_clusters list_recipes recipe_text schema show_cluster",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
