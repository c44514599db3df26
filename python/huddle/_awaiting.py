"""Lets asyncio await a pending call, with one descriptor for each event loop and no thread."""

from __future__ import annotations

import asyncio
import itertools
import weakref
from typing import TypeVar

from huddle._arrays import Pending, Waker

T = TypeVar("T")


class _Waiters:
    """The futures of one event loop, which are woken when their calls end."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._waker = Waker()
        self._tokens = itertools.count()
        self._futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._waker.fileno(), self._wake)

    async def wait_for(self, pending: Pending[T]) -> None:
        token = next(self._tokens)
        self._futures[token] = asyncio.get_running_loop().create_future()
        try:
            pending._then_post(self._waker, token)
            await self._futures[token]
        finally:
            del self._futures[token]

    def _wake(self) -> None:
        for token in self._waker.take():
            # The task may have been cancelled meanwhile.
            if (future := self._futures.get(token)) and not future.done():
                future.set_result(None)


_waiters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters]
_waiters = weakref.WeakKeyDictionary()


async def result_of(pending: Pending[T]) -> T:
    if not pending.done():
        loop = asyncio.get_running_loop()
        if loop not in _waiters:
            _waiters[loop] = _Waiters(loop)
        await _waiters[loop].wait_for(pending)
    return pending.wait()
