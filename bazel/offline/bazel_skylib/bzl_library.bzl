"""Bazel 7 lists its own Starlark files with this, for tools that document them."""

def bzl_library(name, **_arguments):
    native.filegroup(name = name)
