#!/usr/bin/env python3
"""Prints the licence of each package that owns one of the given files.

A package may be conda's, Python's or Debian's. The texts are those that came with it.
"""

import importlib.metadata
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Package(NamedTuple):
    title: str
    licences: tuple[Path, ...]


def conda_package(file: Path) -> Package | None:
    for prefix in file.parents:
        for record in prefix.glob("conda-meta/*.json"):
            package = json.loads(record.read_bytes())
            if str(file.relative_to(prefix)) in package["files"]:
                texts = Path(package["extracted_package_dir"], "info", "licenses").rglob("*")
                title = f"{package['name']} {package['version']} ({package['license']})"
                return Package(title, tuple(sorted(filter(Path.is_file, texts))))
    return None


def python_package(file: Path) -> Package | None:
    for folder in file.parents:
        for info in folder.parent.glob(f"{folder.name}-*.dist-info"):
            package = importlib.metadata.Distribution.at(info)
            texts = [*info.glob("LICENSE*"), *info.glob("licenses/LICENSE*")]
            return Package(package.name, tuple(sorted(filter(Path.is_file, texts))))
    return None


def debian_package(file: Path) -> Package | None:
    if shutil.which("dpkg-query") is None:
        return None
    # dpkg may know a file in /usr/lib by its path in /lib.
    pattern = f"*{str(file).removeprefix('/usr')}"
    owners = subprocess.run(["dpkg-query", "--search", pattern], capture_output=True, text=True)
    if owners.returncode != 0:
        return None
    name = owners.stdout.partition(":")[0]
    notice = Path("/usr/share/doc", name, "copyright")
    if not notice.exists():
        return Package(name, ())
    cited = re.findall(rb"/usr/share/common-licenses/[\w.+-]*\w", notice.read_bytes())
    texts = sorted({Path(path.decode()) for path in cited})
    return Package(name, (notice, *filter(Path.exists, texts)))


def main() -> None:
    packages = set()
    for file in (Path(argument).resolve() for argument in sys.argv[1:]):
        found = python_package(file) or conda_package(file) or debian_package(file)
        packages.add(found or Package(file.name, ()))
    output = sys.stdout.buffer
    output.write(b"Huddle contains or comes with these libraries, each under its own licence.\n")
    for title, licences in sorted(
        {package.title: package for package in sorted(packages)}.values()
    ):
        output.write(f"\n{'=' * 100}\n{title}\n{'=' * 100}\n\n".encode())
        output.write(b"\n".join(map(Path.read_bytes, licences)))
        if not licences:
            print(f"notices: found no licence for {title}", file=sys.stderr)
            output.write(b"The machine that built this had no text of its licence.\n")


if __name__ == "__main__":
    main()
