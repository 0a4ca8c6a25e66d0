"""The archive and the installed tree work with the checkout hidden, and the example builds against the library."""

import json
import os
import re
import shutil
import sys

import pytest
from namespaces import checked, why_unavailable
from nodes import SHORT_REPLY
from paths import BUILD, ROOT
from plain_checkpoint import write_chat_checkpoint
from serving import PLAIN, Served

from cli import json_of, output_of

TOOLS = ROOT / ".deps/build/bin"
BARE = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (BUILD / "CPackConfig.cmake").exists(), reason="this build makes no Linux package"
)


def hiding(folder):
    """The start of a command for which `folder` is empty."""
    if reason := why_unavailable():
        pytest.skip(reason)
    return ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && cd / && exec "$@"', folder]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    checked(TOOLS / "cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (archive,) = folder.glob("*.tar.gz")
    (tree := folder / "an élsewhere").mkdir()
    checked("tar", "-xf", archive, "-C", tree, "--strip-components=1")
    yield tree
    shutil.rmtree(folder)


def assert_generates_and_serves(prefix, checkout, model, *variants):
    yoke, environment = [*hiding(checkout), prefix / "bin/yoke"], BARE | {"HOME": str(model.parent)}
    expected = json_of(*SHORT_REPLY, "--model", model)
    for flags in variants:
        reply = checked(*yoke, *SHORT_REPLY, "--model", model, "--nodes", 2, *flags.split(), "--json", env=environment)
        assert json.loads(reply)["tokens"] == expected["tokens"], flags
    with Served(*yoke, "serve", "--model", model, "--nodes", 2, "--port", 0, "--precise", env=environment) as server:
        reply = server.json(PLAIN, {"prompt": "Hello, nodes", "max_tokens": 12, "temperature": 0})
        assert reply["choices"][0]["text"] == expected["text"]
        assert b"<title>yoke</title>" in server.fetch("/").body


def assert_example_answers(folder, model, *settings):
    ninja = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={TOOLS / 'ninja'}"]
    checked(TOOLS / "cmake", "-S", ROOT / "examples/library", "-B", folder, *ninja, *settings)
    checked(TOOLS / "cmake", "--build", folder, "--parallel", os.cpu_count())
    for nodes in (1, 2):
        expected = output_of("generate", "--model", model, "-p", "Why?", "-m", 5, "--nodes", nodes).rstrip("\n")
        assert checked(*hiding(ROOT), folder / "ask", model, "Why?", nodes, env=BARE).startswith(expected[:-1])


def test_no_library_is_taken_from_the_current_folder(unpacked, tmp_path):
    (tmp_path / "libm.so.6").write_text("This is no library.")
    for program in (BUILD / "yoke", unpacked / "bin/yoke"):
        assert checked(program, "--version", cwd=tmp_path).startswith("yoke ")


def test_the_archive_runs_anywhere(unpacked, model):
    has_mlx = any(unpacked.glob("lib/yoke/libmlx*"))
    assert_generates_and_serves(unpacked, ROOT, model, "--tensor", "--transport tcp", *["--device mlx"] * has_mlx)


def test_each_bundled_library_comes_with_its_licence(unpacked):
    packages = {"crypto": "openssl", "ssl": "openssl", "tinfo": "ncurses", "z": "libzlib", "pcre2": "pcre2"}
    packages |= dict.fromkeys(["ucm", "ucp", "ucs", "uct"], "ucx")
    packages |= dict.fromkeys(["blas", "lapack", "gfortran", "quadmath"], "mlx")
    licensed = {text.parent.name for text in unpacked.glob("share/yoke/licences/*/*")}
    bundled = {re.split("[.-]", library.name)[0][3:] for library in unpacked.glob("lib/yoke/lib*")} - {"yoke"}
    assert bundled and {"xgrammar", "nlohmann_json"} <= licensed
    assert [name for name in bundled if not {packages.get(name, name), f"lib{name}"} & licensed] == []


def test_the_example_builds_against_the_package(unpacked, model, tmp_path):
    assert_example_answers(tmp_path, model, f"-DCMAKE_PREFIX_PATH={unpacked}")


@pytest.mark.slow
def test_a_fresh_clone_installs(tmp_path, model):
    checked("git", "clone", ROOT.as_uri(), tmp_path / "clone")
    checked("make", "-C", tmp_path / "clone", "install", f"PREFIX={tmp_path / 'prefix'}")
    assert_generates_and_serves(tmp_path / "prefix", tmp_path / "clone", model, "--tensor")
    shutil.rmtree(tmp_path / "clone")
    assert_example_answers(tmp_path / "example", model, f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")


@pytest.mark.slow
def test_the_example_builds_through_fetch_content(tmp_path, model):
    assert_example_answers(tmp_path / "example", model, f"-DYOKE_REPOSITORY={ROOT.as_uri()}")
    shutil.rmtree(tmp_path / "example")
