"""A thread pool that also serves a fit which outlives the main thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


class ThreadPool(ThreadPoolExecutor):
    """Python closes every executor once the main thread ends. From then on, each call gets its own thread."""

    def submit(self, function: Callable[..., Result], /, *args: Any, **named: Any) -> Future[Result]:
        try:
            return super().submit(function, *args, **named)
        except RuntimeError as error:
            if "after interpreter shutdown" not in str(error):
                raise
        future: Future[Result] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **named))
                except BaseException as error:
                    future.set_exception(error)

        try:
            threading.Thread(target=call).start()
        except RuntimeError:  # from Python 3.12, an exit handler can start no thread
            call()
        return future
