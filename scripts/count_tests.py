"""Counts the tests in a folder of JUnit reports, from CTest, its GoogleTest programs and pytest.

It fails if any test did, or if a file NAME.failed says that its runner did.
"""

import collections
import re
import sys
from pathlib import Path
from xml.etree import ElementTree


def cases_in(report: Path) -> list[ElementTree.Element]:
    return list(ElementTree.parse(report).iter("testcase"))


def has_failed(case: ElementTree.Element) -> bool:
    return case.find("failure") is not None or case.find("error") is not None


def reason_to_skip(case: ElementTree.Element) -> str | None:
    skip = case.find("skipped")
    if skip is None:
        return None
    # CTest has it only in the program's output, and GoogleTest puts the file and line before it.
    said = re.search(r": Skipped\n(.+)", case.findtext("system-out", ""))
    return said[1] if said else skip.get("message", "").strip().rpartition("\n")[2] or "no reason was given"


def main() -> int:
    folder = Path(sys.argv[1])
    failures, passed = [], 0
    skips: collections.Counter[str] = collections.Counter()
    # GoogleTest reports the tests of a program that skipped itself as passed.
    skipped_programs: dict[str, str] = {}
    for report in sorted(folder.glob("*.xml")):  # CTest's comes first.
        for case in cases_in(report):
            name, reason = case.get("name", ""), reason_to_skip(case)
            program = "test_" + name.split("_")[0]
            if has_failed(case):
                own_report = folder / f"{program}.xml"
                if report.stem == "ctest" and own_report.exists() and any(map(has_failed, cases_in(own_report))):
                    continue  # Its failed tests are counted, and not the program too.
                failures.append(f"{report.stem}: {case.get('classname')} {name}")
            elif report.stem == "ctest" and (folder / f"{program}.xml").exists():
                skipped_programs |= {program: reason} if reason else {}
            elif reason := reason or skipped_programs.get(re.sub(r"_\d+$", "", report.stem)):
                skips[reason] += 1
            else:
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
