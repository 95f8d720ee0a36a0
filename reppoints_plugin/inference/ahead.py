"""Working on the next items in threads, while the caller is busy with this one."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(4, os.cpu_count() or 1)


def ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    depth: int = THREADS,
    can_wait: Callable[[Item], bool] = lambda item: True,
) -> Iterator[Future[Result]]:
    """Yield the future of `function` for each item, in order, and start on `depth` more.

    The calling thread takes the items. If `can_wait` is false for one, it is finished first. If
    `items` fails or is interrupted, what was started is still yielded, before the error is raised.
    """
    started: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(THREADS) as threads:
        try:
            for item in items:
                started.append(threads.submit(function, item))
                while len(started) > (depth if can_wait(item) else 0):
                    wait([started[0]])
                    yield started.popleft()
        except (Exception, KeyboardInterrupt):
            yield from started
            raise
        yield from started
