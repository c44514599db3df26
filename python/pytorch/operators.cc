#include "python/pytorch/operators.h"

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

}  // namespace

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
