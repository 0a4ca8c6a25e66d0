"""Runs the formatters and linters on the project's files. Run it with the Python of .deps/lint, as `make lint` does."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(sys.prefix) / "bin"

Command = Sequence[str | Path]


def project_files(*patterns: str) -> list[Path]:
    """The files that git tracks or would track, relative to the root."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *patterns]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if listing.returncode != 0:
        sys.exit("error: git cannot list the project's files; lint a clone, not an unpacked archive")
    return [path for path in map(Path, listing.stdout.split("\0")) if path.is_file()]


def compiled() -> list[Path]:
    """What this machine's build compiles: batches of sources, then single ones, so that no long run starts last."""
    commands = json.loads(Path("build/compile_commands.json").read_text(encoding="utf-8"))
    paths = {Path(command["file"]) for command in commands}
    paths -= {ROOT / "build/src/page_files.cpp"}  # Nothing but the bytes of other files.
    return sorted(paths, key=lambda path: (path.parent.name != "Unity", -path.stat().st_size))


def tidy_command(source: Path) -> Command:
    command: Command = [TOOLS / "clang-tidy", "--quiet", source]
    if source.suffix != ".cu":
        return [*command, "-p", "build"]
    # clang does not know nvcc's flags. It checks kernels' bodies in the host's pass too.
    cache = Path("build/CMakeCache.txt").read_text(encoding="utf-8").splitlines()
    nvcc = next(line.partition("=")[2] for line in cache if line.startswith("CMAKE_CUDA_COMPILER:"))
    cuda = ["-xcuda", "--cuda-host-only", f"--cuda-path={Path(nvcc).resolve().parents[1]}", "-nocudalib"]
    return [*command, "--", *cuda, "-Wno-unknown-cuda-version", "-std=c++20", "-Isrc"]


def passes(command: Command) -> bool:
    """Shows a command's output only if it fails, and in one piece, so that parallel runs do not mix."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if result.returncode != 0:
        print(result.stdout.decode(errors="replace"), end="", flush=True)
    return result.returncode == 0


def run_stage(name: str, *commands: Command) -> bool:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, commands)).count(False)
    print(f"{name}: {'FAILED' if failures else 'ok'}", flush=True)
    return failures == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fix", action="store_true", help="only format the files, in place")
    fix = parser.parse_args().fix

    os.chdir(ROOT)
    cpp, python = project_files("*.cpp", "*.h", "*.cu", "*.cuh"), project_files("*.py")
    ruff = TOOLS / "ruff"
    if fix:
        results = [
            run_stage("clang-format", [TOOLS / "clang-format", "-i", *cpp]),
            run_stage("import order", [ruff, "check", "--select", "I", "--fix", *python]),
            run_stage("ruff format", [ruff, "format", *python]),
        ]
    else:
        typed = [path for path in python if path.parts[0] != "tests"]
        tidy_runs = [tidy_command(path) for path in compiled()]
        results = [
            run_stage("clang-format", [TOOLS / "clang-format", "--dry-run", "--Werror", *cpp]),
            run_stage("type names", [sys.executable, "scripts/unique_types.py", *cpp]),
            run_stage("folder order", [sys.executable, "scripts/folder_order.py", *cpp]),
            run_stage("ruff format", [ruff, "format", "--check", *python]),
            run_stage("ruff check", [ruff, "check", *python]),
            run_stage("mypy", [sys.executable, "-m", "mypy", *typed]),
            run_stage("clang-tidy", *tidy_runs),
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
