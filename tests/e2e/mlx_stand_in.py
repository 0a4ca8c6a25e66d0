"""Builds mlx_stand_in.cpp, which says what parts it can play."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mlx_device import require_mlx
from paths import BUILD


@functools.cache
def library():
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
    mlx, source = Path(cache["MLX_DIR"]).parents[2], Path(__file__).with_suffix(".cpp")
    built = BUILD / "mlx_stand_in.so"
    if not built.exists() or built.stat().st_mtime < max(source.stat().st_mtime, (BUILD / "yoke").stat().st_mtime):
        flags = ["-std=c++20", "-shared", "-fPIC", "-isystem", mlx / "include"]
        subprocess.run([cache["CMAKE_CXX_COMPILER"], *flags, source, "-o", built], check=True)
    return built


def play(monkeypatch, part, **settings):
    """For the yoke commands that the test runs from here on."""
    require_mlx()
    if sys.platform != "linux":
        pytest.skip("needs LD_PRELOAD")
    monkeypatch.setenv("LD_PRELOAD", str(library()))
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0")
    monkeypatch.setenv("STAND_IN", part)
    for name, value in settings.items():
        monkeypatch.setenv(f"STAND_IN_{name.upper()}", str(value))
