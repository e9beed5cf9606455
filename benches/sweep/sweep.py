"""Time gradstack's operations beside PyTorch's and JAX's, and print the ratios.

A ratio is the peer's median over gradstack's, so above 1 gradstack is ahead. Eager
code is held against PyTorch, and compiled code against jax.jit.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean

from cases import INTERFACES, Row, rows

# By default glibc returns large blocks to the kernel, and a peer pays for page faults.
KEEP_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_ARENA_MAX": "1",
    # Cached scraps keep an aligned block from being reused for its first ten calls.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
    # Or else the parts of the heap that NumPy once had would have huge pages.
    "NUMPY_MADVISE_HUGEPAGE": "0",
}
OURS = "cargo bench --quiet --bench sweep --"
PEERS = {"eager": "in_torch.py", "jit": "in_jax.py"}


@dataclass(frozen=True)
class Result:
    """The median seconds of both sides for one row."""

    family: str
    label: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def answers(
    command: Sequence[str],
    jobs: Mapping[Row, str],
    directory: Path,
    seconds: float,
    environment: Mapping[str, str],
) -> dict[Row, list[str]]:
    """Run one side on all its jobs, in one process."""
    if not jobs:
        return {}
    output = subprocess.run(
        [*command, str(directory), str(seconds)],
        input="".join(f"{job}\n" for job in jobs.values()),
        env=os.environ | dict(environment),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    lines = [line.split("\t") for line in output.stdout.splitlines()]
    return dict(zip(jobs, lines, strict=True))


def fault(row: Row, ours: list[str], theirs: list[str]) -> str | None:
    """Why the two answers cannot be compared, if they cannot."""
    for side, answer in (("gradstack", ours), ("the peer", theirs)):
        if answer[0] == "failed":
            return f"{side} failed: {answer[1]}"
    if ours[1] != theirs[1]:
        return f"{ours[1]} elements, but the peer has {theirs[1]}"
    got, want = float(ours[2]), float(theirs[2])
    if not abs(got - want) <= row.tolerance * max(want, 1e-9):
        return f"the checksum is {got:.9g}, but the peer's is {want:.9g}"
    return None


def measure(
    chosen: list[Row], args: argparse.Namespace, directory: Path
) -> tuple[list[Result], list[str]]:
    """The results of the rows that a peer has, and the faults."""
    directory.mkdir(parents=True, exist_ok=True)
    # Without jobs it only builds, so that a failure shows before the peers' minutes.
    subprocess.run([*shlex.split(args.ours), ".", "0"], input=b"", check=True)
    jobs = {row: row.job(directory) for row in chosen}
    theirs: dict[Row, list[str]] = {}
    for interface, script in PEERS.items():
        command = [sys.executable, str(Path(__file__).with_name(script))]
        own = {row: job for row, job in jobs.items() if row.interface == interface}
        theirs |= answers(command, own, directory, args.seconds, KEEP_MEMORY)
    for row in [row for row in jobs if theirs[row] == ["absent"]]:
        print(f"no peer: {row.label}", file=sys.stderr)
        del jobs[row]
    ours = answers(shlex.split(args.ours), jobs, directory, args.seconds, {})

    results, faults = [], []
    for row in jobs:
        if reason := fault(row, ours[row], theirs[row]):
            faults.append(f"{row.label}: {reason}")
        else:
            times = float(ours[row][0]), float(theirs[row][0])
            results.append(Result(row.family, row.label, *times))
    return results, faults


def summary(results: list[Result]) -> str:
    ratios = [result.ratio for result in results]
    if not ratios:
        return "no rows"
    return (
        f"geometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.3f}, "
        f"below 1: {sum(ratio < 1 for ratio in ratios)} of {len(ratios)}, "
        f"below 0.5: {sum(ratio < 0.5 for ratio in ratios)}"
    )


def show(results: list[Result]) -> None:
    """Print the rows, worst first, then the families, and then the whole."""
    print(" ratio    ours, ms  peer's, ms  row")
    for r in sorted(results, key=lambda result: result.ratio):
        print(f"{r.ratio:6.3g} {r.ours * 1e3:11.4g} {r.theirs * 1e3:11.4g}  {r.label}")
    print()
    for interface in INTERFACES:
        own = [result for result in results if result.label.startswith(interface)]
        large = [result for result in own if " small" not in result.label]
        groups = {
            family: [result for result in large if result.family == family]
            for family in dict.fromkeys(result.family for result in large)
        }
        small = [result for result in own if " small" in result.label]
        for name, group in (groups | {"all large": large, "all small": small}).items():
            if group:
                print(f"{interface:5} {name:12} {summary(group)}")
    print(f"\n{summary(results)}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", default="", help="as in sorting,conv2d+jit+grad (default: all)")
    add("--mean", type=float, default=0, help="fail below this mean")
    add("--worst", type=float, default=0, help="fail below this ratio")
    add("--sizes", type=int, metavar="SEED", help="draw other sizes")
    add("--seconds", type=float, default=0.04, help="per row and side; 0 only checks")
    add("--ours", default=OURS, help="the command of gradstack's side")
    add("--cache", type=Path, help="keep the inputs and JAX's compiled code here")
    add("--save", type=Path, help="append the results to this file")
    add("--load", type=Path, help="show saved results, and time nothing")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    terms = [set(filter(None, term.split("+"))) for term in args.only.split(",")]
    chosen = [row for row in rows(args.sizes) if any(t <= row.tags for t in terms)]
    faults: list[str] = []
    if args.load:
        saved = [Result(**json.loads(x)) for x in args.load.read_text().splitlines()]
        latest = {result.label: result for result in saved}
        labels = dict.fromkeys(row.label for row in chosen)
        results = [latest[label] for label in labels if label in latest]
    else:
        with tempfile.TemporaryDirectory() as scratch:
            results, faults = measure(chosen, args, args.cache or Path(scratch))
    for line in faults:
        print(f"FAULT {line}")
    if args.save and args.seconds:
        with args.save.open("a") as file:
            file.writelines(f"{json.dumps(asdict(result))}\n" for result in results)
    if not args.seconds or not results:
        print(f"{len(results)} rows agree, and {len(faults)} do not")
        return int(bool(faults) or not results)
    show(results)
    ratios = [result.ratio for result in results]
    is_slow = geometric_mean(ratios) < args.mean or min(ratios) < args.worst
    return int(is_slow or bool(faults))


if __name__ == "__main__":
    sys.exit(main())
