# The libraries are the system's, as for CMake, so nothing is fetched. bazel/BUILD.bazel lists them.
workspace(name = "huddle")
