#include "python/pytorch/operators.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/library.h>

#include <mutex>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "python/pytorch/backend.h"

namespace huddle::pytorch {
namespace {

using GroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;
using GroupName = std::optional<std::string_view>;

struct DefaultGroup {
  /// It is never destroyed, because other threads may use the operators during exit.
  static DefaultGroup& instance() {
    static auto* const instance = new DefaultGroup;
    return *instance;
  }

  std::mutex mutex;
  /// Weak, so that the operators never keep a rank from leaving.
  c10::weak_intrusive_ptr<c10d::ProcessGroup> group{GroupPtr()};
};

GroupPtr find_group(GroupName name) {
  if (name) return c10d::resolve_process_group(std::string(*name));
  DefaultGroup& known = DefaultGroup::instance();
  const std::lock_guard lock(known.mutex);
  GroupPtr group = known.group.lock();
  TORCH_CHECK_VALUE(group,
                    "there is no default process group: call init_process_group(\"huddle\") first");
  return group;
}

void all_reduce_in_place(const at::Tensor& tensor, GroupName group_name) {
  const GroupPtr group = find_group(group_name);
  const c10::intrusive_ptr<c10d::Backend> backend = group->getBackend(tensor.device().type());
  if (typeid(*backend.get()) == typeid(Backend)) {
    return static_cast<Backend&>(*backend).sum_in_place(tensor);
  }
  TORCH_CHECK_VALUE(Backend::is_huddles_name(backend->getBackendName()),
                    "torch.ops.huddle.all_reduce_ needs a group of Huddle's, but group \"",
                    group->getGroupName(), "\" uses ", backend->getBackendName(), " for ",
                    tensor.device().type(), " tensors");
  // This is the wrapper of TORCH_DISTRIBUTED_DEBUG=DETAIL, whose own checks need every call.
  Versions versions;
  versions.add(tensor);
  versions.bump();
  std::vector<at::Tensor> tensors{tensor};
  backend->allreduce(tensors)->wait();
}

at::Tensor all_reduce_copy(const at::Tensor& tensor, GroupName group_name) {
  at::Tensor sum = tensor.clone();
  all_reduce_in_place(sum, group_name);
  return sum;
}

PyObject* call_from_python(PyObject* general, PyObject* const* arguments, Py_ssize_t count,
                           PyObject* keywords) {
  const bool has_name = count == 2 && PyUnicode_Check(arguments[1]);
  if ((count != 1 && !has_name) || keywords != nullptr || !THPVariable_CheckExact(arguments[0]) ||
      at::impl::torch_function_mode_enabled()) {
    return PyObject_Vectorcall(general, arguments, static_cast<std::size_t>(count), keywords);
  }
  HANDLE_TH_ERRORS
  static const auto all_reduce = c10::Dispatcher::singleton()
                                     .findSchemaOrThrow("huddle::all_reduce_", "")
                                     .typed<decltype(all_reduce_in_place)>();
  GroupName group_name;
  if (has_name) group_name = pybind11::handle(arguments[1]).cast<std::string_view>();
  // Another thread may swap the tensor inside the Python object once the GIL is released.
  const at::Tensor tensor = THPVariable_Unpack(arguments[0]);
  {
    const WithoutGil released;
    all_reduce.call(tensor, group_name);
  }
  Py_RETURN_NONE;
  END_HANDLE_TH_ERRORS
}

}  // namespace

pybind11::object add_shortcut(const pybind11::object& general) {
  // The cast goes through this type because the compiler accepts it for any function.
  const auto function = reinterpret_cast<void (*)()>(call_from_python);
  static PyMethodDef method{"all_reduce_", reinterpret_cast<PyCFunction>(function),
                            METH_FASTCALL | METH_KEYWORDS, nullptr};
  PyObject* const made = PyCFunction_New(&method, general.ptr());
  if (made == nullptr) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(made);
}

void register_operators() {
  using c10::DispatchKey;
  // This is never destroyed either.
  static auto* const library =
      new torch::Library(torch::Library::FRAGMENT, "huddle", std::nullopt, __FILE__, __LINE__);
  const std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag};
  library->def("all_reduce_(Tensor(a!) tensor, str? group_name=None) -> ()", tags);
  library->def("_all_reduce(Tensor tensor, str? group_name=None) -> Tensor", tags);
  const DispatchKey every_device = DispatchKey::CompositeExplicitAutograd;
  // A nested tensor must reach the backend too, so that the call fails on every rank.
  for (const DispatchKey key :
       {every_device, DispatchKey::NestedTensorCPU, DispatchKey::NestedTensorCUDA}) {
    library->impl("all_reduce_", torch::dispatch(key, TORCH_FN(all_reduce_in_place)));
  }
  library->impl("_all_reduce", torch::dispatch(every_device, TORCH_FN(all_reduce_copy)));
  // The backend tells autograd of the write, and reads and writes lazy views as they are.
  for (const DispatchKey key : {DispatchKey::Autograd, DispatchKey::ADInplaceOrView,
                                DispatchKey::Conjugate, DispatchKey::Negative}) {
    library->impl("all_reduce_", torch::dispatch(key, torch::CppFunction::makeFallthrough()));
  }
}

void set_default_group(c10d::ProcessGroup* group) {
  const GroupPtr owned = GroupPtr::reclaim_copy(group);
  c10::weak_intrusive_ptr<c10d::ProcessGroup> other(owned);
  DefaultGroup& known = DefaultGroup::instance();
  const std::lock_guard lock(known.mutex);
  known.group.swap(other);
}

}  // namespace huddle::pytorch
