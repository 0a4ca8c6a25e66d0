"""Checks on Linux that the sources should also compile on a Mac. It needs `scripts/setup.sh portable`.

Only files named *_linux.cpp, and the UCX and CUDA code, may name what only Linux has. The files that include the
system's headers, and the MLX back end, are then compiled for macOS on arm64, with warnings as errors, but not linked.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(".deps/portable")
MACOS_HEADERS = TOOLS / "lib/zig/libc/include/any-macos-any"

NOT_FOR_MACS = re.compile(r"_linux\.cpp$|^src/comm/ucx/|^src/backends/cuda/")
# It looks for sensors there, and goes on to a Mac's when it finds none.
MAY_NAME_SYSFS = Path("src/cluster/energy/sensor.cpp")
LINUX_ONLY = re.compile(
    r"""<(linux/|ucp/|ucs/|endian\.h|malloc\.h|sys/(auxv|epoll|eventfd|inotify|prctl|sendfile|signalfd|sysinfo)\.h)
    | "/(proc|sys)["/]
    | \b(accept4|dup3|pipe2|ppoll|prctl|getrandom|memfd_create|posix_fadvise|posix_fallocate|fdatasync|sigtimedwait
        |sched_[gs]etaffinity|sched_getcpu|pthread_[gs]etaffinity_np|malloc_trim|execvpe)\(
    | \b(SOCK_CLOEXEC|SOCK_NONBLOCK|MSG_MORE|POLLRDHUP|O_TMPFILE|O_DIRECT|O_PATH|MADV_HUGEPAGE|MAP_POPULATE|SCHED_IDLE
        |TCP_CONGESTION|TCP_CORK|TCP_KEEPIDLE|TCP_QUICKACK|TCP_USER_TIMEOUT|SO_BINDTODEVICE|HOST_NAME_MAX|RUSAGE_THREAD)\b
    | \bstd::(jthread|stop_token|atomic_ref)\b""",
    re.VERBOSE,
)
SYSTEM_HEADER = re.compile(r"#include <(csignal|(?!fmt/|mlx/|openssl/|xgrammar/|pcre2|utf8proc)[\w/-]+\.h)>")


def find_linux_names(path: Path) -> list[str]:
    lines = enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
    matches = ((number, LINUX_ONLY.search(line.partition("// ")[0])) for number, line in lines)
    return [
        f"{path}:{number}: a Mac has no {match[0]}; see base/platform.h"
        for number, match in matches
        if match and (path, match[0]) != (MAY_NAME_SYSFS, '"/sys"')
    ]


def needs_compiling(path: Path) -> bool:
    if path.name.endswith("_posix.cpp") and path.with_name(path.name.replace("_posix", "_macos")).exists():
        return False
    is_mlx = path.is_relative_to("src/backends/mlx")  # The build with libc++ cannot link MLX, so leaves it out.
    return path.suffix == ".cpp" and (is_mlx or SYSTEM_HEADER.search(path.read_text(encoding="utf-8")) is not None)


def compile_for_macos(path: Path) -> list[str]:
    command = [str(TOOLS / "bin/clang++"), "--target=arm64-apple-macos14", "-std=c++20", "-fsyntax-only", str(path)]
    command += ["-Wall", "-Wextra", "-Wshadow", "-Wno-missing-field-initializers", "-Werror", "-Isrc", "-Iinclude"]
    command += ["-DCPPHTTPLIB_OPENSSL_SUPPORT", "-DCPPHTTPLIB_DISABLE_MACOSX_AUTOMATIC_ROOT_CERTIFICATES"]
    command += ["-DYOKE_HAS_CUDA=0", "-DYOKE_HAS_MLX=1"]
    command += ["-nostdlibinc", f"-isystem{TOOLS}/include/c++/v1", f"-idirafter{MACOS_HEADERS}"]
    command += [f"-isystem.deps/{name}/include" for name in ("build", "mlx/mlx", "xgrammar")]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return [result.stderr] if result.returncode != 0 else []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="relative to the project's root (default: all of src/)")
    chosen = parser.parse_args().files
    os.chdir(ROOT)
    everything = sorted(path for pattern in ("*.cpp", "*.h") for path in Path("src").rglob(pattern))
    sources = [path for path in chosen or everything if not NOT_FOR_MACS.search(path.as_posix())]
    compiled = list(filter(needs_compiling, sources))

    faults = [fault for path in sources for fault in find_linux_names(path)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults += [fault for found in pool.map(compile_for_macos, compiled) for fault in found]
    print(*faults, f"{len(sources)} files read, {len(compiled)} compiled for macOS, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
