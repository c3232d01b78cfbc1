import itertools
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


@pytest.mark.parametrize("count", [0, 1, 2, 1000])
@pytest.mark.parametrize("answered", [1, 5, None])
def test_order_is_kept_when_work_hands_items_back(threads, count, answered):
    chunks = workers.map_chunks(lambda chunk: chunk[:answered], iter(range(count)))
    assert list(flat(chunks)) == list(range(count))


def test_look_ahead_is_bounded(threads):
    source = itertools.count()
    chunks = workers.map_chunks(list, source)
    taken = list(itertools.islice(flat(chunks), 5000))
    chunks.close()
    assert next(source) <= len(taken) + 128 * threads


def test_a_few_items_reach_every_thread(threads):
    together = threading.Barrier(threads, timeout=30)
    chunks = workers.map_chunks(lambda chunk: [together.wait()], iter(range(threads)))
    assert sorted(flat(chunks)) == list(range(threads))


def test_opencv_rests_and_is_restored_after_an_error(threads):
    def work(chunk):
        raise KeyError(cv2.getNumThreads())

    before = cv2.getNumThreads()
    with pytest.raises(KeyError, match="1"):
        list(workers.map_chunks(work, iter(range(9))))
    assert cv2.getNumThreads() == before
