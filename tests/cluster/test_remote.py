"""From the lab's laptop, over a real sshd with a second factor."""


def test_a_kept_connection_asks_once(laptop):
    laptop.hpcjobs("init", "--host", "lab").ok()
    assert laptop.hpcjobs("status", "--json").ok().json == {"runs": []}
    assert laptop.prompts == 1
    laptop.cut()
    laptop.hpcjobs("status").ok()
    assert laptop.prompts == 2
    assert "no runs" in laptop.login.hpcjobs("status").ok().err
