#include <cstring>
#include <map>
#include <random>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

using Index = std::vector<std::int64_t>;
using Result = std::unique_ptr<huddle_sparse_tensor, decltype(&huddle_sparse_free)>;

/// A random tensor, the same for the same seed. Its values are small whole numbers.
struct Sparse {
  Sparse(Index all_sizes, std::size_t its_sparse_dims, std::size_t its_entries, unsigned seed)
      : sizes(std::move(all_sizes)), sparse_dims(its_sparse_dims), entries(its_entries) {
    std::mt19937_64 random(seed);
    for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
      const auto size = static_cast<std::uint64_t>(sizes[dim]);
      if (dim >= sparse_dims) row *= size;
      for (std::size_t e = 0; dim < sparse_dims && e < entries; ++e) {
        indices.push_back(static_cast<std::int64_t>(random() % size));
      }
    }
    while (values.size() < entries * row) values.push_back(static_cast<float>(random() % 17) - 8);
  }

  huddle_sparse_tensor view() const {
    return {sizeof(huddle_sparse_tensor),
            sparse_dims,
            sizes.size() - sparse_dims,
            sizes.data(),
            entries,
            indices.data(),
            values.data()};
  }

  Index sizes;
  std::size_t sparse_dims;
  std::size_t entries;
  std::size_t row = 1;
  Index indices;
  std::vector<float> values;
};

std::vector<std::pair<Index, std::vector<float>>> list_of(const huddle_sparse_tensor& tensor,
                                                          std::size_t row) {
  std::vector<std::pair<Index, std::vector<float>>> list(tensor.entries);
  for (std::size_t e = 0; e < tensor.entries; ++e) {
    for (std::size_t d = 0; d < tensor.sparse_dims; ++d)
      list[e].first.push_back(tensor.indices[d * tensor.entries + e]);
    const float* values = static_cast<const float*>(tensor.values) + e * row;
    list[e].second.assign(values, values + row);
  }
  return list;
}

huddle_status reduce(huddle_group* group, const huddle_sparse_tensor& in, Result& result,
                     huddle_op op = HUDDLE_SUM, huddle_dtype dtype = HUDDLE_FLOAT32) {
  huddle_sparse_tensor* out = nullptr;
  const huddle_status status =
      huddle_sparse_allreduce(group, &in, &out, dtype, op, nullptr, nullptr);
  result.reset(out);
  return status;
}

void expect_sum(const Self& self, const Index& sizes, std::size_t sparse_dims,
                const std::vector<std::size_t>& entries, huddle_op op = HUDDLE_SUM) {
  const auto tensor_of = [&](int rank) {
    return Sparse(sizes, sparse_dims, entries[rank % entries.size()], rank + 1);
  };
  const Sparse own = tensor_of(self.rank);
  std::map<Index, std::vector<float>> sum;
  for (int rank = 0; rank < self.size; ++rank) {
    for (const auto& [index, row] : list_of(tensor_of(rank).view(), own.row)) {
      sum[index].resize(own.row);
      for (std::size_t i = 0; i < own.row; ++i) sum[index][i] += row[i];
    }
  }
  for (auto& [index, row] : sum) {
    for (float& value : row) value /= op == HUDDLE_AVG ? static_cast<float>(self.size) : 1;
  }

  Tensor<float> values(alternating(self.rank), own.values.size());
  values.fill([&](std::size_t i) { return own.values[i]; });
  huddle_sparse_tensor in = own.view();
  in.values = values.data();
  Result result(nullptr, huddle_sparse_free);
  ASSERT_OK(reduce(self.group, in, result, op));
  ASSERT_EQ(result->sparse_dims, sparse_dims);
  EXPECT_EQ(Index(result->sizes, result->sizes + result->sparse_dims + result->dense_dims), sizes);
  EXPECT_TRUE(list_of(*result, own.row) == decltype(list_of(in, 0))(sum.begin(), sum.end()))
      << "with " << sparse_dims << " sparse dimensions of " << sizes.size();
  EXPECT_TRUE(values.holds([&](std::size_t i) { return own.values[i]; }));
}

using SparseAllreduce = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(Nodes, SparseAllreduce,
                         testing::Values(Placement{0}, in_blocks(3, 1), in_blocks(4, 2),
                                         interleaved(7, 3), interleaved(6, 5)),
                         placement_name);

TEST_P(SparseAllreduce, GivesEveryRankTheCoalescedSum) {
  run(GetParam(), [](Self& self) {
    expect_sum(self, {300}, 1, {1000, 0, 1});
    expect_sum(self, {300}, 1, {0});
    expect_sum(self, {5, 7, 3, 2, 4}, 3, {1, 200, 0, 30});
    expect_sum(self, {5, 7, 3, 2, 4}, 3, {1, 200, 0, 30}, HUDDLE_AVG);
    expect_sum(self, {std::int64_t{1} << 40, 1 << 20}, 2, {50});
    expect_sum(self, {4, 2}, 0, {2, 0});
    expect_sum(self, {}, 0, {1});
    expect_sum(self, {9, 0}, 1, {4});
    // This is large enough to need many frames, and to be merged on another thread.
    expect_sum(self, {20'000, 32}, 1, {12'000, 3, 5000});
  });
}

TEST_P(SparseAllreduce, RoundedSumsHaveTheSameBitsOnEveryRankAndMayBePendingTogether) {
  run(GetParam(), [](Self& self) {
    Sparse own({50, 3}, 1, 400, self.rank + 1);
    for (float& value : own.values) value /= 7;
    const huddle_sparse_tensor in = own.view();
    std::vector<huddle_sparse_tensor*> results(100);
    for (huddle_sparse_tensor*& result : results) {
      huddle_request* request = nullptr;
      ASSERT_OK(huddle_sparse_allreduce(self.group, &in, &result, HUDDLE_FLOAT32, HUDDLE_SUM,
                                        nullptr, &request));
      huddle_request_free(request);
    }
    ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
    std::vector<char> first(results[0]->entries * 3 * sizeof(float));
    ASSERT_OK(huddle_broadcast(self.group, results[0]->values, first.data(), first.size(),
                               HUDDLE_UINT8, 0, nullptr, nullptr));
    for (huddle_sparse_tensor* result : results) {
      EXPECT_EQ(std::memcmp(result->values, first.data(), first.size()), 0);
      huddle_sparse_free(result);
    }
  });
}

TEST(SparseMistakes, ABadIndexFailsEveryRankAndOtherSizesAreAMismatch) {
  run({0, 0, 1}, [](Self& self) {
    Result result(nullptr, huddle_sparse_free);
    Sparse own({10, 2}, 1, 5, 1);
    if (self.rank == 2) own.indices[3] = 10;
    expect_failure(reduce(self.group, own.view(), result), HUDDLE_ERROR_ARGUMENT, 2,
                   "rank 2 passed the index 10 for entry 3 in dimension 0, whose size is 10");
    expect_failure(reduce(self.group, Sparse({10}, 1, 1, 1).view(), result,
                          self.rank == 1 ? HUDDLE_MAX : HUDDLE_SUM),
                   HUDDLE_ERROR_ARGUMENT, 1, "take only sum and avg");
    expect_sum(self, {10}, 1, {3});

    expect_failure(reduce(self.group, Sparse({10, self.rank == 2 ? 3 : 2}, 1, 5, 1).view(), result),
                   HUDDLE_ERROR_MISMATCH, 2,
                   R"(rank 2 passed sizes \[10, 3\] .* rank 0 passed sizes \[10, 2\])");
    EXPECT_EQ(result, nullptr);
  });
}

}  // namespace
}  // namespace huddle::harness
