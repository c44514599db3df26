#include "python/pytorch/operand.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "python/pytorch/element_type.h"
#include "python/pytorch/errors.h"
#include "python/pytorch/memory.h"
#include "python/pytorch/process.h"

namespace huddle::pytorch {
namespace {

/// Whether the tensor's memory holds exactly its values, in order.
bool is_plain(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

/// The number of bytes from the tensor's first element to the end of its last.
std::size_t span_of(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor.nbytes();
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

std::uintptr_t address_of(const at::Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
}

void check_dense(const at::Tensor& tensor, at::ScalarType dtype, at::Device device) {
  if (tensor.is_nested()) reject("a nested tensor");
  if (tensor.layout() != at::kStrided) {
    reject("a tensor of layout ", tensor.layout(), ", but only all_reduce takes sparse COO ones");
  }
  if (tensor.device() != device) reject("tensors on both ", device, " and ", tensor.device());
  if (tensor.scalar_type() != dtype) {
    reject("tensors of both ", dtype_name(dtype), " and ", dtype_name(tensor.scalar_type()));
  }
  if (tensor.numel() == 0) return;
  const std::size_t start = static_cast<std::size_t>(tensor.storage_offset()) * tensor.itemsize();
  if (!tensor.has_storage() || tensor.storage().data() == nullptr ||
      start + span_of(tensor) > tensor.storage().nbytes()) {
    reject("a tensor of shape ", tensor.sizes(), " whose storage has been freed or is too small");
  }
}

/// Whether some elements may share memory, as those of an expanded or unfolded tensor do.
bool may_overlap_itself(const at::Tensor& tensor) {
  std::vector<std::pair<std::int64_t, std::int64_t>> dims;
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1) dims.emplace_back(tensor.stride(dim), tensor.size(dim));
  }
  std::sort(dims.begin(), dims.end());
  std::int64_t reach = 1;
  for (const auto& [stride, size] : dims) {
    if (stride < reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

/// Views a narrow dtype as integers for a copy. PyTorch cannot copy some of those dtypes, and
/// changes the bits of others, such as a bool that is 2, or a NaN.
at::Tensor as_bits(const at::Tensor& tensor) {
  if (tensor.itemsize() > 2 || tensor.is_neg()) return tensor;
  return tensor.view(tensor.itemsize() == 1 ? at::kByte : at::kShort);
}

void copy_values(const at::Tensor& to, const at::Tensor& from) {
  if (to.is_neg() || from.is_neg()) {
    to.copy_(from);
  } else {
    as_bits(to).copy_(as_bits(from));
  }
}

/// Writes contiguous `values` to a tensor whose elements share memory. Throws if elements that
/// share a location get different values.
void write_overlapping(const at::Tensor& tensor, const at::Tensor& values) {
  at::Tensor to = tensor;
  at::Tensor from = values;
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) != 0) continue;
    to = to.narrow(dim, 0, 1);
    from = from.narrow(dim, 0, 1);
  }
  copy_values(to, from);
  const at::Tensor held = values.new_empty(values.sizes());
  copy_values(held, tensor);
  if (std::memcmp(held.cpu().const_data_ptr(), values.cpu().const_data_ptr(), values.nbytes()) !=
      0) {
    throw std::runtime_error(c10::str(
        "an output of shape ", tensor.sizes(), " and strides ", tensor.strides(),
        " has elements that share memory, but their", " results differ. Pass a clone() of it"));
  }
}

}  // namespace

Operand::Operand(at::TensorList parts, at::ScalarType dtype, at::Device device, Use use)
    : use_(use) {
  const c10::impl::ExcludeDispatchKeyGuard below_python(c10::python_ks);
  for (const at::Tensor& part : parts) {
    check_dense(part, dtype, device);
    if (part.numel() == 0) continue;
    // An alias keeps the memory and the shape, even if the caller assigns to `data` meanwhile.
    parts_.push_back(part.tensor_data());
    // A copy-on-write tensor moves at its first write. That has to happen now, because the library
    // orders calls by their addresses.
    if (use != Use::kRead) static_cast<void>(parts_.back().mutable_data_ptr());
  }
  direct_ = is_contiguous();
}

bool Operand::is_contiguous() const {
  const at::Tensor* previous = nullptr;
  for (const at::Tensor& part : parts_) {
    if (!is_plain(part)) return false;
    if (previous != nullptr && (!part.is_alias_of(*previous) ||
                                address_of(part) != address_of(*previous) + previous->nbytes())) {
      return false;
    }
    previous = &part;
  }
  return true;
}

void Operand::add_ranges(std::vector<huddle_range>& ranges) const {
  for (const at::Tensor& part : parts_) {
    ranges.push_back({part.const_data_ptr(), span_of(part), use_ != Use::kRead ? 1 : 0});
  }
}

at::Tensor Operand::view_of_copy(const at::Tensor& part, std::size_t offset) const {
  return at::from_blob(static_cast<std::byte*>(data_) + offset, part.sizes(), part.options());
}

void Operand::load() {
  if (parts_.empty()) return;
  if (direct_) {
    data_ = use_ == Use::kRead ? const_cast<void*>(parts_.front().const_data_ptr())
                               : parts_.front().mutable_data_ptr();
    return;
  }
  std::int64_t bytes = 0;
  for (const at::Tensor& part : parts_) bytes += static_cast<std::int64_t>(part.nbytes());
  const at::Device device = parts_.front().device();
  copy_ = device.is_cpu() ? shared_empty({bytes}, at::kByte)
                          : at::empty({bytes}, at::device(device).dtype(at::kByte));
  data_ = copy_.mutable_data_ptr();
  if (use_ == Use::kWritten) return;

  std::size_t offset = 0;
  for (const at::Tensor& part : parts_) {
    if (is_plain(part) && part.is_cpu()) {
      std::memcpy(static_cast<std::byte*>(data_) + offset, part.const_data_ptr(), part.nbytes());
    } else {
      copy_values(view_of_copy(part, offset), part);
    }
    offset += part.nbytes();
  }
}

void Operand::store() const {
  if (direct_ || use_ == Use::kRead) return;
  std::size_t offset = 0;
  for (const at::Tensor& part : parts_) {
    if (is_plain(part) && part.is_cpu()) {
      std::memcpy(part.mutable_data_ptr(), static_cast<std::byte*>(data_) + offset, part.nbytes());
    } else if (may_overlap_itself(part)) {
      write_overlapping(part, view_of_copy(part, offset));
    } else {
      copy_values(part, view_of_copy(part, offset));
    }
    offset += part.nbytes();
  }
}

void Operand::quarantine_gpu_memory() const {
  if (parts_.empty() || parts_.front().is_cpu()) return;
  struct Quarantine {
    std::mutex mutex;
    std::vector<at::Tensor> tensors;
  };
  Quarantine& quarantine = per_process<Quarantine>();
  const std::lock_guard lock(quarantine.mutex);
  quarantine.tensors.push_back(direct_ ? parts_.front() : copy_);
}

}  // namespace huddle::pytorch
