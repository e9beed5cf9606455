"""Check the book against the code: its links, excerpts, programs, outputs and plots.

CONTRIBUTING.md says how a page marks each of them.
"""

import argparse
import difflib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BOOK = ROOT / "book" / "src"
WORK = ROOT / "target" / "book"

FENCE = re.compile(
    r"^(?:<!-- excerpt: (?P<source>\S+) -->\n)?"
    r"```(?P<kind>[^\n]*)\n(?P<body>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)")
EXAMPLE = re.compile(r"cargo run --release --example (\w+)(?: -- (.*))?\n")
PLOT = re.compile(r"^plot: (.+)$", re.MULTILINE)

Block = re.Match[str]


class Fault(Exception):
    """What `--write` cannot mend."""


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@dataclass
class Page:
    path: Path
    text: str
    # Spans of the text, each with what should stand there.
    edits: list[tuple[int, int, str]] = field(default_factory=list)

    def line(self, block: Block) -> int:
        return self.text.count("\n", 0, block.start("kind")) + 1

    def place(self, block: Block) -> str:
        return f"{self.path.relative_to(ROOT)}:{self.line(block)}"

    def refreshed(self) -> str:
        text = self.text
        for start, end, wanted in sorted(self.edits, reverse=True):
            text = text[:start] + wanted + text[end:]
        return text


@dataclass
class Run:
    """A program of a page, or else an example, and the block for what it prints."""

    page: Page
    block: Block
    output: Block | None
    program: str = ""
    example: str = ""
    arguments: Sequence[str] = ()

    @property
    def name(self) -> str:
        page = re.sub(r"\W", "_", str(self.page.path.relative_to(ROOT).with_suffix("")))
        return f"{page.lower()}_line_{self.page.line(self.block)}"


