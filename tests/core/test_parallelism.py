from contextlib import closing
from threading import get_ident

import joblib
import pytest

from histobridge.core.parallelism import get_cpu_count, map_in_threads, set_thread_count


@pytest.fixture(autouse=True)
def restore_thread_count():
    yield
    set_thread_count(get_cpu_count())


def test_results_are_ordered_and_pending_calls_are_bounded():
    started_items = []
    for index, result in enumerate(map_in_threads(lambda item: started_items.append(item) or item**2, range(100), 3)):
        assert result == index**2
        assert len(started_items) <= index + 7


def test_closing_the_results_starts_no_further_calls():
    started_items = []
    with closing(map_in_threads(started_items.append, range(100), 3)) as results:
        next(results)
    assert len(started_items) <= 7


@pytest.mark.parametrize(("thread_count", "expected_same_thread"), [(2, True), (4, False)])
def test_nested_calls_divide_the_thread_budget(thread_count, expected_same_thread):
    def uses_same_thread(_):
        return set(map_in_threads(lambda _: get_ident(), range(9))) == {get_ident()}

    set_thread_count(thread_count)
    assert set(map_in_threads(uses_same_thread, range(4), 2)) == {expected_same_thread}


def test_cpu_count_is_limited_by_the_container_quota(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    assert get_cpu_count() == 3
