"""A client that has only a name, as with a headless Service."""

import replicas
from replicas import assert_unharmed, under_load

NAME = "tensorslice:50051"


def test_restarts_and_a_kill_fail_no_call(three):
    replicas.check_restarts_and_a_kill_go_unnoticed(NAME, three)


def test_restarts_and_a_kill_spoil_no_byte(three):
    replicas.check_every_byte_through_restarts_and_a_kill(NAME, three)


def test_a_frozen_replica_is_passed_over(three):
    replicas.check_a_frozen_replica_delays_no_call_for_long(NAME, three)


def test_a_download_resumes_on_another_replica(three, data):
    replicas.check_a_download_resumes_on_another(NAME, three, data)


def test_a_new_replica_is_found_while_the_old_ones_stay(start_replica, publish):
    old = [start_replica(number, "--max-connection-age", 2) for number in (1, 2)]
    publish(old)
    with under_load(NAME, old) as report:
        new = start_replica(3)
        publish([*old, new])
        for replica in [new, *old]:
            replica.await_calls()
    assert_unharmed(report)


def test_a_rolling_update_may_change_every_address(three, start_replica, publish):
    """It does not wait for the client to find each new replica, and neither does Kubernetes."""
    current = three
    with under_load(NAME, three) as report:
        for number in (4, 5, 6):
            leaving, *current = [*current, start_replica(number)]
            publish(current)
            assert leaving.server.stop() == 0
        for replica in current:
            replica.await_calls()
    assert_unharmed(report)
