// NumPy's C API. Its table of functions is static, so the module is compiled as one file.
#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

namespace huddle::arrays {

namespace nb = nanobind;

/// Takes a new reference from a function of the C APIs, or throws the exception that it has set.
inline nb::object checked(void* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(made));
}

}  // namespace huddle::arrays
