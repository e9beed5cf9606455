"""Compiles kernels for an H100 with NVRTC, which needs no GPU, and fails if one is not CUDA C.

The arguments are files with what programs wrote to standard error under `GRADSTACK_PRINT=source`.
"""

import argparse
import ctypes
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import files
from pathlib import Path

OPTIONS = [b"-arch=sm_90", b"--fmad=false", b"--ptxas-options=-v"]
# A module runs from its heading to its last closing brace. Other messages may follow it.
MODULE = re.compile(r"\A.*^}$", re.DOTALL | re.MULTILINE)


@dataclass
class Compiled:
    is_valid: bool
    log: str
    ptx: str


class Nvrtc:
    def __init__(self) -> None:
        library = next(
            file
            for file in files("nvidia-cuda-nvrtc") or []
            if file.name.startswith("libnvrtc.so")
        )
        self.library = ctypes.CDLL(str(library.locate()))

    def compile(self, text: str) -> Compiled:
        program = ctypes.c_void_p()
        self.library.nvrtcCreateProgram(
            ctypes.byref(program), text.encode(), None, 0, None, None
        )
        status = self.library.nvrtcCompileProgram(
            program, len(OPTIONS), (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
        )
        compiled = Compiled(
            status == 0, self.read(program, "ProgramLog"), self.read(program, "PTX")
        )
        self.library.nvrtcDestroyProgram(ctypes.byref(program))
        return compiled

    def read(self, program: ctypes.c_void_p, part: str) -> str:
        size = ctypes.c_size_t()
        self.library[f"nvrtcGet{part}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        self.library[f"nvrtcGet{part}"](program, text)
        return text.value.decode()


def modules_in(path: Path) -> list[str]:
    sections = path.read_text().split("== source\n")[1:]
    return [match[0] for match in map(MODULE.match, sections) if match]


def describe(compiled: Compiled) -> None:
    """Prints each kernel's registers, spills, and accesses to global memory."""
    usage = r"properties for (\w+)\n.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    for name, spilled, registers in sorted(re.findall(usage, compiled.log, re.DOTALL)):
        body = compiled.ptx.split(f".entry {name}(")[1].split(".entry")[0]
        accesses = sorted(set(re.findall(r"\b(?:ld|st)\.global\S*", body)))
        print(
            f"{name}: {registers} registers, {spilled} bytes spilled, {' '.join(accesses)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument(
        "--describe",
        action="store_true",
        help="print registers, spills and the widths of accesses",
    )
    arguments = parser.parse_args()
    modules = list(
        dict.fromkeys(module for path in arguments.logs for module in modules_in(path))
    )
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(Nvrtc().compile, modules))
    for module, compiled in zip(modules, results, strict=True):
        if not compiled.is_valid:
            sys.exit(f"{module}\n{compiled.log}")
        if arguments.describe:
            describe(compiled)
    if not results:
        sys.exit("the files hold no kernel")
    print(
        f"NVRTC compiled {sum(result.ptx.count('.entry ') for result in results)} kernels in {len(results)} modules"
    )


if __name__ == "__main__":
    main()
