"""A job with `framework` and `requeue`, or with `stall`, has this folder on PYTHONPATH."""
