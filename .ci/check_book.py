"""Fail if a page of the book is not in its summary, or names a file or anchor that is gone."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = ROOT / "book" / "src"
INCLUDE = re.compile(r"\{\{#include ([^:}]+)(?::([a-z_]+))?[^}]*\}\}")
LINK = re.compile(r"\]\((?!https?:)([^)#]+)")


def faults(page: Path) -> Iterator[str]:
    text = page.read_text()
    for target in LINK.findall(text):
        if not (page.parent / target).exists():
            yield f"links to {target}, which does not exist"
    for target, anchor in INCLUDE.findall(text):
        source = (page.parent / target).read_text()
        if anchor and not re.search(rf"ANCHOR: {anchor}\b", source):
            yield f"includes {anchor}, which {target} does not have"


def main() -> int:
    summary = PAGES / "SUMMARY.md"
    listed = {PAGES / name for name in LINK.findall(summary.read_text())} | {summary}
    pages = set(PAGES.rglob("*.md"))
    found = [f"{page} is not in the summary" for page in pages - listed]
    for page in [*pages, *ROOT.glob("*.md")]:
        found += [f"{page} {fault}" for fault in faults(page)]
    print(*found, sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
