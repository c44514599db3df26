#!/usr/bin/env python3
"""Fails if a source file includes a header from a folder that its own folder does not use.

The layers are the huddle_folder calls in the CMakeLists.txt files. A folder may include itself,
the folders under its USES, and whatever those may include.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FOLDER = re.compile(r"^huddle_folder\(([^)]*)\)", re.MULTILINE)
USES = re.compile(r"\bUSES\b(.*?)(?:\b(?:LINKS|EXCLUDE)\b|$)", re.DOTALL)
INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
SOURCE_SUFFIXES = {".cc", ".cu", ".h"}


def read_layers(root: Path) -> dict[str, set[str]]:
    """Maps each folder to all of the folders that it may include."""
    layers: dict[str, set[str]] = {}
    top_level = (root / "CMakeLists.txt").read_text()
    for component in re.findall(r"add_subdirectory\((\w+)\)", top_level):
        for arguments in FOLDER.findall((root / component / "CMakeLists.txt").read_text()):
            folder = arguments.split()[0]
            uses = USES.search(arguments)
            used = uses[1].split() if uses else []
            layers[folder] = {folder}.union(*(layers.get(other, ()) for other in used))
    return layers


def find_violations(root: Path) -> Iterator[str]:
    layers = read_layers(root)
    for component in sorted({folder.split("/")[0] for folder in layers}):
        for path in sorted((root / component).rglob("*")):
            if path.suffix not in SOURCE_SUFFIXES:
                continue
            file = path.relative_to(root)
            folder = str(file.parent)
            if folder not in layers:
                yield f"{file}: {component}/CMakeLists.txt has no huddle_folder({folder})"
                continue
            for number, line in enumerate(path.read_text().splitlines(), start=1):
                include = INCLUDE.match(line)
                if include and str(Path(include[1]).parent) not in layers[folder]:
                    yield f"{file}:{number}: {folder} may not include {include[1]}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    violations = list(find_violations(root))
    for violation in violations:
        print(violation, file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
