// The extension module huddle._native. python/huddle/_loader.py repeats its signatures for type
// checkers.
#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "python/native/backend.h"
#include "python/native/callback_pool.h"
#include "python/native/culprits.h"
#include "python/native/interpreter.h"
#include "python/native/memory.h"
#include "python/native/view_kernels.h"

namespace huddle::pytorch {
namespace {

namespace py = pybind11;
using namespace std::chrono_literals;

/// For the default group, `members` and `world_ranks` are empty. See GroupIdentity.
c10::intrusive_ptr<Backend> create(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                                   std::chrono::milliseconds timeout, std::string name,
                                   std::vector<int> members, std::vector<int> world_ranks,
                                   bool awaits_reconfigure) {
  Backend::Options options("huddle", timeout);
  options.group_name = name;
  options.global_ranks_in_group.assign(members.begin(), members.end());
  GroupIdentity group =
      members.empty() ? GroupIdentity::standalone("world", size)
                      : GroupIdentity{std::move(name), std::move(members), std::move(world_ranks)};
  auto backend = c10::make_intrusive<Backend>(std::move(store), rank, std::move(group), options);
  if (!awaits_reconfigure) backend->connect();
  return backend;
}

/// Python kills a thread that asks for the GIL during shutdown, which aborts the process. So this
/// waits for running callbacks, as Python does for threads. It aborts the calls that they are
/// blocked on, since those might never end.
void stop_threads() {
  ctrl_c::stop_watching();
  const WithoutGil released;
  try {
    while (!CallbackPool::instance().close_when_idle(500ms)) {
      WorkTracker::abort_busy();
      check_ctrl_c();
    }
  } catch (const py::error_already_set&) {
    // The user has pressed Ctrl-C rather than wait for a callback that is stuck.
  }
  exit_lock::take();
}

/// Exit handlers may still use futures, and those that were registered before this module's run
/// after it. So the threads are stopped by the destructor of a handler's argument, which Python
/// releases after the last handler has run and before it shuts down.
void stop_threads_after_exit_handlers() {
  // multiprocessing drops a forked child's handlers without running them.
  static bool is_exiting = false;
  const py::capsule argument(+[] {
    if (is_exiting) stop_threads();
  });
  const py::cpp_function handler([](const py::object& /*argument*/) { is_exiting = true; });
  py::module_::import("atexit").attr("register")(handler, argument);
}

/// If Ctrl-C made a future fail, this raises KeyboardInterrupt instead of the future's error.
void translate(std::exception_ptr error) {
  if (ctrl_c::is_unhandled() && PyErr_CheckSignals() != 0) return;
  std::rethrow_exception(std::move(error));
}

void define(py::module_& module) {
  ctrl_c::configure(WorkTracker::abort_awaited);
  py::register_exception_translator(translate);
  stop_threads_after_exit_handlers();
  register_view_kernels();

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def_property_readonly("members", &Backend::members)
      // PyTorch calls this on the ranks that a new group leaves out. They have nothing to do.
      .def("perform_nocolor_split", [](Backend& /*self*/, const py::object& /*device*/) {});
  module.def("create", torch::wrap_pybind_function(create));
  module.def("find_culprit", find_culprit);
  module.def("empty", torch::wrap_pybind_function(
                          [](const std::vector<std::int64_t>& sizes, at::ScalarType dtype) {
                            return shared_empty(sizes, dtype);
                          }));
}

}  // namespace
}  // namespace huddle::pytorch

PYBIND11_MODULE(_native, module) { huddle::pytorch::define(module); }
