import itertools
import sys
import threading

import cv2
import pytest

from cycnn.vision import workers


@pytest.fixture(params=[1, 3])
def threads(request, monkeypatch):
    monkeypatch.setattr(workers, "get_num_threads", lambda: request.param)
    return request.param


def flat(chunks):
    return itertools.chain.from_iterable(chunks)


@pytest.fixture
def costing(monkeypatch):
    """Work whose items are their own cost in seconds, on a clock of each thread's own."""

    class Clock(threading.local):
        now = 0

    def work(chunk):
        results = []
        for item in chunk:
            clock.now += item
            results.append(item)
        return results

    clock = Clock()
    monkeypatch.setattr(workers, "monotonic", lambda: clock.now)
    return work


@pytest.mark.parametrize("count", [0, 1, 2, 1000])
def test_order_is_kept_when_chunks_end_early(threads, costing, rng, count):
    costs = (rng.random(count) ** 20).tolist()
    assert list(flat(workers.map_chunks(costing, iter(costs)))) == costs


def test_cheap_items_travel_together_and_costly_ones_alone(threads, costing):
    chunks = list(workers.map_chunks(costing, iter([0] * 1000 + [1] * 1000)))
    assert max(map(len, chunks)) == 64
    assert max(map(sum, chunks)) == 1


def test_costly_items_are_never_dealt_in_piles_that_leave_a_thread_idle(threads, costing):
    drawn = []
    source = (drawn.append(number) or 1 for number in range(100))
    for done, _ in enumerate(workers.map_chunks(costing, source)):
        assert len(drawn) <= done + 2 * threads


def test_look_ahead_is_bounded(threads):
    source = itertools.count()
    chunks = workers.map_chunks(list, source)
    taken = list(itertools.islice(flat(chunks), 5000))
    chunks.close()
    assert next(source) <= len(taken) + 128 * threads


def test_a_few_items_reach_every_thread(threads):
    together = threading.Barrier(threads, timeout=30)
    chunks = workers.map_chunks(lambda c: [together.wait() for _ in c], iter(range(threads)))
    assert sorted(flat(chunks)) == list(range(threads))


def test_ctrl_c_at_the_start_of_a_wait_is_still_ctrl_c(monkeypatch):
    def interrupt(frame, event, function):
        if event == "c_return" and function.__name__ == "_release_save":
            raise KeyboardInterrupt

    monkeypatch.setattr(workers, "get_num_threads", lambda: 2)
    over = threading.Event()
    chunks = workers.map_chunks(lambda c: [over.wait(30) for _ in c], iter(range(2)))
    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            next(chunks)
    finally:
        sys.setprofile(None)
        over.set()


def test_opencv_rests_and_is_restored_after_an_error(threads):
    def work(chunk):
        raise KeyError(cv2.getNumThreads())

    before = cv2.getNumThreads()
    with pytest.raises(KeyError, match="1"):
        list(workers.map_chunks(work, iter(range(9))))
    assert cv2.getNumThreads() == before
