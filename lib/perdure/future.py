"""Futures that need no event loop: a value, a promise, or a generator in progress."""

import sys

from perdure._io import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Generator, Generic, TypeVar

    T = TypeVar("T")
else:
    # Boards have no `typing`; this makes `Generic[T]` mean `object`.
    T = None
    Generic = {T: object}


class _Pending:
    def __repr__(self) -> str:
        return "PENDING"


PENDING: "Any" = _Pending()

# Allocated in advance, for when there is no heap for a new MemoryError.
OUT_OF_HEAP = MemoryError("the heap was full")
# The one object that MicroPython reuses for every exception when the heap is full.
_shared_error: object = None
if MICROPYTHON:
    import micropython

    _micropython: "Any" = micropython
    if hasattr(_micropython, "alloc_emergency_exception_buf"):
        # Without this buffer the shared object has no arguments, so a StopIteration would
        # lose its generator's result.
        _micropython.alloc_emergency_exception_buf(128)
    _micropython.heap_lock()
    _shared_error = MemoryError()
    _micropython.heap_unlock()

# MicroPython sends both `await` and `yield from` to `__iter__`. This tells them apart.
_inside_poll = False
# See `_dummy_task`. Its `ph_key` changes if a coroutine puts it to sleep.
_dummy: "Any" = None
_dummy_key = 0


class Future(Generic[T]):
    """An outcome that may not be known yet.

    `Future()` is completed by `set_result` or `set_exception`. `Future(generator)`
    advances each time it is polled: a bare `yield` means "not yet",
    `yield from other` waits for another future, and `return` completes it.
    """

    # Defaults live on the class, so that an instance stores only what differs.
    _value: "Any" = PENDING
    _error: "BaseException | None" = None
    _raised = 0
    _generator: "Generator[Any, None, T] | None" = None
    _awaited: "Future[Any] | None" = None
    _listeners: "list[Callable[[], object]] | None" = None

    def __init__(self, generator: "Generator[Any, None, T] | None" = None) -> None:
        # Made instance attributes now, so that assigning them later needs no heap.
        self._value = PENDING
        self._error = None
        if generator is not None:
            if not hasattr(generator, "send") or not hasattr(generator, "__next__"):
                raise TypeError(
                    "Future() takes a generator, not %s; use ready(value) for a value"
                    % type(generator).__name__
                )
            self._generator = generator
            self._awaited = None

    def poll(self) -> "T":
        """Return `PENDING` or the value, or raise the error."""
        # Chained futures are stepped from here, not from each other, so that a long
        # chain takes no more of a board's small stack than a short one.
        while self._value is PENDING and self._innermost()._step():
            pass
        if self._error is not None:
            # Each raise lengthens the error's traceback, and a future may be polled for
            # ever.
            self._raised += 1
            if self._raised > 8:
                self._error.__traceback__ = None
            raise self._error
        value: T = self._value
        return value

    def done(self) -> bool:
        """Whether it has its outcome. Unlike `poll`, this runs no generator."""
        return self._value is not PENDING

    def exception(self) -> "BaseException | None":
        """The error with which it has failed, if it has."""
        return self._error

    def set_result(self, value: "T") -> bool:
        """Complete with `value`. False if already complete: the first outcome stays."""
        if value is PENDING:
            raise ValueError("PENDING cannot be a future's result")
        return self._complete(value, None)

    def set_exception(self, error: BaseException) -> bool:
        """Complete with `error`. False if already complete: the first outcome stays."""
        if not isinstance(error, BaseException):
            raise TypeError("a future fails with an exception, not %r" % (error,))
        return self._complete(None, error)

    def _complete(self, value: "Any", error: "BaseException | None") -> bool:
        if self._generator is not None:
            raise RuntimeError("a Future(generator) is completed by its generator")
        if self._value is not PENDING:
            return False
        if error is not None:
            self._error = keepable(error)
        self._value = value
        listeners = self._listeners
        while listeners:
            listeners.pop(0)()
        return True

    def _innermost(self) -> "Future[Any]":
        """The future that has to advance before this one can."""
        future: Future[Any] = self
        while future._awaited is not None and future._awaited._value is PENDING:
            future = future._awaited
        return future

    def _step(self) -> bool:
        """Resume the generator once. False if polling on would not help."""
        global _inside_poll
        generator = self._generator
        if generator is None:
            return False
        # Cleared while the generator runs, so that a poll from inside it just sees
        # PENDING.
        self._generator = self._awaited = None
        outer = _inside_poll
        _inside_poll = True
        loop: Any = sys.modules.get("asyncio.core") if MICROPYTHON else None
        task = loop and getattr(loop, "cur_task", None)
        try:
            if loop:
                loop.cur_task = dummy = _dummy_task(loop)
            awaited = next(generator)
            if loop and awaited is None:
                _check_not_awaiting(dummy)
            if isinstance(awaited, Future):
                if awaited._innermost() is self:
                    raise RuntimeError("a future is waiting for itself")
                self._awaited = awaited
            self._generator = generator
            return self._awaited is not None
        except StopIteration as stop:
            return self._complete(None if stop.value is PENDING else stop.value, None)
        except Exception as error:
            return self._complete(None, error)
        except BaseException as error:
            # The generator is dead. If the future stayed pending, the next poll would
            # report success.
            reason = "interrupted by " + type(error).__name__
            self._complete(None, RuntimeError(reason))
            raise
        finally:
            _inside_poll = outer
            if loop:
                loop.cur_task = task

    def listen(self, listener: "Callable[[], object]") -> "list[Any] | None":
        """Call `listener` once, when polling this pending future again is worthwhile.

        Returns the list to remove it from in order to cancel. Returns None if a
        generator yielded bare: then only polling can tell.
        """
        future = self._innermost()
        if future._generator is not None or future._value is not PENDING:
            return None
        if future._listeners is None:
            future._listeners = []
        future._listeners.append(listener)
        return future._listeners

    def _wait(self) -> "Generator[Any, None, T]":
        while self._value is PENDING:
            yield self
        return self.poll()

    def __iter__(self) -> "Generator[Any, None, T]":
        if MICROPYTHON and not _inside_poll and "asyncio" in sys.modules:
            return self.__await__()
        return self._wait()

    def __await__(self) -> "Generator[Any, None, T]":
        from perdure._io.asyncio_bridge import outcome_of

        waiting: Any = outcome_of(self)
        steps: Generator[Any, None, T] = waiting if MICROPYTHON else waiting.__await__()
        return steps

    if not TYPE_CHECKING and not MICROPYTHON:
        __class_getitem__ = classmethod(lambda cls, item: cls)


