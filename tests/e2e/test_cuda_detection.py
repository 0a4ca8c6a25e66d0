"""A build folder gets the CUDA back end when there is a recent nvcc, whatever it found before."""

import os
import shlex
import shutil

import pytest
from namespaces import checked
from paths import ROOT

TOOLS = ROOT / ".deps/build/bin"
NVCC = shutil.which("nvcc")
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(probe LANGUAGES CXX)
include(CMakeDependentOption)
include("${YOKE}/cmake/cuda.cmake")
get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
file(WRITE "${PROJECT_BINARY_DIR}/languages" "${languages}")
"""

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not NVCC, reason="needs nvcc")]


def has_cuda(folder, nvcc):
    (folder / "CMakeLists.txt").write_text(PROJECT)
    settings = [f"-DYOKE={ROOT}", f"-DCMAKE_MAKE_PROGRAM={TOOLS / 'ninja'}"]
    environment = os.environ | {"CUDACXX": str(nvcc)}
    checked(TOOLS / "cmake", "-GNinja", "-S", folder, "-B", folder / "build", *settings, env=environment)
    return "CUDA" in (folder / "build/languages").read_text().split(";")


def test_an_nvcc_that_came_later_is_found(tmp_path):
    assert not has_cuda(tmp_path, tmp_path / "absent")
    assert has_cuda(tmp_path, NVCC)


def test_an_old_nvcc_is_passed_over_until_it_is_replaced(tmp_path):
    old = tmp_path / "nvcc"
    old.write_text(f"""#!/bin/sh
[ "$1" = --version ] && echo "Cuda compilation tools, release 11.8, V11.8.89" && exit
exec {shlex.quote(NVCC)} "$@"
""")
    old.chmod(0o755)
    assert not has_cuda(tmp_path, old)
    assert has_cuda(tmp_path, NVCC)
