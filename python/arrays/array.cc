#include "python/arrays/array.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "python/arrays/errors.h"

namespace huddle::arrays {
namespace {

std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

std::string class_name(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

Element element_of(PyArray_Descr* dtype) {
  const auto bytes = static_cast<std::size_t>(PyDataType_ELSIZE(dtype));
  const auto integer = [&](huddle_dtype narrowest) {
    return Element{static_cast<huddle_dtype>(narrowest + std::countr_zero(bytes))};
  };
  if (PyDataType_ISSIGNED(dtype)) return integer(HUDDLE_INT8);
  if (PyDataType_ISUNSIGNED(dtype)) return integer(HUDDLE_UINT8);
  switch (dtype->type_num) {
    case NPY_BOOL:
      return {HUDDLE_BOOL};
    case NPY_HALF:
      return {HUDDLE_FLOAT16};
    case NPY_FLOAT:
      return {HUDDLE_FLOAT32};
    case NPY_DOUBLE:
      return {HUDDLE_FLOAT64};
    case NPY_CFLOAT:
      return {HUDDLE_FLOAT32, 2};
    case NPY_CDOUBLE:
      return {HUDDLE_FLOAT64, 2};
    default:
      break;
  }
  if (PyDataType_REFCHK(dtype)) {
    reject("an array of ", text_of(reinterpret_cast<PyObject*>(dtype)),
           ", whose elements are pointers and cannot be sent");
  }
  if (std::string_view(dtype->typeobj->tp_name).ends_with("bfloat16")) return {HUDDLE_BFLOAT16};
  return {HUDDLE_UINT8, bytes, /*is_opaque=*/true};
}

// NOLINTNEXTLINE(misc-no-recursion): records nest.
void find_swapped(nb::handle dtype, std::size_t offset, std::vector<SwappedNumber>& found) {
  auto* const type = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
  const auto bytes = static_cast<std::size_t>(PyDataType_ELSIZE(type));
  if (PyDataType_HASFIELDS(type)) {
    for (const nb::handle name : dtype.attr("names")) {
      const nb::object field = dtype.attr("fields")[name];
      find_swapped(field[0], offset + nb::cast<std::size_t>(field[1]), found);
    }
  } else if (PyDataType_HASSUBARRAY(type)) {
    const nb::object base = dtype.attr("base");
    const auto step = nb::cast<std::size_t>(base.attr("itemsize"));
    for (std::size_t at = 0; at < bytes; at += step) find_swapped(base, offset + at, found);
  } else if (!PyArray_ISNBO(type->byteorder)) {
    const std::size_t step = type->type_num == NPY_UNICODE ? sizeof(npy_ucs4)
                             : PyDataType_ISCOMPLEX(type)  ? bytes / 2
                                                           : bytes;
    for (std::size_t at = 0; at < bytes; at += step) found.push_back({offset + at, step});
  }
}

/// Whether some elements may share memory, as they can after `as_strided`.
bool may_overlap_itself(const Array& array) {
  std::vector<std::pair<npy_intp, npy_intp>> dims;
  for (std::size_t dim = 0; dim < array.shape().size(); ++dim) {
    if (array.shape()[dim] > 1)
      dims.emplace_back(std::abs(array.strides()[dim]), array.shape()[dim]);
  }
  std::ranges::sort(dims);
  auto reach = static_cast<npy_intp>(array.item_bytes());
  for (const auto& [stride, size] : dims) {
    if (stride < reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

}  // namespace

Array::Array(nb::object array)
    : array_(std::move(array)), element_(element_of(PyArray_DESCR(get()))) {
  find_swapped(reinterpret_cast<PyObject*>(PyArray_DESCR(get())), 0, swapped_numbers_);
}

nb::object Array::native_dtype() const {
  PyArray_Descr* const dtype = PyArray_DESCR(get());
  return swapped_numbers_.empty() ? nb::borrow(reinterpret_cast<PyObject*>(dtype))
                                  : checked(PyArray_DescrNewByteorder(dtype, NPY_NATIVE));
}

std::optional<Array> Array::view(nb::handle object) {
  if (PyArray_CheckExact(object.ptr())) return Array(nb::borrow(object));
  if (PyArray_Check(object.ptr())) {
    if (nb::isinstance(object, nb::module_::import_("numpy.ma").attr("MaskedArray"))) {
      reject("a masked array, whose mask would be lost");
    }
    return Array(nb::borrow(object));
  }
  // NumPy's scalars have a buffer too, but it gives some dtypes as bytes.
  if (PyArray_IsScalar(object.ptr(), Generic)) return std::nullopt;
  const bool has_dlpack = nb::hasattr(object, "__dlpack__");
  // The buffer comes first, because it always says whether it is read-only.
  if (PyObject_CheckBuffer(object.ptr()) != 0) {
    if (PyObject* buffer = PyMemoryView_FromObject(object.ptr()); buffer || !has_dlpack) {
      return Array(checked(PyArray_FROM_O(checked(buffer).ptr())));
    }
    PyErr_Clear();
  }
  return has_dlpack ? std::optional(from_dlpack(object)) : std::nullopt;
}

Array Array::input(nb::handle object) {
  if (std::optional<Array> viewed = view(object)) return std::move(*viewed);
  Array converted(checked(PyArray_FROM_O(object.ptr())));
  return converted;
}

Array Array::output(nb::handle object) {
  std::optional<Array> array = view(object);
  if (!array) reject("an output of type ", class_name(object), ", which is not an array");
  if (!PyArray_ISWRITEABLE(array->get()))
    reject("a read-only ", class_name(object), " as the output");
  if (!PyArray_IS_C_CONTIGUOUS(array->get()) && may_overlap_itself(*array)) {
    reject("an output whose elements share memory");
  }
  return std::move(*array);
}

Array Array::like(Shape shape) const {
  nb::object dtype = native_dtype();
  if (foreign_dtype_ != nullptr) {
    PyObject* const package = PyImport_ImportModule("ml_dtypes");
    if (package == nullptr) {
      PyErr_Clear();
      reject("an array of ", foreign_dtype_,
             ", which NumPy lacks. Pass `out`, or install ml_dtypes");
    }
    dtype = nb::module_::import_("numpy").attr("dtype")(nb::steal(package).attr(foreign_dtype_));
  }
  return Array(checked(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtype.release().ptr()),
      static_cast<int>(shape.size()), shape.data(), nullptr, nullptr, 0, nullptr)));
}

std::size_t Array::size() const {
  std::size_t elements = 1;
  for (const npy_intp length : shape()) elements *= static_cast<std::size_t>(length);
  return elements;
}

bool Array::is_plain() const {
  return PyArray_IS_C_CONTIGUOUS(get()) && (element_.is_opaque || PyArray_ISALIGNED(get())) &&
         swapped_numbers_.empty();
}

bool Array::has_dtype_of(const Array& other) const {
  if (element_ != other.element_) return false;
  if (!element_.is_opaque) return true;
  if (foreign_dtype_ != nullptr || other.foreign_dtype_ != nullptr) {
    return dtype_name() == other.dtype_name();
  }
  return native_dtype().equal(other.native_dtype());
}

std::string Array::dtype_name() const {
  return foreign_dtype_ != nullptr ? foreign_dtype_ : text_of(array_.attr("dtype"));
}

std::string Array::shape_name() const { return text_of(array_.attr("shape")); }

nb::object array_on(void* data, nb::object dtype, Shape shape, const npy_intp* strides,
                    nb::object owner, bool is_writable) {
  // NumPy would allocate for a null pointer, which only an empty array has.
  static std::max_align_t nothing;
  nb::object array = checked(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtype.release().ptr()),
      static_cast<int>(shape.size()), shape.data(), strides, data != nullptr ? data : &nothing,
      is_writable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr());
  return array;
}

nb::object shared_array(nb::handle shape, nb::handle dtype) {
  // Let NumPy parse the arguments, so that they mean the same and give the same errors.
  const nb::module_ numpy = nb::module_::import_("numpy");
  const nb::object model =
      numpy.attr("broadcast_to")(numpy.attr("empty")(nb::tuple(), dtype), shape);
  auto* const layout = reinterpret_cast<PyArrayObject*>(model.ptr());
  if (PyDataType_REFCHK(PyArray_DESCR(layout))) {
    throw nb::type_error("an array in shared memory cannot hold objects");
  }
  void* memory = nullptr;
  check(huddle_alloc(std::max<std::size_t>(PyArray_NBYTES(layout), 1), &memory));
  nb::capsule owner(memory, [](void* allocated) noexcept { huddle_free(allocated); });
  return array_on(memory, model.attr("dtype"),
                  {PyArray_DIMS(layout), static_cast<std::size_t>(PyArray_NDIM(layout))}, nullptr,
                  std::move(owner));
}

}  // namespace huddle::arrays
