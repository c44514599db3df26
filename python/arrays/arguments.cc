#include "python/arrays/arguments.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "python/arrays/group.h"

namespace huddle::arrays {
namespace {

constexpr std::array<std::pair<std::string_view, huddle_op>, 8> kOpNames{{
    {"sum", HUDDLE_SUM},
    {"avg", HUDDLE_AVG},
    {"product", HUDDLE_PRODUCT},
    {"min", HUDDLE_MIN},
    {"max", HUDDLE_MAX},
    {"band", HUDDLE_BAND},
    {"bor", HUDDLE_BOR},
    {"bxor", HUDDLE_BXOR},
}};

/// More rows than any machine's memory holds, and few enough that their sum cannot overflow.
constexpr std::int64_t kMostRows = std::int64_t{1} << 47;

std::size_t elements_in(Shape shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
}

Shape row_of(const Array& array) {
  if (array.shape().empty()) reject("an array with no dimensions, which cannot be cut into blocks");
  return array.shape().subspan(1);
}

}  // namespace

Array take_input(Call& call, nb::handle x) {
  Array in = Array::input(x);
  call.in.assign(in);
  call.dtype = in.element().dtype;
  call.count = in.size() * in.element().parts;
  return in;
}

void take_output(Call& call, nb::handle out, const Array& model, Shape shape) {
  if (out.is_none()) {
    const Array made = model.like(shape);
    call.out.assign(made);
    call.result = made.object();
    return;
  }
  const Array given = Array::output(out);
  if (!given.has_dtype_of(model)) {
    reject("an output of ", given.dtype_name(), " for an input of ", model.dtype_name());
  }
  if (given.size() != elements_in(shape)) {
    reject("an output of shape ", given.shape_name(), ", but the result has ", elements_in(shape),
           " elements");
  }
  call.out.assign(given);
  call.result = nb::borrow(out);
}

void keep_operands_apart(Call& call) {
  if (call.in.is_copied() || call.out.is_copied()) return;
  const huddle_range in = call.in.range(false);
  const huddle_range out = call.out.range(true);
  const auto* const from = static_cast<const std::byte*>(in.data);
  const auto* const to = static_cast<const std::byte*>(out.data);
  if (from != to && from < to + out.bytes && to < from + in.bytes) call.in.force_copy();
}

void take_op(Call& call, nb::handle op, const Array& in) {
  std::string_view name;
  nb::try_cast(op, name);
  const auto* const found = std::ranges::find(kOpNames, name, [](auto& it) { return it.first; });
  if (found == kOpNames.end()) {
    reject("the op ", nb::repr(op).c_str(),
           ", but the ops are sum, avg, product, min, max, band, bor and bxor");
  }
  call.op = found->second;
  if (in.element().is_opaque) {
    reject("an array of ", in.dtype_name(), ", which can be moved but not reduced");
  }
  if (in.element().parts != 1 && call.op != HUDDLE_SUM && call.op != HUDDLE_AVG) {
    reject("an array of ", in.dtype_name(), ", which takes only sum and avg");
  }
}

int read_root(nb::handle root) {
  int rank = 0;
  if (!nb::try_cast(root, rank))
    reject("the root ", nb::repr(root).c_str(), ", which is not a rank");
  return rank;
}

std::int64_t read_timeout(nb::handle seconds) {
  if (seconds.is_none()) return 0;
  return timeout_ms(static_cast<double>(nb::float_(seconds)));
}

std::vector<std::int64_t> read_lengths(nb::handle list, const char* name) {
  std::vector<std::int64_t> lengths;
  for (const nb::handle item : list) {
    const auto length = PyNumber_AsSsize_t(item.ptr(), nullptr);
    if (length == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    if (length < 0) reject(name, " with the length ", length);
    lengths.push_back(length);
  }
  return lengths;
}

Blocks::Blocks(const Array& array, Shape row, int ranks)
    : row_(row.begin(), row.end()),
      row_count_(elements_in(row) * array.element().parts),
      ranks_(ranks) {}

Blocks Blocks::around(const Array& own, nb::handle counts, int rank, int ranks) {
  if (counts.is_none()) return {own, own.shape(), ranks};
  Blocks blocks = Blocks(own, row_of(own), ranks).recut(counts, "counts");
  if (const std::int64_t rows = blocks.rows_[static_cast<std::size_t>(rank)];
      rows != own.shape()[0]) {
    reject("an array of shape ", own.shape_name(), ", but counts that give it ", rows, " rows");
  }
  return blocks;
}

Blocks Blocks::within(const Array& all, nb::handle counts, int ranks) {
  Blocks blocks(all, row_of(all), ranks);
  if (!counts.is_none()) blocks = blocks.recut(counts, "counts");
  if (const npy_intp rows = blocks.shape_of_all()[0]; rows != all.shape()[0]) {
    reject("an array of shape ", all.shape_name(), ", but ",
           blocks.is_even() ? "a block for each rank makes " : "counts that add up to ", rows,
           " rows");
  }
  return blocks;
}

Blocks Blocks::recut(nb::handle counts, const char* name) const {
  Blocks blocks = *this;
  blocks.rows_ = read_lengths(counts, name);
  if (blocks.rows_.size() != static_cast<std::size_t>(ranks_)) {
    reject(blocks.rows_.size(), " ", name, ", but the group has ", ranks_, " ranks");
  }
  const std::int64_t most = std::ranges::max(blocks.rows_);
  if (most > kMostRows / static_cast<std::int64_t>(std::max<std::size_t>(row_count_, 1))) {
    reject(name, " with the length ", most, ", which no array can have");
  }
  return blocks;
}

std::vector<npy_intp> Blocks::shape_of_all() const {
  std::vector<npy_intp> shape = row_;
  shape.insert(shape.begin(), is_even() ? ranks_ : std::reduce(rows_.begin(), rows_.end()));
  return shape;
}

std::vector<npy_intp> Blocks::shape_of(int rank) const {
  std::vector<npy_intp> shape = row_;
  if (!is_even()) shape.insert(shape.begin(), rows_[static_cast<std::size_t>(rank)]);
  return shape;
}

std::vector<std::size_t> Blocks::counts() const {
  std::vector<std::size_t> counts;
  counts.reserve(rows_.size());
  for (const std::int64_t rows : rows_)
    counts.push_back(static_cast<std::size_t>(rows) * row_count_);
  return counts;
}

}  // namespace huddle::arrays