def headings(path: Path) -> set[str]:
    titles = re.findall(r"^#+ (.+)", FENCE.sub("", read(path)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles}


def faults_of_prose(page: Page) -> Iterator[str]:
    summary, prose = BOOK / "SUMMARY.md", FENCE.sub("", page.text)
    listed = {BOOK / target for target, _ in LINK.findall(read(summary))}
    if BOOK in page.path.parents and page.path not in listed | {summary}:
        yield "is not in the summary"
    if "{{#" in page.text:
        yield "has an mdBook directive, which shows nothing in a checkout"
    if re.search(r"^\s*(```|~~~)", prose, re.MULTILINE):
        yield "has a block that is not between two lines that start with ```"
    for target, heading in LINK.findall(re.sub(r"`[^`]*`", "", prose)):
        linked = page.path.parent / (target or page.path.name)
        if not linked.exists():
            yield f"links to {target}, which does not exist"
        elif heading and heading not in headings(linked):
            yield f"links to {target}#{heading}, which is no heading"


def excerpt(source: str) -> str:
    """The file `path`, or for `path:name` what lies between its anchors of that name."""
    path, _, name = source.partition(":")
    if not (ROOT / path).is_file():
        raise Fault(f"{path} does not exist")
    text = read(ROOT / path)
    if name:
        anchored = rf"ANCHOR: {name}\n(.*?)^[^\n]*ANCHOR_END: {name}$"
        found = re.search(anchored, text, re.MULTILINE | re.DOTALL)
        if not found:
            raise Fault(f"{path} has no anchor {name}")
        text = found[1]
    return textwrap.dedent(re.sub(r".*ANCHOR(_END)?: .*\n", "", text))


def is_quoted(code: str) -> bool:
    """Whether a Rust file of the repository has these lines, however indented."""

    def bare(text: str) -> str:
        lines = (line.strip() for line in text.splitlines() if "ANCHOR" not in line)
        return "\n".join(["", *lines, ""])

    git = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.rs"]
    names = subprocess.check_output(git, cwd=ROOT, encoding="utf-8").splitlines()
    sources = (read(ROOT / name) for name in names if (ROOT / name).exists())
    return any(bare(code) in bare(source) for source in sources)


def survey(page: Page, faults: list[str]) -> list[Run]:
    """Refresh the page's excerpts, and give what has to run for the rest."""
    runs: list[Run] = []
    parts, previous = "", None
    for block in FENCE.finditer(page.text):
        kind, body = block["kind"], block["body"]
        try:
            if block["source"]:
                page.edits.append((*block.span("body"), excerpt(block["source"])))
            elif kind == "rust,part":
                parts += body + "\n"
            elif kind == "rust" and "fn main(" in body:
                lenient = "#![allow(dead_code, unused_imports)]" if parts else ""
                runs.append(Run(page, block, None, program=lenient + parts + body))
            elif kind.startswith(("rust", "rs")):
                if not is_quoted(body):
                    raise Fault("it is no whole program, and stands in no source file")
            elif kind == "text,output" and runs and runs[-1].block is previous:
                runs[-1].output = block
            elif kind == "text,output":
                command = previous and EXAMPLE.fullmatch(previous["body"])
                if not previous or not command:
                    raise Fault("this output follows no program and no example")
                words = shlex.split(command[2] or "")
                runs.append(Run(page, previous, block, "", command[1], words))
        except Fault as fault:
            faults.append(f"{page.place(block)}: {fault}")
        previous = block
    return runs


def build_library_and(examples: set[str]) -> dict[str, Path]:
    """With an example among the targets, Cargo builds the library as for the tests."""
    targets = [f"--example={name}" for name in sorted(examples | {"first_steps"})]
    cargo = [os.environ.get("CARGO", "cargo"), "build", "--workspace", *targets]
    cargo.append("--message-format=json-render-diagnostics")
    built = subprocess.run(cargo, cwd=ROOT, stdout=subprocess.PIPE, check=True)
    messages = map(json.loads, built.stdout.splitlines())
    artifacts = (each for each in messages if each["reason"] == "compiler-artifact")
    return {each["target"]["name"]: Path(each["filenames"][0]) for each in artifacts}


def build_programs(programs: Sequence[Run], library: Path) -> Path:
    """One binary, which runs the program that its argument names.

    Each sees only `gradstack` and the standard library, as in a reader's new crate.
    """
    entry = "pub fn run() -> std::process::ExitCode"
    entry += " { std::process::Termination::report(main()) }\n"
    for run in programs:
        (WORK / f"{run.name}.rs").write_text(run.program + entry, encoding="utf-8")
    modules = "".join(f"mod {run.name};\n" for run in programs)
    arms = "".join(f'"{run.name}" => {run.name}::run(),\n' for run in programs)
    (WORK / "programs.rs").write_text(
        f"{modules}fn main() -> std::process::ExitCode {{\n"
        f"match &*std::env::args().nth(1).unwrap() {{\n{arms}_ => unreachable!() }} }}"
    )
    dependencies = library.parent
    rustc = ["rustc", "--edition=2024", "--deny=warnings", "programs.rs"]
    rustc += [f"--extern=gradstack={library}", f"-Ldependency={dependencies}"]
    subprocess.run(rustc, cwd=WORK, check=True)
    return WORK / "programs"


def execute(run: Run, binary: Path, files: dict[Path, str]) -> None:
    """Refresh the output of one run, and the plots beside its page."""
    # Back ends round differently, and a plan's tasks follow the number of threads.
    environment = os.environ | {"GRADSTACK_BACKEND": "avx2", "RAYON_NUM_THREADS": "2"}
    done = subprocess.run(
        [binary, *(run.arguments if run.example else [run.name])],
        cwd=WORK,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        check=False,
    )
    if done.returncode:
        raise Fault(f"it failed\n{done.stdout}{done.stderr}")
    lines = done.stdout.replace(f"{run.name}.rs", "src/main.rs").splitlines()
    printed = "".join(f"{line.rstrip()}\n" for line in lines)
    if run.output:
        run.page.edits.append((*run.output.span("body"), printed))
    elif printed:
        end = run.block.end()
        run.page.edits.append((end, end, f"\n\n```text,output\n{printed}```"))
    for plot in map(Path, PLOT.findall(printed)):
        if f"]({plot.name})" in run.page.text:
            files[run.page.path.parent / plot.name] = read(WORK / plot)


def execute_all(runs: Sequence[Run], files: dict[Path, str], faults: list[str]) -> None:
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(parents=True)
    built = build_library_and({run.example for run in runs if run.example})
    programs = build_programs([run for run in runs if run.program], built["gradstack"])
    for run in runs:
        try:
            execute(run, built[run.example] if run.example else programs, files)
        except Fault as fault:
            faults.append(f"{run.page.place(run.block)}: {fault}")


def differences(path: Path, wanted: str) -> str:
    found, name = read(path) if path.exists() else "", str(path.relative_to(ROOT))
    if found == wanted:
        return ""
    if path.suffix != ".md":
        return f"{name} is not what the code draws\n"
    sides = found.splitlines(keepends=True), wanted.splitlines(keepends=True)
    return "".join(difflib.unified_diff(*sides, name, "what the code gives", n=1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="refresh what is stale")
    parser.add_argument("pages", nargs="*", type=Path, help="default: all")
    args = parser.parse_args()
    paths = args.pages or sorted([*BOOK.rglob("*.md"), *ROOT.glob("*.md")])
    pages = [Page(path.resolve(), read(path)) for path in paths]

    speed = [sys.executable, str(ROOT / "tools" / "plot_speed.py")]
    files = {BOOK / "speed.svg": subprocess.check_output(speed, encoding="utf-8")}
    faults: list[str] = []
    runs = [run for page in pages for run in survey(page, faults)]
    try:
        execute_all(runs, files, faults)
    except subprocess.CalledProcessError:
        faults.append("nothing ran, because of the compiler's errors above")
    files |= {page.path: page.refreshed() for page in pages}

    for path, wanted in files.items():
        if difference := differences(path, wanted):
            print(difference)
            if args.write:
                path.write_text(wanted, encoding="utf-8")
            else:
                faults.append(f"{path.relative_to(ROOT)} is stale: run with --write")
    for page in pages:
        faults += [f"{page.path.relative_to(ROOT)} {f}" for f in faults_of_prose(page)]
    print(
        *faults, f"{len(pages)} pages, {len(runs)} runs, {len(faults)} faults", sep="\n"
    )
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
