"""What `cmake --install` gives."""

import shutil
import subprocess

import pytest

from support import outside_project
from support.manual import blocks
from support.outside_project import OF_THE_PROGRAMS, without
from support.programs import BUILD_DIR, REPOSITORY
from support.tools import unavailable

# What the manual's snippets leave out.
GIVEN_VALUES = """
const std::vector<std::byte> values(217 * 64 * 2);
std::vector<std::byte> into(217 * 64, std::byte(1));
"""
GIVEN_OPERANDS = """
const auto& x = tensor;
const mxq::Encoding experts = {.shape = {3, 64}, .group_rows = {1, 1, 1}};
const auto w = (*client)->Quantize({.encoding = experts}, std::span(values).first(3 * 64 * 2));
"""
PRINT_RESULTS = """
std::cout << (*restored == values) << ' ' << int(into.back()) << ' ' << product->size();
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It has been moved, so it can depend on no path."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(["cmake", "--install", BUILD_DIR, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


def test_an_outside_project_quantizes_with_the_client_and_no_cuda(prefix, server, tmp_path):
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", *without("CUDAToolkit"))
    example = outside_project.build("client", tmp_path, *options)
    outside_project.assert_client_quantizes(example, server)


def test_the_manual(prefix, server, tmp_path):
    page = (REPOSITORY / "docs/library.md").read_text().replace("127.0.0.1:50051", server.address)
    program, *snippets = blocks(page, "cpp")
    rest = [GIVEN_VALUES, *snippets[:-1], GIVEN_OPERANDS, snippets[-1], PRINT_RESULTS]
    (tmp_path / "app.cc").write_text(program.removesuffix("}\n") + "{" + "".join(rest) + "}}")
    start = "cmake_minimum_required(VERSION 3.25)\nproject(app CXX)\nadd_executable(app app.cc)\n"
    (tmp_path / "CMakeLists.txt").write_text(start + blocks(page, "cmake")[0])
    for command in (["-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", "."], ["--build", "."]):
        subprocess.run(["cmake", *command], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "app", text=True) == f"119\n1 0 {217 * 4}"


def test_a_missing_dependency_is_named(prefix, tmp_path):
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", *without("gRPC"))
    complaint = outside_project.configure("client", tmp_path, *options).stderr
    assert "The component client needs gRPC, which was not found" in complaint


def test_fetching_needs_none_of_the_programs_packages(tmp_path):
    """slow/test_fetch_content.py goes on to build it."""
    source = "-DMXQ_GIT_URL=unused", f"-DFETCHCONTENT_SOURCE_DIR_MXQ={REPOSITORY}", "-DMXQ_CUDA=OFF"
    result = outside_project.configure("client", tmp_path, *source, *without(*OF_THE_PROGRAMS))
    assert result.returncode == 0, result.stderr


def test_systemd_finds_nothing_wrong_with_the_unit(prefix, tmp_path):
    if not shutil.which("systemd-analyze"):
        unavailable("systemd is not installed")
    # Only a standard prefix is on systemd's path.
    unit = (prefix / "lib/systemd/system/mxq-server.service").read_text()
    copy = tmp_path / "mxq-server.service"
    copy.write_text(unit.replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    result = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "mxq-server" not in result.stderr
