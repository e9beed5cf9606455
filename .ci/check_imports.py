"""Fail if an import goes up the floors of a crate's lib.rs, if modules import each other in a cycle,
or if a stage of the compiler that all processors share speaks of one.

An import is any path into the crate, in a `use` or in code. It counts against the module that
defines the name, whatever re-exports it. `mod` lines, re-exports and tests are not imports.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
COMPILER = ROOT / "crates" / "compile" / "src"
CRATES = [ROOT / "src", ROOT / "crates" / "core" / "src", COMPILER]

# The floors keep these from importing a back end, and the words from knowing one in another way.
SHARED_STAGES = [
    "program",
    "target",
    "import",
    "rewrite",
    "fuse",
    "kernel",
    "plan",
    "planner",
    "pipeline",
]
OF_A_PROCESSOR = re.compile(
    r"(?<![a-z])(lanes?|cache[sd]?|faer|simd|avx|neon|pulp|rayon|cpu)(?![a-z])",
    re.IGNORECASE,
)

COMMENT_OR_TEXT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""",
    re.DOTALL,
)
TEST_ITEM = re.compile(r"#\[cfg\((?:all\()?test\b[^\]]*\]")
VISIBILITY = re.compile(r"\bpub\s*\([^)]*\)")
USE = re.compile(r"\b(pub\s+)?use\s+([^;<]+);")
CHILD = re.compile(r"\bmod\s+(\w+)\s*;")
DEFINITION = re.compile(
    r"\b(?:fn|struct|enum|trait|type|const|static|macro_rules!)\s+(\w+)"
)
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")

Name = tuple[str, ...]
Graph = dict[Name, set[Name]]


@dataclass
class Module:
    defines: set[str] = field(default_factory=set)
    brings_in: dict[str, Name] = field(default_factory=dict)
    globs: list[Name] = field(default_factory=list)
    imports: list[Name] = field(default_factory=list)


def without_tests(code: str) -> str:
    while attribute := TEST_ITEM.search(code):
        depth, end = 0, attribute.end()
        while depth > 0 or code[end - 1] not in ";}":
            depth += (code[end] in "{[(") - (code[end] in "}])")
            end += 1
        code = code[: attribute.start()] + code[end:]
    return code


def leaves(tree: str) -> Iterator[tuple[str, Name]]:
    """Each path of a `use` tree, with the name that it gets."""
    prefixes: list[Name] = [()]
    for text, mark in re.findall(r"([^{},]*)([{},])", tree + ","):
        written, _, alias = " ".join(text.split()).partition(" as ")
        steps = tuple(re.findall(r"\w+|\*", written))
        path = prefixes[-1] + (() if steps == ("self",) else steps)
        if mark == "{":
            prefixes.append(path)
        elif steps:
            yield alias or path[-1], path
        if mark == "}":
            prefixes.pop()


def read(sources: Path, name: Name, crate: dict[Name, Module]) -> None:
    folder = sources.joinpath(*name)
    files = [folder / "lib.rs", folder / "mod.rs", folder.with_suffix(".rs")]
    text = next(file for file in files if file.exists()).read_text()
    code = without_tests(VISIBILITY.sub("pub", COMMENT_OR_TEXT.sub(" ", text)))
    module = crate[name] = Module(defines=set(DEFINITION.findall(code)))
    for is_export, tree in USE.findall(code):
        for alias, path in leaves(tree):
            if alias == "*":
                module.globs.append(path[:-1])
            # The prelude only repeats what the root has.
            elif name or path[0] != "crate":
                module.brings_in[alias] = path
            if not is_export:
                module.imports.append(path)
    paths = PATH.findall(USE.sub("", code))
    module.imports += [tuple(path.split("::")) for path in paths]
    for child in CHILD.findall(code):
        read(sources, (*name, child), crate)


def home(crate: dict[Name, Module], start: Name, path: Name) -> Name | None:
    """The module that defines what `path` means in `start`, unless it is another crate's."""
    at = start
    for place, step in enumerate(path):
        module, rest = crate[at], path[place + 1 :]
        if step in ("crate", "super", "self"):
            at = {"crate": (), "super": at[:-1], "self": at}[step]
        elif (*at, step) in crate:
            at = (*at, step)
        elif (source := module.brings_in.get(step, (step,)))[0] != step:
            return home(crate, at, source + rest)
        elif step in module.defines:
            return at
        elif step in module.brings_in or place == 0:
            return None
        else:
            for glob in module.globs:
                found = home(crate, at, (*glob, step))
                if found is not None and step in crate[found].defines:
                    return found
            # A macro wrote the definition.
            return at
    return at


def import_graph(sources: Path) -> Graph:
    crate: dict[Name, Module] = {}
    read(sources, (), crate)
    graph: Graph = {}
    for name, module in crate.items():
        homes = {home(crate, name, path) for path in module.imports}
        graph[name] = {found for found in homes if found and found != name}
    return graph


def spelled(name: Name) -> str:
    return "::".join(name)


def upward_imports(sources: Path, graph: Graph) -> Iterator[str]:
    floors: dict[str, int] = {}
    _, *parts = re.split(r"// Floor (\d+)", (sources / "lib.rs").read_text())
    for floor, lines in zip(parts[::2], parts[1::2], strict=True):
        floors |= dict.fromkeys(CHILD.findall(lines), int(floor))
    for user in sorted(name for name in graph if name):
        for used in sorted(graph[user]):
            if floors[used[0]] > floors[user[0]]:
                yield f"{spelled(user)} imports {spelled(used)}, from a higher floor"


def processors_in_shared_stages() -> Iterator[str]:
    for stage in SHARED_STAGES:
        files = sorted((COMPILER / stage).rglob("*.rs")) or [COMPILER / f"{stage}.rs"]
        for file in files:
            for number, line in enumerate(file.read_text().splitlines(), start=1):
                if word := OF_A_PROCESSOR.search(line):
                    yield f"{file.relative_to(ROOT)}:{number} speaks of `{word[0]}`"


def reachable(graph: Graph, start: Name) -> set[Name]:
    found: set[Name] = set()
    pending = [start]
    while pending:
        new = graph.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def cycles(graph: Graph) -> Iterator[str]:
    """Within each module: among its own file and its children, each with all that it holds."""
    levels: dict[Name, Graph] = defaultdict(lambda: defaultdict(set))
    for user, all_used in graph.items():
        for used in all_used:
            depth = next(at for at in range(1, 99) if user[:at] != used[:at])
            levels[user[: depth - 1]][user[:depth]].add(used[:depth])
    for _, level in sorted(levels.items()):
        reach = {name: reachable(level, name) for name in level}
        knots = {
            tuple(sorted(other for other in found if name in reach.get(other, ())))
            for name, found in reach.items()
        }
        for knot in sorted(knots - {()}):
            yield f"{', '.join(map(spelled, knot))} import each other"


def main() -> int:
    found = list(processors_in_shared_stages())
    for sources in CRATES:
        graph = import_graph(sources)
        faults = [*upward_imports(sources, graph), *cycles(graph)]
        found += [f"{sources.relative_to(ROOT)}: {fault}" for fault in faults]
    print(*found, sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
