"""Checks that each folder of src/ includes only those above it, and that back ends know no model nor each other."""

import re
import sys
from pathlib import Path

ORDER = ["base", "checkpoint", "text", "comm", "program", "models", "backends", "plan", "cluster", "engine", "server"]
ORDER += ["cli"]


def may_include(own: tuple[str, ...], included: tuple[str, ...]) -> bool:
    """Both are paths under src/."""
    if included[0] == "yoke":  # The public header.
        return ORDER.index(own[0]) >= ORDER.index("engine")
    if own[0] == "backends" and included[0] in ("models", "backends"):
        return included[:2] == own[:2]
    return included[0] in ORDER[: ORDER.index(own[0]) + 1]


def main() -> int:
    faults = []
    for path in map(Path, sys.argv[1:]):
        if path.parts[0] != "src":
            continue
        if path.parts[1] not in ORDER:
            faults.append(f"{path}: its folder has no place in the order of {Path(__file__).name}")
            continue
        for name in re.findall(r'^\s*#\s*include "(.*)"', path.read_text(encoding="utf-8"), re.MULTILINE):
            if not may_include(path.parts[1:], Path(name).parts):
                faults.append(f"{path}: may not include {name}; see the folders in docs/architecture.md")
    print(*faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
