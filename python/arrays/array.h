#pragma once

#include <huddle/types.h>

#include <span>
#include <string>
#include <vector>

#include "python/arrays/numpy.h"

namespace huddle::arrays {

using Shape = std::span<const npy_intp>;

/// How the elements of one dtype are passed to Huddle.
struct Element {
  huddle_dtype dtype = HUDDLE_UINT8;
  /// How many of Huddle's elements make one of the array's: 2 for a complex number, and its size in
  /// bytes if it is opaque.
  std::size_t parts = 1;
  /// Huddle has no name for the dtype, and can only move it as bytes.
  bool is_opaque = false;

  bool operator==(const Element&) const = default;
};

/// A number within an element, whose bytes are not in the machine's order.
struct SwappedNumber {
  std::size_t offset;
  std::size_t bytes;
};

/// A caller's array of any kind, seen as a NumPy array on the same memory. It needs the GIL.
class Array {
 public:
  /// These throw a Mistake for what Huddle cannot use. An input may be anything that NumPy
  /// converts, such as a number or a list.
  static Array input(nb::handle object);
  static Array output(nb::handle object);

  /// A new C-ordered array with this one's dtype, in the machine's byte order.
  Array like(Shape shape) const;

  const nb::object& object() const { return array_; }
  const Element& element() const { return element_; }
  Shape shape() const { return {PyArray_DIMS(get()), dims()}; }
  Shape strides() const { return {PyArray_STRIDES(get()), dims()}; }
  std::byte* data() const { return static_cast<std::byte*>(PyArray_DATA(get())); }
  std::size_t size() const;
  std::size_t item_bytes() const { return static_cast<std::size_t>(PyArray_ITEMSIZE(get())); }
  const std::vector<SwappedNumber>& swapped_numbers() const { return swapped_numbers_; }
  /// Whether its memory holds exactly its values, in order, as the C API wants them.
  bool is_plain() const;
  bool has_dtype_of(const Array& other) const;

  std::string dtype_name() const;
  /// As Python prints it, such as "(2, 3)".
  std::string shape_name() const;

 private:
  explicit Array(nb::object array);
  /// Views an object that lends its memory. Returns nothing for any other.
  static std::optional<Array> view(nb::handle object);
  static Array from_dlpack(nb::handle object);

  PyArrayObject* get() const { return reinterpret_cast<PyArrayObject*>(array_.ptr()); }
  /// The dtype, in the machine's byte order.
  nb::object native_dtype() const;
  std::size_t dims() const { return static_cast<std::size_t>(PyArray_NDIM(get())); }

  nb::object array_;
  Element element_;
  std::vector<SwappedNumber> swapped_numbers_;
  /// The name of a dtype that DLPack has and NumPy has not. `array_` then has integers of its
  /// width.
  const char* foreign_dtype_ = nullptr;
};

/// Makes an array of `dtype` on memory that `owner` keeps alive. Null `strides` mean C order.
nb::object array_on(void* data, nb::object dtype, Shape shape, const npy_intp* strides,
                    nb::object owner, bool is_writable = true);

/// huddle.array
nb::object shared_array(nb::handle shape, nb::handle dtype);

}  // namespace huddle::arrays
