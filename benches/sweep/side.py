"""What the two peers share: reading jobs, transforming, timing and the checksum.

main.rs does the same for gradstack.
"""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Operation = Callable[..., Any]
# A function of a list of tensors, which gives another.
Flat = Callable[[Sequence[Any]], list[Any]]

MOST_SAMPLES = 2000
CHECKED_ELEMENTS = 4096


@dataclass(frozen=True)
class Side:
    """A framework, as far as the sweep uses it."""

    # The operation of this name, given its parameters and its inputs.
    find: Callable[[str, list[int], list[Any]], Operation | None]
    to_tensor: Callable[[NDArray[Any]], Any]
    to_numpy: Callable[[Any], NDArray[Any]]
    # Each takes a function of the chosen operands alone. `grad` is told of any `vmap`.
    grad: Callable[[Flat, bool], Flat]
    vmap: Callable[[Flat], Flat]
    finish: Callable[[Flat], Flat]


def by_chosen(transform: Callable[[Flat], Flat], f: Flat, chosen: list[int]) -> Flat:
    """`transform` of `f`, in which the operands that are not chosen are constants."""

    def transformed(operands: Sequence[Any]) -> list[Any]:
        def of_chosen(values: Sequence[Any]) -> list[Any]:
            replaced = dict(zip(chosen, values, strict=True))
            return f([replaced.get(at, x) for at, x in enumerate(operands)])

        return transform(of_chosen)([operands[at] for at in chosen])

    return transformed


def checksum(array: NDArray[Any]) -> float:
    """A mean over evenly spaced elements, which weighs them by their place."""
    sample = array.reshape(-1)[:: array.size // CHECKED_ELEMENTS | 1]
    terms = np.log1p(np.abs(sample.astype(np.complex128)))
    weighted = np.where(np.isfinite(terms), terms, 0) * (1 + np.arange(len(terms)) % 7)
    return float(weighted.mean())


def median_time(call: Callable[[], Any], seconds: float) -> float:
    """Time calls for `seconds`, or up to five times that to have three of them."""
    samples: list[float] = []
    spent = 0.0
    while len(samples) < MOST_SAMPLES and spent < seconds * (
        1 + 4 * (len(samples) < 3)
    ):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
        spent += samples[-1]
    return statistics.median_low(samples) if samples else 0.0


def answer(side: Side, job: str, directory: Path, seconds: float) -> str:
    """Run one line of the job file."""
    _, variant, name, parameters, operands = job.split("\t")
    marks, arrays = [], []
    for mark, _, file in (operand.partition(":") for operand in operands.split()):
        array = np.load(directory / file, mmap_mode="r")
        leaves = list(array) if "@" in mark else [array]
        marks += [mark] * len(leaves)
        arrays += leaves
    inputs = [side.to_tensor(array) for array in arrays]
    operation = side.find(name, [int(p) for p in parameters.split()], inputs)
    if operation is None:
        return "absent"
    transposed = {at for at, mark in enumerate(marks) if "'" in mark}

    def plain(x: Sequence[Any]) -> list[Any]:
        if transposed:
            x = [a.mT if at in transposed else a for at, a in enumerate(x)]
        y = operation(*x)
        return list(y) if isinstance(y, tuple | list) else [y]

    f: Flat = plain
    is_mapped = "vmap" in variant
    variables = [at for at, mark in enumerate(marks) if "=" not in mark]
    if "grad" in variant:
        floats = [at for at in variables if arrays[at].dtype.kind in "fc"]
        f = by_chosen(lambda g: side.grad(g, is_mapped), f, floats)
    if is_mapped:
        f = by_chosen(side.vmap, f, [at for at in variables if "&" not in marks[at]])
    run = side.finish(f)

    outputs = [side.to_numpy(y) for y in run(inputs)]
    elements, total = sum(y.size for y in outputs), sum(map(checksum, outputs))
    del outputs
    return f"{median_time(lambda: run(inputs), seconds)}\t{elements}\t{total}"


def serve(side: Side) -> None:
    """Answer the jobs on standard input. The arguments are DIRECTORY SECONDS."""
    directory, seconds = Path(sys.argv[1]), float(sys.argv[2])
    for job in sys.stdin.read().splitlines():
        try:
            print(answer(side, job, directory, seconds), flush=True)
        except Exception as error:  # noqa: BLE001 - any failure becomes an answer
            print(f"failed\t{error!r:.200}", flush=True)


def stencil(n: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows and columns of the 5-point stencil on a periodic grid, in order."""
    cells = np.arange(n * n).reshape(n, n)
    beside = [np.roll(cells, shift, axis) for shift in (1, -1) for axis in (0, 1)]
    columns = np.sort(np.stack([cells, *beside], -1))
    return np.repeat(cells, 5), columns.reshape(-1)


def groups(leaves: Sequence[Any], count: int) -> list[list[Any]]:
    """The operands as `count` trees of equal size."""
    size = len(leaves) // count
    return [list(leaves[at * size : (at + 1) * size]) for at in range(count)]
