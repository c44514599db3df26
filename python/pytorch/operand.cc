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

std::size_t offset_of(const at::Tensor& tensor) {
  return static_cast<std::size_t>(tensor.storage_offset()) * tensor.itemsize();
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
  if (!tensor.has_storage() || tensor.storage().data() == nullptr ||
      offset_of(tensor) + span_of(tensor) > tensor.storage().nbytes()) {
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

/// A contiguous view of `memory`, with the shape and dtype of `model`.
at::Tensor view_like(const at::Tensor& model, void* memory) {
  return at::from_blob(memory, model.sizes(), model.options());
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
    : tensors_(parts.size()), use_(use), device_(device) {
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const at::Tensor& tensor = parts[index];
    check_dense(tensor, dtype, device);
    if (tensor.numel() == 0) continue;
    Part& part =
        parts_.emplace_back(Part{tensor.storage(), offset_of(tensor), tensor.nbytes(), index});
    if (!device.is_cpu() || !is_plain(tensor)) {
      const c10::impl::ExcludeDispatchKeyGuard below_python(c10::python_ks);
      part.alias = tensor.tensor_data();
      needs_pytorch_ = true;
    }
    // A copy-on-write tensor moves at its first write. That has to happen now, because the library
    // orders calls by their addresses.
    if (use != Use::kRead) static_cast<void>(part.mutable_begin());
  }
  direct_ = is_contiguous();
}

bool Operand::is_contiguous() const {
  const Part* previous = nullptr;
  for (const Part& part : parts_) {
    if (part.alias.defined() && !is_plain(part.alias)) return false;
    if (previous != nullptr && (!part.storage.is_alias_of(previous->storage) ||
                                part.begin() != previous->begin() + previous->bytes)) {
      return false;
    }
    previous = &part;
  }
  return true;
}

void Operand::add_ranges(std::vector<huddle_range>& ranges) const {
  for (const Part& part : parts_) {
    const std::size_t span = part.alias.defined() ? span_of(part.alias) : part.bytes;
    ranges.push_back({part.begin(), span, use_ != Use::kRead ? 1 : 0});
  }
}

void Operand::load() {
  if (parts_.empty()) return;
  if (!addresses_.empty()) {
    for (const Part& part : parts_)
      addresses_[part.index] = is_written() ? part.mutable_begin() : part.begin();
    data_ = static_cast<void*>(addresses_.data());
    return;
  }
  if (direct_) {
    data_ = use_ == Use::kRead ? const_cast<std::byte*>(parts_.front().begin())
                               : parts_.front().mutable_begin();
    return;
  }
  std::int64_t bytes = 0;
  for (const Part& part : parts_) bytes += static_cast<std::int64_t>(part.bytes);
  copy_ = device_.is_cpu() ? shared_empty({bytes}, at::kByte)
                           : at::empty({bytes}, at::device(device_).dtype(at::kByte));
  data_ = copy_.mutable_data_ptr();
  if (use_ == Use::kWritten) return;

  auto* place = static_cast<std::byte*>(data_);
  for (const Part& part : parts_) {
    if (part.alias.defined()) {
      copy_values(view_like(part.alias, place), part.alias);
    } else {
      std::memcpy(place, part.begin(), part.bytes);
    }
    place += part.bytes;
  }
}

void Operand::store() const {
  if (direct_ || use_ == Use::kRead) return;
  auto* place = static_cast<std::byte*>(data_);
  for (const Part& part : parts_) {
    if (!part.alias.defined()) {
      std::memcpy(part.mutable_begin(), place, part.bytes);
    } else if (may_overlap_itself(part.alias)) {
      write_overlapping(part.alias, view_like(part.alias, place));
    } else {
      copy_values(part.alias, view_like(part.alias, place));
    }
    place += part.bytes;
  }
}

void Operand::quarantine_gpu_memory() const {
  if (parts_.empty() || device_.is_cpu()) return;
  struct Quarantine {
    std::mutex mutex;
    std::vector<at::Tensor> tensors;
  };
  Quarantine& quarantine = per_process<Quarantine>();
  const std::lock_guard lock(quarantine.mutex);
  quarantine.tensors.push_back(direct_ ? parts_.front().alias : copy_);
}

}  // namespace huddle::pytorch
