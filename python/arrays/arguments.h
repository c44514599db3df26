// Reads the arguments of a call. Every function here throws a Mistake for one that does not fit.
#pragma once

#include <vector>

#include "python/arrays/call.h"

namespace huddle::arrays {

/// Makes `x` the call's input, and returns it.
Array take_input(Call& call, nb::handle x);
/// Makes `out` the call's output, or a new array of this shape if that is None.
void take_output(Call& call, nb::handle out, const Array& model, Shape shape);
/// For a call whose buffers must be equal or not overlap.
void keep_operands_apart(Call& call);
void take_op(Call& call, nb::handle op, const Array& in);
int read_root(nb::handle root);
std::int64_t read_timeout(nb::handle seconds);
/// Reads a list of whole numbers that are not negative.
std::vector<std::int64_t> read_lengths(nb::handle list, const char* name);

/// How an array with a block for every rank is cut. Equal blocks are stacked, along a first axis
/// that counts the ranks. Uneven ones are concatenated, and `counts` gives the rows of each.
class Blocks {
 public:
  /// From this rank's own block.
  static Blocks around(const Array& own, nb::handle counts, int rank, int ranks);
  /// From the array that holds all blocks.
  static Blocks within(const Array& all, nb::handle counts, int ranks);
  /// The same rows, in other numbers.
  Blocks recut(nb::handle counts, const char* name) const;

  bool is_even() const { return rows_.empty(); }
  std::vector<npy_intp> shape_of_all() const;
  std::vector<npy_intp> shape_of(int rank) const;
  /// In Huddle's elements: the size of an even block, and those of uneven ones.
  std::size_t count() const { return row_count_; }
  std::vector<std::size_t> counts() const;

 private:
  Blocks(const Array& array, Shape row, int ranks);

  /// The shape of an even block, or of one row of an uneven one.
  std::vector<npy_intp> row_;
  std::size_t row_count_;
  int ranks_;
  std::vector<std::int64_t> rows_;
};

}  // namespace huddle::arrays
