// Views the arrays of other libraries through DLPack. numpy.from_dlpack would not do: it refuses
// bfloat16, and before NumPy 2.1 its views are read-only.
#include <nanobind/ndarray.h>

#include <array>
#include <vector>

#include "python/arrays/array.h"
#include "python/arrays/errors.h"

namespace huddle::arrays {
namespace {

/// DLManagedTensorVersioned. The older DLManagedTensor starts with its tensor.
struct VersionedTensor {
  std::uint32_t major, minor;
  void* manager;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};

constexpr std::uint64_t kReadOnlyFlag = 1;
/// The DLDeviceTypes that the CPU can use: its own memory, and pinned memory of CUDA and of ROCm.
constexpr std::array<int, 3> kHostDevices{1, 3, 11};

/// The names that NumPy or ml_dtypes has for each DLDataTypeCode. The first six lack their width.
constexpr std::array<const char*, 15> kTypeCodes{"int",           "uint",
                                                 "float",         nullptr,
                                                 "bfloat",        "complex",
                                                 "bool",          "float8_e3m4",
                                                 "float8_e4m3",   "float8_e4m3b11fnuz",
                                                 "float8_e4m3fn", "float8_e4m3fnuz",
                                                 "float8_e5m2",   "float8_e5m2fnuz",
                                                 "float8_e8m0fnu"};
constexpr std::size_t kBfloatCode = 4;
constexpr std::size_t kBoolCode = 6;

nb::object export_capsule(nb::handle object) {
  try {
    return object.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return object.attr("__dlpack__")();
}

}  // namespace

Array Array::from_dlpack(nb::handle object) {
  // PyTorch exports a lazily negated view without its sign.
  if (nb::hasattr(object, "is_neg") && nb::cast<bool>(object.attr("is_neg")())) {
    reject("a lazily negated tensor. Call its resolve_neg() first");
  }
  // The capsule is never marked as used, so it frees the tensor when the view releases it.
  nb::object capsule = export_capsule(object);
  const auto* versioned =
      PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0
          ? static_cast<VersionedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"))
          : nullptr;
  const auto* tensor =
      versioned != nullptr
          ? &versioned->tensor
          : static_cast<nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (tensor == nullptr) throw nb::python_error();

  if (std::ranges::count(kHostDevices, tensor->device.device_type) == 0) {
    reject("an array that is not in the CPU's memory (DLPack device type ",
           tensor->device.device_type, ")");
  }
  const std::size_t code = tensor->dtype.code;
  const int bits = tensor->dtype.bits;
  if (code >= kTypeCodes.size() || kTypeCodes[code] == nullptr || tensor->dtype.lanes != 1) {
    reject("an array of DLPack's type code ", code, ", which Huddle does not support");
  }
  const bool is_foreign = code == kBfloatCode || code > kBoolCode;
  const std::string name =
      code == kBoolCode ? "bool" : concat(is_foreign ? "uint" : kTypeCodes[code], bits);

  const std::vector<npy_intp> shape(tensor->shape, tensor->shape + tensor->ndim);
  std::vector<npy_intp> strides;
  for (int dim = 0; tensor->strides != nullptr && dim < tensor->ndim; ++dim) {
    strides.push_back(tensor->strides[dim] * (bits / 8));
  }
  Array array(array_on(static_cast<std::byte*>(tensor->data) + tensor->byte_offset,
                       nb::module_::import_("numpy").attr("dtype")(name.c_str()), shape,
                       strides.empty() ? nullptr : strides.data(), std::move(capsule),
                       versioned == nullptr || (versioned->flags & kReadOnlyFlag) == 0));
  if (code == kBfloatCode) {
    array.foreign_dtype_ = "bfloat16";
    array.element_ = {HUDDLE_BFLOAT16};
  } else if (is_foreign) {
    array.foreign_dtype_ = kTypeCodes[code];
    array.element_.is_opaque = true;
  }
  return array;
}

}  // namespace huddle::arrays
