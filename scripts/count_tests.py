"""Counts the tests in a folder of JUnit reports, from CTest, its GoogleTest programs and pytest.

It fails if any test did, or if a file NAME.failed says that its runner did.
"""

import collections
import sys
from pathlib import Path
from xml.etree import ElementTree


def reason_of(skip: ElementTree.Element) -> str:
    """GoogleTest puts the file and line before it."""
    lines = skip.get("message", "").strip().splitlines()
    return lines[-1] if lines else "no reason was given"


def main() -> int:
    folder = Path(sys.argv[1])
    failures = []
    skips: collections.Counter[str] = collections.Counter()
    passed = 0
    for report in sorted(folder.glob("*.xml")):
        for case in ElementTree.parse(report).iter("testcase"):
            name, skip = case.get("name"), case.find("skipped")
            has_own_report = report.stem == "ctest" and (folder / f"test_{name}.xml").exists()
            if case.find("failure") is not None or case.find("error") is not None:
                failures.append(f"{report.stem}: {case.get('classname')} {name}")
            elif skip is not None and not has_own_report:
                skips[reason_of(skip)] += 1
            elif not has_own_report:
                passed += 1
    failures = failures or [f"{mark.stem} itself" for mark in folder.glob("*.failed")]
    for reason, count in skips.most_common():
        print(f"{count:5} skipped: {reason}")
    for failure in failures:
        print(f"FAILED {failure}")
    print(f"{passed} passed, {len(failures)} failed, {skips.total()} skipped")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
