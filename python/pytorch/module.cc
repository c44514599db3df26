// The shim: the extension module that is built for each release of PyTorch.
// python/huddle/_pytorch/shim.py loads it.
#include <c10/util/ScopeExit.h>
#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "python/pytorch/backend.h"
#include "python/pytorch/callback_pool.h"
#include "python/pytorch/culprits.h"
#include "python/pytorch/interpreter.h"
#include "python/pytorch/memory.h"
#include "python/pytorch/operators.h"
#include "python/pytorch/view_kernels.h"

namespace huddle::pytorch {
namespace {

namespace py = pybind11;
using namespace std::chrono_literals;

/// For the default group, `members` and `world_ranks` are empty. See GroupIdentity. If `spans_jobs`
/// is set, the ranks need not have one launcher.
c10::intrusive_ptr<Backend> create(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                                   const c10::intrusive_ptr<BackendOptions>& options,
                                   const std::string& name, const std::string& label,
                                   const std::vector<int>& members,
                                   const std::vector<int>& world_ranks, bool spans_jobs,
                                   bool awaits_reconfigure) {
  GroupIdentity identity = members.empty() ? GroupIdentity::standalone(name, size)
                                           : GroupIdentity{name, members, world_ranks};
  identity.label = label;
  auto backend = c10::make_intrusive<Backend>(store, rank, std::move(identity), options);
  if (!awaits_reconfigure) backend->connect({}, spans_jobs ? agree_on_job(*store) : "");
  return backend;
}

/// Calls one of DDP's communication hooks as a turn. See HookOrder.
py::object run_hook(const py::function& hook, const py::object& state, const py::object& bucket) {
  std::optional<HookTurn::Scope> turn(std::make_shared<HookTurn>());
  const auto end_scope = c10::make_scope_exit([&] {
    const WithoutGil released;
    turn.reset();
  });
  py::object future = hook(state, bucket);
  if (HookTurn::current().use_count() > 1 && py::hasattr(future, "add_done_callback")) {
    const auto end = [weak = std::weak_ptr(HookTurn::current())](const py::object& /*future*/) {
      const WithoutGil released;
      if (const std::shared_ptr<HookTurn> over = weak.lock()) over->end();
    };
    future.attr("add_done_callback")(py::cpp_function(end));
  }
  return future;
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
  register_operators();

  py::class_<NetworkDevice, std::shared_ptr<NetworkDevice>>(module, "Device")
      .def(py::init<std::string>())
      .def_readonly("interface", &NetworkDevice::interface);

  const auto copy = [](const BackendOptions& self, const py::args& /*memo*/) {
    return c10::make_intrusive<BackendOptions>(self);
  };
  py::class_<BackendOptions, c10d::Backend::Options, c10::intrusive_ptr<BackendOptions>>(module,
                                                                                         "Options")
      .def(py::init<std::string>(), py::arg("backend") = "gloo")
      .def("__copy__", copy)
      .def("__deepcopy__", copy)
      .def_readwrite("_devices", &BackendOptions::devices)
      .def_readwrite("_threads", &BackendOptions::threads);

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init(torch::wrap_pybind_function(create)))
      .def_property_readonly("options", &Backend::options)
      .def_property_readonly("members", &Backend::members)
      .def("get_error", &Backend::getError)
      .def("_set_default_timeout", &Backend::setTimeout, py::arg("timeout"))
      // PyTorch calls this on the ranks that a new group leaves out. They have nothing to do.
      .def("perform_nocolor_split", [](Backend& /*self*/, const py::object& /*device*/) {});
  module.def("set_default_group", set_default_group);
  module.def("add_shortcut", add_shortcut);
  module.def("run_hook", run_hook);
  module.def("leave_idle_groups", [] {
    const WithoutGil released;
    WorkTracker::close_idle();
  });
  module.def("find_culprit", find_culprit);
  module.def("empty", torch::wrap_pybind_function(
                          [](const std::vector<std::int64_t>& sizes, at::ScalarType dtype) {
                            return shared_empty(sizes, dtype);
                          }));
}

}  // namespace
}  // namespace huddle::pytorch

PYBIND11_MODULE(_shim, module) { huddle::pytorch::define(module); }
