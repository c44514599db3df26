// The extension module huddle._arrays: groups and their calls on NumPy arrays.
// python/huddle/_arrays.pyi has its types and its documentation.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "python/arrays/call.h"
#include "python/arrays/calls.h"

namespace huddle::arrays {
namespace {

using namespace nb::literals;

void translate(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Failure& failure) {
    // Names and paths in a message need not be UTF-8.
    const auto length = static_cast<Py_ssize_t>(std::strlen(failure.what()));
    const nb::object error = nb::handle(static_cast<PyObject*>(type))(
        checked(PyUnicode_DecodeUTF8(failure.what(), length, "backslashreplace")));
    error.attr("status") = huddle_status_name(failure.status);
    if (failure.culprit >= 0) error.attr("culprit") = failure.culprit;
    PyErr_SetObject(static_cast<PyObject*>(type), error.ptr());
  } catch (const Mistake& mistake) {
    PyErr_Format(PyExc_ValueError, "cannot use %s", mistake.what());
  }
}

void define_error(nb::module_& module) {
  const nb::object type = checked(PyErr_NewExceptionWithDoc(
      "huddle.Error", "A call or a join has failed. `culprit` is the rank at fault, or None.",
      PyExc_RuntimeError, nullptr));
  type.attr("culprit") = nb::none();
  module.attr("Error") = type;
  nb::register_exception_translator(translate, type.inc_ref().ptr());
}

void define_calls(nb::class_<Group>& group) {
  const auto x = "x"_a.none();
  const auto op = "op"_a.none() = "sum";
  const auto root = "root"_a.none() = 0;
  const auto out = "out"_a = nb::none();
  const auto counts = "counts"_a = nb::none();
  const auto tag = "tag"_a = 0;
  const auto wait = "wait"_a = true;
  const auto timeout = "timeout"_a = nb::none();
  const nb::kw_only keywords;
  group.def("allreduce", allreduce, x, op, out, keywords, wait, timeout)
      .def("reduce", reduce, x, root, op, out, keywords, wait, timeout)
      .def("broadcast", broadcast, x, root, out, keywords, wait, timeout)
      .def("allgather", allgather, x, out, keywords, counts, wait, timeout)
      .def("gather", gather, x, root, out, keywords, counts, wait, timeout)
      .def("scatter", scatter, x, root, out, keywords, counts, wait, timeout)
      .def("reduce_scatter", reduce_scatter, x, op, out, keywords, counts, wait, timeout)
      .def("alltoall", alltoall, x, out, keywords, counts, "out_counts"_a = nb::none(), wait,
           timeout)
      .def("sparse_allreduce", sparse_allreduce, "indices"_a.none(), "values"_a.none(),
           "shape"_a.none(), op, keywords, wait, timeout)
      .def("barrier", barrier, keywords, wait, timeout)
      .def("send", send, x, "destination"_a, tag, keywords, wait, timeout)
      .def("recv", recv, "out"_a.none(), "source"_a = nb::none(), tag, keywords, wait, timeout);
}

void define(nb::module_& module) {
  if (_import_array() != 0) throw nb::python_error();
  // Calls that are pending at exit keep their groups, on purpose.
  nb::set_leak_warnings(false);
  define_error(module);
  const auto optional = [](const char* name) { return nb::arg(name) = nb::none(); };

  nb::class_<Waker>(module, "Waker")
      .def(nb::init<>())
      .def("fileno", &Waker::fileno)
      .def("take", &Waker::take);

  nb::class_<Pending>(module, "Pending", nb::is_generic())
      .def("done", &Pending::done)
      .def("wait", &Pending::wait, optional("timeout"))
      .def("_then_post", &Pending::then_post)
      .def("__await__", [](nb::handle self) {
        return nb::module_::import_("huddle._awaiting").attr("result_of")(self).attr("__await__")();
      });

  nb::class_<Group> group(module, "Group");
  group.def_prop_ro("rank", &Group::rank)
      .def_prop_ro("size", &Group::size)
      .def("split", &Group::split, "color"_a.none(), "key"_a = 0, optional("name"))
      .def("shrink", &Group::shrink)
      .def("grow", &Group::grow, optional("size"), nb::kw_only(), optional("store"),
           optional("timeout"))
      .def("check", &Group::check_health)
      .def("abort", &Group::abort)
      .def("leave", &Group::leave)
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](Group& self, const nb::args& raised) { self.exit(!raised[0].is_none()); })
      .def("__repr__", [](const Group& self) {
        return concat("<huddle.Group: rank ", self.rank(), " of ", self.size(), ">");
      });
  define_calls(group);

  module.def("join", &Group::join, optional("rank"), optional("size"), nb::kw_only(),
             optional("name"), optional("store"), optional("timeout"), optional("job"),
             "allow_minority"_a = false);
  module.def("array", shared_array, "shape"_a, "dtype"_a = "float64");
}

}  // namespace
}  // namespace huddle::arrays

NB_MODULE(_arrays, module) { huddle::arrays::define(module); }
