import asyncio
import time

import pytest

from clusterconsole.remote.credentials import Credentials
from clusterconsole.remote.ssh.pacing import Attempt, Gate, Shared
from tests.lab.support.client import Person


async def test_silent_logins_give_up_their_places_at_the_gate():
    gate = Gate(2)
    silent = [asyncio.ensure_future(gate.run(Attempt(600), asyncio.Event().wait)) for _ in range(4)]
    await asyncio.sleep(0)
    assert await gate.run(Attempt(600), lambda: asyncio.sleep(0, "in")) == "in"
    assert all(login.cancel() for login in silent)


async def test_the_clock_stands_still_for_a_person_and_runs_out_on_silence():
    attempt = Attempt(0.01)
    with attempt.paused():
        assert await attempt.run(asyncio.sleep(0.05, "typed")) == "typed"
    with pytest.raises(TimeoutError):
        await attempt.run(asyncio.Event().wait())


async def test_a_stall_of_our_own_loop_is_not_the_servers_silence():
    async def login():
        time.sleep(0.05)
        return await asyncio.sleep(0, "in")

    assert await Attempt(0.01).run(login()) == "in"


async def test_shared_work_is_done_once_but_a_failure_is_not_kept():
    shared, divisors = Shared(), [0, 1]

    async def work():
        return 1 / divisors.pop(0)

    with pytest.raises(ZeroDivisionError):
        await shared.get("key", work)
    assert await asyncio.gather(shared.get("key", work), shared.get("key", work)) == [1, 1]


async def test_an_answer_that_two_hosts_refused_goes_to_no_third():
    credentials = Credentials(Person("wrong"))
    for host in ("n1", "n2"):
        assert await credentials.secret("password", "Password:", [], host) == "wrong"
        assert await credentials.secret("password", "Password:", ["wrong"], host) is None
    assert await credentials.secret("password", "Password:", [], "n3") is None


async def test_a_host_gets_the_answer_that_it_took_before():
    credentials = Credentials()
    credentials.accepted("password", "n1", "first")
    credentials.accepted("password", "n2", "second")
    assert await credentials.secret("password", "Password:", [], "n2") == "second"
    assert await credentials.secret("password", "Password:", ["first"], "n3") == "second"
