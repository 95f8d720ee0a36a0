import threading

import pytest

from reppoints_plugin.inference.ahead import ahead


def test_results_keep_their_order_and_each_keeps_its_own_error():
    futures = list(ahead(lambda number: 12 // number, [1, 0, 3, 4], depth=2))
    assert [future.result() for future in futures if not future.exception()] == [12, 4, 3]
    with pytest.raises(ZeroDivisionError):
        futures[1].result()


def test_the_next_item_is_worked_on_while_the_caller_holds_this_one():
    started = [threading.Event() for _ in range(3)]
    futures = ahead(threading.Event.set, started, depth=1)
    next(futures)
    assert started[1].wait(timeout=60)
    assert not started[2].is_set()


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_work_that_was_started_is_not_lost_when_the_items_fail(error):
    def items():
        yield from (1, 2)
        raise error

    futures = ahead(lambda number: -number, items(), depth=3)
    assert [next(futures).result(), next(futures).result()] == [-1, -2]
    with pytest.raises(error):
        next(futures)
