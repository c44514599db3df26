#include "python/pytorch/view_kernels.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/SparseTensorUtils.h>
#include <ATen/ops/view_as_real_ops.h>
#include <torch/library.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "python/pytorch/backend.h"
#include "python/pytorch/process.h"

namespace huddle::pytorch {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

/// Passes lazily conjugated or negated views to Huddle as they are, since an Operand can read and
/// write them. The c10d operators do not declare what they write, so PyTorch's own kernel passes a
/// copy of each such view, and never writes it back.
class LazyViewKernel final : public c10::OperatorKernel {
 public:
  /// `group_index` is the position of the process group among the operator's arguments.
  LazyViewKernel(const c10::OperatorHandle& op, DispatchKey key, std::size_t group_index)
      : default_kernel_(op.getComputedKernelForDispatchKey(key)),
        below_(DispatchKeySet::FULL_AFTER, key),
        group_depth_(op.schema().arguments().size() - group_index) {}

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, c10::Stack* stack) const {
    const auto group = (*stack)[stack->size() - group_depth_].toCustomClass<c10d::ProcessGroup>();
    const c10::DeviceType device = c10::dispatchKeyToDeviceType(
        c10::toRuntimePerBackendFunctionalityKey(DispatchKey::Dense, keys.highestBackendKey()));
    if (std::ranges::count(group->getDeviceTypes(), device, &c10::Device::type) != 0 &&
        Backend::is_huddles_name(group->getBackend(device)->getBackendName())) {
      op.redispatchBoxed(keys & below_, stack);
    } else {
      default_kernel_.callBoxed(op, keys, stack);
    }
  }

 private:
  const c10::SafeKernelFunction default_kernel_;
  const DispatchKeySet below_;
  const std::size_t group_depth_;
};

void pass_lazy_views(torch::Library& library) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() != "c10d") continue;
    const auto op = dispatcher.findSchema(name);
    const auto group_index =
        op ? op->schema().argumentIndexWithName("process_group") : std::nullopt;
    if (!op || !group_index) continue;
    for (const DispatchKey key : {DispatchKey::Conjugate, DispatchKey::Negative}) {
      auto kernel =
          std::make_unique<LazyViewKernel>(*op, key, static_cast<std::size_t>(*group_index));
      library.impl(
          c10::toString(name).c_str(),
          torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel))));
    }
  }
}

/// A real view of a sparse tensor, and the complex tensor that it was made from.
struct RealView {
  using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  Weak view;
  Weak original;
  bool had_pending_entries = false;
};

/// The sparse tensors that pending calls will give new entries.
struct Pending {
  /// Also held while a view of a sparse tensor is made, and while a tensor gets its new entries.
  std::mutex mutex;
  std::map<const c10::TensorImpl*, std::set<const PendingEntries*>> by_tensor;

  void erase(const at::Tensor& tensor, const PendingEntries* entries) {
    const auto found = by_tensor.find(tensor.unsafeGetTensorImpl());
    if (found == by_tensor.end()) return;
    found->second.erase(entries);
    if (found->second.empty()) by_tensor.erase(found);
  }
};

thread_local std::optional<RealView> last_sparse_view;

/// The kernel for view_as_real, which remembers the original of a sparse view. Such a view does not
/// follow its original when either gets new entries. The view's `_base` would not do instead: an
/// inference tensor has none, and for a transposed tensor it is a different tensor.
at::Tensor note_real_view(DispatchKeySet keys, const at::Tensor& tensor) {
  const DispatchKeySet below(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
  if (!tensor.is_sparse()) return at::_ops::view_as_real::redispatch(keys & below, tensor);
  auto& pending = per_process<Pending>();
  const std::lock_guard lock(pending.mutex);
  at::Tensor view = at::_ops::view_as_real::redispatch(keys & below, tensor);
  last_sparse_view = {RealView::Weak(view.getIntrusivePtr()),
                      RealView::Weak(tensor.getIntrusivePtr()),
                      pending.by_tensor.contains(tensor.unsafeGetTensorImpl())};
  return view;
}

}  // namespace

void register_view_kernels() {
  // These are never destroyed, because other threads may use the kernels during exit.
  static auto* const c10d_library =
      new torch::Library(torch::Library::IMPL, "c10d", std::nullopt, __FILE__, __LINE__);
  static auto* const aten_library = new torch::Library(
      torch::Library::IMPL, "aten", DispatchKey::BackendSelect, __FILE__, __LINE__);
  pass_lazy_views(*c10d_library);
  aten_library->impl("view_as_real", TORCH_FN(note_real_view));
}

at::Tensor complex_original(const at::Tensor& tensor) {
  if (!last_sparse_view || last_sparse_view->view.lock() != tensor.getIntrusivePtr()) return {};
  at::Tensor original(last_sparse_view->original.lock());
  if (last_sparse_view->had_pending_entries) return original;
  // A program that made the view itself may have given either of them other entries since.
  const bool is_same = original.defined() && original._nnz() == tensor._nnz() &&
                       original._values().is_alias_of(tensor._values());
  return is_same ? original : at::Tensor();
}

PendingEntries::PendingEntries(const at::Tensor& tensor) : tensor_(tensor) {
  auto& pending = per_process<Pending>();
  const std::lock_guard lock(pending.mutex);
  pending.by_tensor[tensor_.unsafeGetTensorImpl()].insert(this);
}

PendingEntries::~PendingEntries() {
  auto& pending = per_process<Pending>();
  const std::lock_guard lock(pending.mutex);
  pending.erase(tensor_, this);
}

void PendingEntries::store(const at::Tensor& indices, const at::Tensor& values) {
  auto& pending = per_process<Pending>();
  const std::lock_guard lock(pending.mutex);
  at::sparse::alias_into_sparse(tensor_, indices, values);
  tensor_._coalesced_(true);
  pending.erase(tensor_, this);
}

}  // namespace huddle::pytorch
