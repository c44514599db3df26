"""What every target shares. It is here and not in .bazelrc, which other workspaces do not read."""

RELEASE = "0.1.0"

COPTS = [
    "-std=c++20",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-DHUDDLE_RELEASE='\"%s\"'" % RELEASE,
]

def huddle_library(name, files = ["*"], exclude = [], copts = [], srcs = [], **arguments):
    """A library of the sources and headers whose names, without endings, match `files`."""
    native.cc_library(
        name = name,
        srcs = native.glob([it + ".cc" for it in files], exclude, allow_empty = True) + srcs,
        hdrs = native.glob([it + ".h" for it in files], exclude, allow_empty = True),
        copts = COPTS + copts,
        linkstatic = True,
        visibility = ["//:__subpackages__"],
        **arguments
    )

def huddle_folder(name, deps = [], **arguments):
    """A library of the files that lie directly in the subfolder `name`."""
    huddle_library(name = name, files = [name + "/*"], deps = deps, **arguments)

def huddle_test(name, deps, folders = [], exclude = [], copts = [], **arguments):
    """One googletest program, of the files in `folders`, or else of those in the package."""
    patterns = [it + "/*" for it in folders] or ["*"]
    native.cc_test(
        name = name,
        srcs = native.glob([it + end for it in patterns for end in [".cc", ".h"]], exclude, allow_empty = True),
        copts = COPTS + copts,
        deps = deps + ["//bazel:googletest"],
        **arguments
    )
