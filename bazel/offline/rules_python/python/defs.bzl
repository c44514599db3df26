"""The rules that are built into Bazel, under the names that its own files load."""

def py_binary(**arguments):
    native.py_binary(**arguments)

def py_library(**arguments):
    native.py_library(**arguments)

def py_test(**arguments):
    native.py_test(**arguments)
