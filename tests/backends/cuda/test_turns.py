"""Threads take turns at small fits, but none waits for long."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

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
    monkeypatch.setattr(turns, "_LONGEST_SECONDS", 60)
    monkeypatch.setattr(turns, "_LONGEST_WAIT_SECONDS", 60)
    return turns.Turns()


def test_a_thread_waits_until_the_turn_is_given_up(patient, other):
    assert patient.take() and not patient.take()
    waiting = other(patient.take)
    with pytest.raises(TimeoutError):
        waiting.result(0.05)
    assert patient.give_up() and waiting.result(10) and not patient.give_up()


def test_nobody_waits_for_a_turn_that_is_never_given_up(other):
    stuck = turns.Turns()
    assert stuck.take() and not other(stuck.take).result(10)


def test_a_wait_ends_though_every_turn_is_on_time(patient, other, monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_WAIT_SECONDS", 0.01)
    assert patient.take() and not other(patient.take).result(10)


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
            held.append(patient._lock.locked())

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
        is_held = patient._lock.locked()
        raise ZeroDivisionError
    assert is_held and not patient._lock.locked()


def test_a_kept_turn_ends_when_it_is_overdue(patient, monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_SECONDS", -1)
    with patient.kept():
        assert patient.take() and not patient.take() and not patient._lock.locked()
        assert patient.take()
        patient.end_use()
        assert not patient._lock.locked()


def test_turns_are_contended_once_a_thread_has_had_to_wait(other):
    fresh = turns.Turns()
    assert fresh.take() and fresh.give_up() and fresh.take() and not fresh.is_contended
    assert not other(fresh.take).result(10) and fresh._contended_until > 0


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
            is_held = patient._lock.locked()
            raise ZeroDivisionError
    assert is_held == (rows == turns.MOST_ROWS) and not patient._lock.locked()
