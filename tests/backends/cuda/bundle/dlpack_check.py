"""dlpack_check.py LIBRARY DEVICE: passes tensors between spool and PyTorch, in one process.

One side queues a long delay before it writes or reads, and the other goes on at once. So a missing
wait gives wrong values. LIBRARY is built from dlpack_side.cpp.
"""

import ctypes
import sys
from collections.abc import Callable
from contextlib import nullcontext
from ctypes import c_bool, c_char_p, c_double, c_int64, c_void_p, py_object
from typing import Any

import torch
from torch import Tensor

COUNT = 1 << 20
# A first use loads kernels and allocates memory, which waits for the GPU and would hide a race.
ROUNDS = 4
# About 50 ms on each side.
DELAY_CYCLES, SIDE_OF_PRODUCTS = 100_000_000, 4096
FRESH, USED = b"dltensor", b"used_dltensor"
DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


def function(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    found = getattr(library, name)
    found.restype, found.argtypes = result, arguments
    return found


new_capsule = function(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
pointer_in = function(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename = function(ctypes.pythonapi, "PyCapsule_SetName", ctypes.c_int, py_object, c_char_p)


class Sides:
    """spool's functions, whose tensors are addresses, and PyTorch's work on its current stream."""

    def __init__(self, path: str, device: str) -> None:
        self.device, self.on_gpu = device, device == "cuda"
        library = ctypes.CDLL(path)
        last_error = function(library, "last_error", c_char_p)

        def raise_error(result: Any, *_: object) -> Any:
            if message := last_error():
                raise RuntimeError(message.decode())
            return result

        def checked(name: str, result: Any, *arguments: Any) -> Any:
            found = function(library, name, result, *arguments)
            found.errcheck = raise_error
            return found

        self.filled = checked("filled", c_void_p, c_int64, c_double)
        self.slowly_filled = checked("slowly_filled", c_void_p, c_int64, c_double)
        self.copied = checked("copied", c_void_p, c_void_p)
        self.slowly_copied = checked("slowly_copied", c_void_p, c_void_p)
        self.count_of = checked("count_of", c_int64, c_void_p, c_double)
        self.lend = checked("lend", c_void_p, c_void_p, c_void_p)
        self.adopt = checked("adopt", c_void_p, c_void_p, c_void_p)
        self.drop = function(library, "drop", None, c_void_p)
        self.configure = function(library, "configure", None, c_bool, c_int64)
        self.configure(self.on_gpu, SIDE_OF_PRODUCTS if self.on_gpu else 256)

    def stream(self) -> int:
        return int(torch.cuda.current_stream().cuda_stream) if self.on_gpu else 0

    def delay_pytorch(self) -> None:
        if self.on_gpu:
            torch.cuda._sleep(DELAY_CYCLES)

    def to_pytorch(self, x: int) -> Tensor:
        """It drops `x`, so that the result alone keeps the memory."""
        capsule = new_capsule(self.lend(x, self.stream()), FRESH, None)
        self.drop(x)
        return torch.from_dlpack(capsule)

    def to_spool(self, x: Tensor) -> int:
        # Unlike __dlpack__, this orders no streams, and leaves all of that to spool.
        capsule = torch.utils.dlpack.to_dlpack(x)
        managed = pointer_in(capsule, FRESH)
        rename(capsule, USED)
        return int(self.adopt(managed, self.stream()))

    def holds(self, x: int, value: float) -> bool:
        """It drops `x`."""
        count = self.count_of(x, value)
        self.drop(x)
        return bool(count == COUNT)


def pytorch_reads_after_spool_writes(sides: Sides, value: float) -> bool:
    return bool((sides.to_pytorch(sides.slowly_filled(COUNT, value)) == value).all())


def spool_reuses_memory_after_pytorch_reads(sides: Sides, value: float) -> bool:
    lent = sides.to_pytorch(sides.filled(COUNT, value))
    sides.delay_pytorch()
    copy = lent.clone()
    del lent
    overwriting = sides.to_pytorch(sides.filled(COUNT, -1))
    return bool((copy == value).all() and (overwriting == -1).all())


def spool_reads_after_pytorch_writes(sides: Sides, value: float) -> bool:
    x = torch.zeros(COUNT, device=sides.device)
    sides.delay_pytorch()
    return sides.holds(sides.to_spool(x.fill_(value)), value)


def pytorch_reuses_memory_after_spool_reads(sides: Sides, value: float) -> bool:
    lent = sides.to_spool(torch.full((COUNT,), value, device=sides.device))
    copy = sides.slowly_copied(lent)
    sides.drop(lent)
    overwriting = torch.full((COUNT,), -1, dtype=torch.float32, device=sides.device)
    return sides.holds(copy, value) and bool((overwriting == -1).all())


def views_of_each_dtype_go_there_and_back(sides: Sides, value: float) -> bool:
    values = (torch.arange(60, device=sides.device) + value) % 7
    for dtype in DTYPES.split():
        view = values.to(getattr(torch, dtype)).view(6, 10)[1:, 1::2].t()
        adopted = sides.to_spool(view)
        copy, back = sides.to_pytorch(sides.copied(adopted)), sides.to_pytorch(adopted)
        is_shared = (back.data_ptr(), back.stride()) == (view.data_ptr(), view.stride())
        if not (is_shared and copy.dtype == view.dtype and torch.equal(copy, view)):
            raise RuntimeError(f"{dtype} came back changed")
    return True


CHECKS: list[Callable[[Sides, float], bool]] = [
    views_of_each_dtype_go_there_and_back,
    pytorch_reads_after_spool_writes,
    spool_reuses_memory_after_pytorch_reads,
    spool_reads_after_pytorch_writes,
    pytorch_reuses_memory_after_spool_reads,
]


def run_checks(sides: Sides) -> int:
    """Returns the number that failed."""
    print(f"PyTorch {torch.__version__} on {sides.device}")
    streams = ["the default stream", "another stream"] if sides.on_gpu else ["the CPU"]
    # No two rounds share a value, so stale memory cannot pass for the right one.
    values = iter(range(1, len(streams) * len(CHECKS) * ROUNDS + 1))
    failed = 0
    for stream in streams:
        for check in CHECKS:
            is_other = stream == "another stream"
            with torch.cuda.stream(torch.cuda.Stream()) if is_other else nullcontext():
                try:
                    is_right = all(check(sides, float(next(values))) for _ in range(ROUNDS))
                    verdict = "passed" if is_right else "FAILED, with wrong values"
                except RuntimeError as error:
                    verdict = f"FAILED: {error}"
            failed += verdict != "passed"
            print(f"{check.__name__.replace('_', ' ')}, on {stream}: {verdict}")
    print(f"{len(streams) * len(CHECKS) - failed} passed, {failed} failed")
    return failed


if __name__ == "__main__":
    sys.exit(run_checks(Sides(*sys.argv[1:])) > 0)