def keepable(error: "Any") -> "Any":
    """An error that is safe to store: `error`, or `OUT_OF_HEAP` in place of the shared
    object that MicroPython overwrites with its next exception."""
    if error is _shared_error or error is OUT_OF_HEAP:
        OUT_OF_HEAP.__traceback__ = None
        return OUT_OF_HEAP
    return error


def _dummy_task(loop: "Any") -> "Any":
    """The task that asyncio takes for the current one while a generator runs.

    MicroPython cannot tell a coroutine from a generator. One that awaits asyncio parks
    the current task, which crashes the interpreter if there is none, or if it runs on.
    """
    global _dummy, _dummy_key
    if _dummy is None:
        _dummy = loop.Task((None for _ in ()), loop.__dict__)
        _dummy_key = _dummy.ph_key
    return _dummy


def _check_not_awaiting(dummy: "Any") -> None:
    global _dummy
    if dummy.data is not None or dummy.ph_key != _dummy_key:
        _dummy = None  # asyncio has queued this one, so the next step needs a new one.
        raise TypeError(
            "Future() takes a generator, not a coroutine: give that to run_async"
        )


def ready(value: "T") -> "Future[T]":
    """A future that already has its value."""
    if value is PENDING:
        raise ValueError("PENDING cannot be a future's result")
    future: Future[T] = Future()
    future._value = value
    return future


def failed(error: BaseException) -> "Future[Any]":
    """A future that has already failed."""
    future: Future[Any] = Future()
    future.set_exception(error)
    return future
