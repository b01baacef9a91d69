#!/usr/bin/env python3
"""Reports Markdown links, anchors and mentions of docs/ pages that lead nowhere.

usage: check-links.py FILE...   run from the top of the source tree
"""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
LOCAL_LINK = re.compile(r"\]\((?![a-z]+:)([^)#\s]*)(?:#([^)\s]*))?\)")
MENTION = re.compile(r"\bdocs/[\w/-]+\.(?:md|svg)\b")


def prose(page: Path) -> str:
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


@cache
def anchors(page: Path) -> set[str]:
    """As GitHub derives them from the headings."""
    titles = HEADING.findall(prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def problems(file: Path) -> Iterator[str]:
    for mention in MENTION.findall(file.read_text(encoding="utf-8", errors="replace")):
        if not Path(mention).exists():
            yield f"there is no {mention}"
    if file.suffix != ".md":
        return
    for path, anchor in LOCAL_LINK.findall(prose(file)):
        target = file.parent / path if path else file
        if not target.exists():
            yield f"there is no {path}"
        elif anchor and anchor not in anchors(target):
            yield f"{target.name} has no heading for #{anchor}"


def main(files: list[str]) -> int:
    found = sorted({f"{file}: {problem}" for file in files for problem in problems(Path(file))})
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
