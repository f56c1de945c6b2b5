"""A command on a login node behaves as it does here."""

import pytest


@pytest.mark.parametrize(
    "arguments", [("gpus", "--json"), ("status",), ("status", "--json"), ("status", "--bogus"), ("recipes", "probe")]
)
def test_output_and_exit_status_are_those_of_the_local_command(laptop, arguments):
    laptop.there("status").ok()
    assert laptop.there(*arguments) == laptop.hpcjobs(*arguments)
