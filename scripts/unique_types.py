"""Fails if two of the given C++ files define a type of one name. The linker would silently merge their members."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

NAMESPACE = re.compile(r"namespace ?([\w:]*) \{")
DEFINITION = re.compile(r"(?:class|struct|enum class|enum) (\w+)( final)?( :.*)? \{")


def linked_types(path: Path) -> Iterator[str]:
    """The full names of the types outside unnamed namespaces, in a file as clang-format leaves it."""
    namespaces: list[str] = []
    for line in path.read_text(encoding="utf-8").splitlines():
        if opened := NAMESPACE.match(line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif (defined := DEFINITION.match(line)) and "" not in namespaces:
            yield "::".join([*namespaces, defined[1]])


def main() -> int:
    places = defaultdict(set)
    for file in sys.argv[1:]:
        for name in linked_types(Path(file)):
            places[name].add(file)
    clashes = {name: sorted(files) for name, files in places.items() if len(files) > 1}
    for name, files in clashes.items():
        print(f"{name} is defined in {' and '.join(files)}; rename one")
    return 1 if clashes else 0


if __name__ == "__main__":
    sys.exit(main())
