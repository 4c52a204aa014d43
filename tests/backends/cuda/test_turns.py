"""Threads take turns at small fits, but none waits for long."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from support import fake_cupy

from waveboost.backends.cuda import backend as cuda_backend
from waveboost.backends.cuda.runtime import turns


@pytest.fixture
def other():
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_TURN_SECONDS", 60)
    monkeypatch.setattr(turns, "_LONGEST_WAIT_SECONDS", 60)
    return turns.Turns()


def test_a_thread_waits_until_the_turn_is_given_up(patient, other):
    assert patient.take() and not patient.take()
    waiting = other(patient.take)
    with pytest.raises(TimeoutError):
        waiting.result(0.05)
    assert patient.give_up() and waiting.result(10) and not patient.give_up()


def queue_up(lock, pool, work):
    """Returns once another thread waits for the turn, or has it."""
    last = lock._last
    future = pool.submit(lambda: lock.take() and work())
    while lock._last is last:
        time.sleep(0.001)
    return future


def test_threads_get_the_turn_in_the_order_in_which_they_asked(patient):
    order = []
    patient.take()
    with ThreadPoolExecutor(5) as pool:
        for number in range(5):
            queue_up(patient, pool, lambda number=number: order.append(number) or patient.give_up())
        assert patient.give_up() and patient.take() and order == list(range(5))


def test_a_turn_that_is_never_given_up_passes_to_the_next_thread_alone(patient, monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_TURN_SECONDS", 0.01)
    patient.take()
    monkeypatch.setattr(turns, "_LONGEST_TURN_SECONDS", 60)
    began, may_end = Event(), Event()
    with ThreadPoolExecutor(2) as pool:
        queue_up(patient, pool, lambda: began.set() or (may_end.wait(10) and patient.give_up()))
        third = queue_up(patient, pool, patient.give_up)
        assert began.wait(10) and patient.give_up()
        with pytest.raises(TimeoutError):
            third.result(0.05)
        may_end.set()
        assert third.result(10)


def test_an_interrupted_wait_holds_nobody_up(patient, other, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(turns._Turn, "begin_after", Mock(side_effect=KeyboardInterrupt))
        patient.take()
    assert not patient.is_held and other(patient.take).result(10) and not patient.is_contended


def test_a_wait_ends_though_every_turn_is_on_time(patient, other, monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_WAIT_SECONDS", 0.01)
    assert patient.take() and other(patient.take).result(10)


def test_others_have_their_turns_while_a_gpu_is_waited_for(patient, other):
    seen = []

    def synchronize():
        seen.append(other(lambda: patient.take() and patient.give_up()).result(10))

    patient.take()
    patient.wait_for(SimpleNamespace(done=True, synchronize=synchronize))
    assert not seen
    patient.wait_for(SimpleNamespace(done=False, synchronize=synchronize))
    assert seen == [True] and patient.give_up()


def test_only_a_short_wait_among_other_threads_keeps_the_turn(patient, monkeypatch):
    class Soon:
        answers = iter([False, False, False, True, False])
        done = property(lambda self: next(self.answers))

        def synchronize(self):
            held.append(patient.is_held)

    monkeypatch.setattr(turns, "_SHORT_WAIT_SECONDS", 60)
    held = []
    patient.take()
    patient.wait_for(Soon())
    assert held == [False]
    monkeypatch.setattr(turns.Turns, "is_contended", True)
    patient.wait_for(Soon())
    assert held == [False]
    patient.pass_until(Soon())
    assert held == [False] * 2 and patient.give_up()


def test_a_kept_turn_lasts_from_use_to_use_until_its_block_ends(patient):
    with pytest.raises(ZeroDivisionError), patient.kept():
        assert patient.take()
        patient.end_use()
        with patient.kept():
            assert not patient.take()
        is_held = patient.is_held
        raise ZeroDivisionError
    assert is_held and not patient.is_held


def test_an_overdue_thread_goes_to_the_end_of_the_queue(patient, monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_TURN_SECONDS", 0)
    order = []
    with patient.kept(), ThreadPoolExecutor(1) as pool:
        assert patient.take()
        monkeypatch.setattr(turns, "_LONGEST_TURN_SECONDS", 60)
        queue_up(patient, pool, lambda: time.sleep(0.05) or order.append("other") or patient.give_up())
        assert not patient.take() and patient.is_held and order == ["other"]


def test_turns_are_contended_once_a_thread_has_had_to_wait(patient):
    assert patient.take() and patient.give_up() and patient.take() and not patient.is_contended
    with ThreadPoolExecutor(1) as pool:
        waiting = queue_up(patient, pool, patient.give_up)
        while not (patient.is_contended or waiting.done()):
            time.sleep(0.001)
        assert patient.give_up() and waiting.result(10) and patient.is_contended


@pytest.mark.parametrize("rows", [None, turns.MOST_ROWS, turns.MOST_ROWS + 1])
def test_a_back_end_has_the_turn_while_it_is_entered_for_a_small_table(patient, monkeypatch, rows):
    monkeypatch.setattr(cuda_backend, "TURNS", patient)
    with fake_cupy.installed(monkeypatch):
        backend = cuda_backend.CudaBackend(0)
        if rows:
            backend.expect_table(rows)
        with pytest.raises(ZeroDivisionError), backend:
            with backend:
                pass
            is_held = patient.is_held
            raise ZeroDivisionError
    assert is_held == (rows == turns.MOST_ROWS) and not patient.is_held
