"""What the installed package holds, what it costs, and how it comes by a shim."""

import contextlib
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch

import huddle
from harness import EXAMPLE, SCRIPTS, needs_a_compiler, output_of, python, run_program, running

PACKAGE = Path(huddle.__file__).parent
JOB = [SCRIPTS / "huddle", "run", "-n", "3", "--nodes", "2", "--"]
USE_THE_BACKEND = """
import torch, torch.distributed as dist
print("imported")
try:
    dist.init_process_group("{}", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.ones(1))
    print("reduced")
except Exception as error:
    print(error.__cause__ or error)
"""


def test_importing_loads_no_pytorch_and_registering_starts_no_thread(outside):
    script = """
        import os, sys
        import huddle
        assert "torch" not in sys.modules and len(os.listdir("/proc/self/task")) == 1
        import torch.distributed as dist
        before = os.listdir("/proc/self/task")
        assert dist.is_backend_available("huddle")
        huddle.empty(3)
        assert os.listdir("/proc/self/task") == before
        print(huddle.__version__)
        """
    assert python(script, outside).split()[-1] in run_program(SCRIPTS / "huddle", "--version")


def test_without_the_variable_importing_pytorch_loads_nothing_of_huddle(outside):
    # A program may well have a module of this name.
    Path(outside["cwd"], "huddle.py").write_text("raise ImportError")
    script = """
        import sys, torch.distributed as dist
        dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
        assert "huddle" not in sys.modules and "libhuddle" not in open("/proc/self/maps").read()
        print(dist.ProcessGroupGloo.__name__)
        """
    assert python(script, outside).split()[-1] == "ProcessGroupGloo"


def test_the_numpy_example_runs_without_pytorch(outside):
    Path(outside["cwd"], "torch.py").write_text("raise ImportError")
    outside["env"]["PYTHONPATH"] = outside["cwd"]
    output = run_program(*JOB, sys.executable, EXAMPLE.with_name("kmeans.py"), **outside)
    assert output == "90000 points gather around [[-5.0, 0.0], [0.0, 5.0], [5.0, 0.0]]\n"


@needs_a_compiler
def test_a_c_program_builds_against_the_packages_headers_and_library(outside):
    flags = [f"-I{huddle.get_include()}", f"-L{PACKAGE}/lib", f"-Wl,-rpath,{PACKAGE}/lib"]
    run_program("cc", EXAMPLE.with_name("sum.c"), *flags, "-lhuddle", "-o", "sum", **outside)
    assert run_program(*JOB, "./sum", **outside).count("rank ") == 3


def test_the_notices_have_a_licence_for_every_bundled_library():
    notices = (PACKAGE / "THIRD-PARTY-NOTICES").read_text(errors="replace")
    titles = " ".join(re.findall(r"^=+\n(.+)\n=+$", notices, re.MULTILINE)).lower()
    for name in ["zmq|zeromq", "ssl", "prometheus", "systemd", "toml", "cli11", "nanobind"]:
        assert re.search(name, titles), titles
    assert "no text of its licence" not in notices


@pytest.fixture
def without_shims(outside):
    """Runs programs on a copy of the package that has never seen this PyTorch."""
    copy = Path(outside["cwd"], "huddle")
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__", "shims"))
    (copy / "shims").mkdir()
    (copy / "shims" / "2.3-0123abcd.so").touch()
    outside["env"]["XDG_CACHE_HOME"] = outside["cwd"] + "/cache"
    return outside


def start_together(backend, options):
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-c", USE_THE_BACKEND.format(backend)]
        ranks = [stack.enter_context(running(command, **options)) for _ in range(3)]
        return [output_of(rank, timeout=900) for rank in ranks]


@pytest.mark.parametrize("backend", ["huddle", "gloo"])
def test_with_no_shim_and_no_compiler_the_first_group_says_what_to_do(without_shims, backend):
    without_shims["env"] |= {"PATH": os.devnull, "HUDDLE_REPLACE_GLOO": str(int(backend == "gloo"))}
    assert python(USE_THE_BACKEND.format(backend), without_shims).splitlines() == [
        "imported",
        f"huddle-ccl has no backend for this PyTorch {torch.__version__}, and there is no c++ to "
        "build one. Install g++, or name one in CXX. Or upgrade huddle-ccl, or use a PyTorch that "
        "it has one for: 2.3",
    ]


@pytest.mark.parametrize("cache", ["/proc/version", "relative"])
def test_with_nowhere_to_keep_a_shim_the_first_group_says_what_to_do(without_shims, cache):
    without_shims["env"] |= {"XDG_CACHE_HOME": cache, "CXX": "true", "HUDDLE_REPLACE_GLOO": "1"}
    imported, error = python(USE_THE_BACKEND.format("gloo"), without_shims).splitlines()
    assert imported == "imported"
    assert "Set XDG_CACHE_HOME" in error


def test_a_build_that_fails_runs_once_for_the_ranks_that_wait_and_leaves_its_log(without_shims):
    # This fails once the other two ranks are waiting for the lock.
    compiler = Path(without_shims["cwd"], "compiler")
    compiler.write_text(
        """#!/bin/sh
        inode=$(stat -c %i "$XDG_CACHE_HOME"/huddle/shims/*.lock)
        for _ in $(seq 600); do
          [ $(grep -c -- "->.*:$inode " /proc/locks) = 2 ] && break
          sleep 0.1
        done
        echo out of memory && exit 1"""
    )
    compiler.chmod(0o755)
    without_shims["env"] |= {"CXX": str(compiler), "PATH": os.defpath}
    outputs = start_together("huddle", without_shims)
    assert sum("building its backend" in output for output in outputs) == 1
    for output in outputs:
        assert Path(re.search(r"see (\S+\.log)", output)[1]).read_text() == "out of memory\n"


@needs_a_compiler
def test_ranks_that_start_together_build_one_shim_and_later_runs_need_no_compiler(without_shims):
    # Optimising would make this take three times as long.
    without_shims["env"]["CXX"] = """sh -c 'c++ "$@" -O0' c++"""
    outputs = start_together("huddle", without_shims)
    assert sum("building its backend" in output for output in outputs) == 1
    assert all(output.endswith("reduced\n") for output in outputs), outputs
    without_shims["env"]["PATH"] = os.devnull
    assert python(USE_THE_BACKEND.format("huddle"), without_shims) == "imported\nreduced\n"


def test_a_patch_release_that_has_the_same_headers_needs_no_compiler(outside):
    outside["env"]["PATH"] = os.devnull
    patch = f"{'.'.join(torch.__version__.split('.')[:2])}.9+cpu"
    disguise = f"import torch; torch.__version__ = type(torch.__version__)('{patch}')"
    assert python(disguise + USE_THE_BACKEND.format("huddle"), outside) == "imported\nreduced\n"


def test_the_programs_need_only_the_c_and_cpp_runtimes_of_the_system():
    runtimes = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+)\.so")
    for program in ["huddled", "huddle"]:
        found = re.findall(r"(\S+) => (\S+)", run_program("ldd", PACKAGE / "bin" / program))
        others = [Path(path).resolve() for name, path in found if not runtimes.match(name)]
        assert others
        assert all(path.is_relative_to(PACKAGE.resolve()) for path in others), found


def test_the_command_comes_with_the_package(outside):
    bench = ["bench", "allreduce", "-n", "2", "--nodes", "2", "-b", "1K", "-e", "1K"]
    assert "busbw" in run_program(SCRIPTS / "huddle", *bench, **outside)
