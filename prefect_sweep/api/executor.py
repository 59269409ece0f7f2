"""`SweepExecutor`, which adapts a `CallQueue` to the interface of `concurrent.futures`."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from itertools import chain, islice
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from prefect_sweep.api.call_future import CallFuture
from prefect_sweep.api.call_queue import CallQueue, Shutdown
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.spec.objects import function_name
from prefect_sweep.planning.pickling import pickle_object

P = ParamSpec("P")
T = TypeVar("T")


class SweepExecutor(Executor):
    """A `concurrent.futures.Executor` that runs each call as a job.

    Args:
        backend: Where the jobs run: a type, a mapping, a block or a block's `type/name`.
        name: The name of the sweep that holds the jobs. If an earlier executor of this name was
            killed or ended with an error, a call that is made again reuses its job.
        store: The name of a `SweepStore` block, in place of the store in the settings.
        keys: Further keys of a spec, such as `resources`, `setup`, `inputs` or `retries`.

    Example:
        ```python
        from prefect_sweep import SweepExecutor

        with SweepExecutor("local", name="powers") as executor:
            print(list(executor.map(pow, [2, 3], [10, 4])))
        ```
    """

    def __init__(
        self,
        backend: object = None,
        *,
        name: str | None = None,
        store: str | None = None,
        **keys: Any,
    ) -> None:
        self._queue = CallQueue(backend, name, store, keys)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Submits the call as a job, and returns its future.

        The call is pickled at once. If that is not possible, the future holds the error.
        """
        self._queue.check_open()
        try:
            pickled = pickle_object(partial(fn, *args, **kwargs), function_name(fn) or "")
        except (UsageError, TypeError) as error:  # the latter if `fn` is not callable
            future = CallFuture()
            future.fail(error)
            return future
        return self._queue.submit(fn, pickled)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **later_keywords: Any,
    ) -> Iterator[T]:
        """Calls `fn` on each item, and yields the results in order.

        Each job makes `chunksize` calls. Raise it for calls of under a second, since every job
        starts a Python of its own.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if chunksize == 1:
            return super().map(fn, *iterables, timeout=timeout, **later_keywords)

        # Being local, it is pickled whole, and the node imports nothing of ours for it. Its
        # annotations are quoted because `T` would be pickled as a reference to this module.
        def make_calls(chunk: "list[tuple[Any, ...]]") -> "list[T]":
            return [fn(*arguments) for arguments in chunk]

        make_calls.__name__ = function_name(fn) or ""
        make_calls.__wrapped__ = fn  # type: ignore[attr-defined]
        calls = zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(calls, chunksize)), [])
        return chain.from_iterable(
            super().map(make_calls, chunks, timeout=timeout, **later_keywords)
        )

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses further calls. Even without `wait`, the program waits for its jobs at exit."""
        if cancel_futures:
            self._queue.cancel_pending()
        self._queue.close(Shutdown.NORMAL, wait)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._queue.close_after(kind)
