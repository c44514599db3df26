#include <ATen/native/SparseTensorUtils.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_as_real.h>
#include <c10/core/CPUAllocator.h>

#include "python/pytorch/descriptions.h"
#include "python/pytorch/element_type.h"
#include "python/pytorch/view_kernels.h"

namespace huddle::pytorch {
namespace {

/// Sums a COO tensor in place, which gives it new indices and values.
class SparseSum {
 public:
  SparseSum(at::Tensor tensor, const c10d::ReduceOp& op)
      : tensor_(std::move(tensor)), element_(tensor_.scalar_type()), op_(element_.op(op)) {}
  SparseSum(const SparseSum&) = delete;
  ~SparseSum() { huddle_sparse_free(result_); }

  huddle_status issue(CommonArgs args) {
    indices_ = tensor_._indices().contiguous();
    values_ = tensor_._values().resolve_conj().resolve_neg().contiguous();
    sizes_ = tensor_.sizes().vec();
    if (tensor_.is_complex()) sizes_.push_back(2);
    const auto sparse_dims = static_cast<std::size_t>(tensor_.sparse_dim());
    const huddle_sparse_tensor in{.struct_size = sizeof(huddle_sparse_tensor),
                                  .sparse_dims = sparse_dims,
                                  .dense_dims = sizes_.size() - sparse_dims,
                                  .sizes = sizes_.data(),
                                  .entries = static_cast<std::size_t>(tensor_._nnz()),
                                  .indices = indices_.const_data_ptr<std::int64_t>(),
                                  .values = values_.const_data_ptr()};
    return huddle_sparse_allreduce(args.group, &in, &result_, element_.dtype(), op_, args.options,
                                   args.request);
  }

  void store() {
    const auto entries = static_cast<std::int64_t>(result_->entries);
    std::vector<std::int64_t> shape = values_.sizes().vec();
    shape.front() = entries;
    const std::shared_ptr<huddle_sparse_tensor> result(std::exchange(result_, nullptr),
                                                       huddle_sparse_free);
    // On the CPU, the result is adopted rather than copied, because faulting in fresh pages costs
    // more than the sum does.
    const auto adopt = [&](const void* data, at::IntArrayRef sizes, const at::Tensor& like) {
      return at::for_blob(const_cast<void*>(data), sizes)
          .deleter([result](void* /*data*/) {})
          .options(like.scalar_type())
          .allocator(c10::GetCPUAllocator())
          .resizeable_storage()
          .make_tensor()
          .to(like.options());
    };
    pending_.store(adopt(result->indices, {tensor_.sparse_dim(), entries}, indices_),
                   adopt(result->values, shape, values_));
  }

 private:
  at::Tensor tensor_;
  PendingEntries pending_{tensor_};
  const ElementType element_;
  const huddle_op op_;
  at::Tensor indices_;
  at::Tensor values_;
  std::vector<std::int64_t> sizes_;
  huddle_sparse_tensor* result_ = nullptr;
};

}  // namespace

void describe_sparse_allreduce(TensorCall& call, const at::Tensor& tensor,
                               const c10d::ReduceOp& op) {
  const at::Tensor original = complex_original(tensor);
  const at::Tensor& target = original.defined() ? original : tensor;
  const auto sum = std::make_shared<SparseSum>(target, op);
  call.replaces(target, [sum, original, tensor] {
    sum->store();
    if (!original.defined()) return;
    // A future's value is the real view, so that needs the new entries too.
    at::sparse::alias_into_sparse(tensor, original._indices(),
                                  at::view_as_real(original._values()));
    tensor._coalesced_(true);
  });
  call.set_issuer([sum](CommonArgs args) { return sum->issue(args); });
  call.tell_autograd_of_write(target, {.by_itself = 1});
}

}  // namespace huddle::pytorch
