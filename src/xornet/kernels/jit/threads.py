"""Programs, and the team of threads that runs them.

The thread that runs a program posts parts of each large call to its helpers, does the first part,
and then takes back any part that no helper has begun. So a helper that is asleep, or has no CPU,
never holds the program up. The parts of a call write different outputs: the result is the same
for any number of threads.
"""

import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from xornet.errors import SettingError
from xornet.kernels.jit.calls import Call, Table, kernel
from xornet.kernels.jit.machine import (
    address,
    atomic_load,
    atomic_replace,
    atomic_store,
    float_mode,
    invoke,
    invoke_c,
    pause,
    set_float_mode,
    words_at,
)
from xornet.kernels.jit.memory import address_of, allocate
from xornet.kernels.jit.reach import writes
from xornet.kernels.jit.staging import routine, traced
from xornet.kernels.jit.values import Pointer

MOST_THREADS = 256
PART_COST = 6_000
"""The least work, in vector instructions, that repays handing it to another core."""

# A team's board has one slot a thread, far enough apart not to share cache lines.
_SLOT = 16
_SIZE, _IN_USE, _YIELD, _LEAD = range(4)  # The leader's slot.
_STATE, _FRAME, _PARTS, _MODE = range(4)  # A helper's slot.
_IDLE, _POSTED, _TAKEN = range(3)
_SPINS_PER_YIELD = 256
_LINGER_SPINS = 20_000
_RETIRE_SECONDS = 1.0


class Task(NamedTuple):
    """One call of a program."""

    call: Call
    cost: int = 0
    """Roughly how many vector instructions it takes; 0 if it cannot be done in parts."""


class Program(Table):
    """Calls to make in order, as a table: their number, then each one's frame and most parts."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.calls = len(tasks)
        self.cost = sum([task.cost for task in tasks])
        self.most_parts = max(max([task.cost for task in tasks]) // PART_COST, 1)
        entries: list[int | Call] = [len(tasks)]
        for call, cost in tasks:
            entries += call, cost // PART_COST
        super().__init__(entries)


@routine
def share(part: int, parts: int, count: int, block: int) -> tuple[int, int]:
    """This part's range out of `count` items, cut at multiples of `block`."""
    if parts == 1:
        return 0, count
    blocks = (count + block - 1) // block
    stop = blocks * (part + 1) // parts * block
    return blocks * part // parts * block, stop if stop < count else count


@routine
def run_program(table: Pointer, board: int) -> None:
    """Make a program's calls, with the team whose board is at this address, or alone if it is 0."""
    threads = words_at(board)[_SIZE] if board else 1
    for index in range(table[0]):
        frame = words_at(table[2 * index + 1])
        parts = table[2 * index + 2]
        if parts > 1 and threads > 1:
            run_in_parts(frame, parts if parts < threads else threads, words_at(board))
        else:
            invoke(frame, 0, 1)


@traced
def run_in_parts(frame: Pointer, parts: int, board: Pointer) -> None:
    """This goes through the team's own call, so that work without a team compiles none of it."""
    invoke(words_at(board[_LEAD]), address(frame), parts)


@kernel(reach=lambda board: [writes(board, MOST_THREADS * _SLOT)])
def _lead(call: int, parts: int, board: Pointer) -> None:
    frame = words_at(call)
    for part in range(1, parts):
        slot = board + part * _SLOT
        slot[_FRAME] = call
        slot[_PARTS] = parts
        slot[_MODE] = float_mode()
        atomic_store(slot + _STATE, _POSTED)
    invoke(frame, 0, parts)
    for part in range(1, parts):
        if atomic_replace(board + part * _SLOT + _STATE, _POSTED, _IDLE):
            invoke(frame, part, parts)
    for part in range(1, parts):
        spins = 0
        while atomic_load(board + part * _SLOT + _STATE) != _IDLE:
            spins = _spin(board, spins)


@routine
def _spin(board: Pointer, spins: int) -> int:
    pause()
    if spins % _SPINS_PER_YIELD == _SPINS_PER_YIELD - 1:
        invoke_c(board[_YIELD])
    return spins + 1


@kernel(reach=lambda board: [writes(board, MOST_THREADS * _SLOT)])
def _serve(part: int, _: int, board: Pointer) -> None:
    """Do the parts posted to one slot, until the team has not needed it for a while."""
    slot, spins = board + part * _SLOT, 0
    while spins < _LINGER_SPINS or (atomic_load(board + _IN_USE) and part < board[_SIZE]):
        if atomic_load(slot + _STATE) == _POSTED and atomic_replace(slot + _STATE, _POSTED, _TAKEN):
            set_float_mode(slot[_MODE])
            invoke(words_at(slot[_FRAME]), part, slot[_PARTS])
            atomic_store(slot + _STATE, _IDLE)
            spins = 0
        spins = _spin(board, spins)


class _Team:
    def __init__(self) -> None:
        self.lock, self.wanted_at = threading.Lock(), -math.inf
        self.board = allocate([MOST_THREADS * _SLOT], np.int64)
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        self.board[_YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value
        self._serve, self._lead = _serve(self.board), _lead(self.board)
        self.board[_LEAD] = self._lead.address
        self._alarms: dict[int, threading.Lock] = {}

    def wake(self, threads: int) -> None:
        self.board[_SIZE], self.board[_IN_USE] = threads, 1
        for part in range(1, threads):
            alarm = self._alarms.get(part)
            if alarm is None:
                alarm = threading.Lock()
                threading.Thread(None, self._help, "xornet", (part, alarm), daemon=True).start()
                # If Ctrl-C comes before this line, the next job starts another helper for the slot.
                self._alarms[part] = alarm
            elif alarm.locked():
                alarm.release()

    def _help(self, part: int, alarm: threading.Lock) -> None:
        while alarm.acquire(timeout=_RETIRE_SECONDS):
            self._serve(part)
        self._alarms.pop(part, None)


_team = cache(_Team)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.cache_clear)


def with_team(threads: int, job: Callable[[int], int]) -> int:
    """Run `job(board)`. The board is 0, for working alone, while other threads have work too."""
    if threads < 2:
        return job(0)
    team = _team()
    if not team.lock.acquire(blocking=False):
        team.wanted_at = time.monotonic()
        return job(0)
    try:
        if time.monotonic() - team.wanted_at < _RETIRE_SECONDS:
            return job(0)
        team.wake(min(threads, MOST_THREADS))
        return job(address_of(team.board))
    finally:
        team.board[_IN_USE] = 0
        team.lock.release()


def check_threads(wanted: int | None) -> None:
    if wanted is not None and (not isinstance(wanted, int | np.integer) or wanted < 1):
        raise SettingError(f"threads must be a whole number from 1 up, not {wanted!r}.")


def thread_count(wanted: int | None) -> int:
    """A user's `threads`. None stands for the CPUs that this process may use, within any quota.

    Counting those imports joblib, so ask only once there is work for several threads.
    """
    check_threads(wanted)
    if wanted is None:
        import joblib

        wanted = int(joblib.cpu_count())
        # joblib, Dask and torchrun tell their workers their share of the machine this way.
        if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(limit):
            wanted = min(wanted, int(limit))
    return min(int(wanted), MOST_THREADS)
