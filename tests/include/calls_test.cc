// Every call of the wrapper, blocking and asynchronous, on three ranks of two nodes.
#include <array>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tests/include/ranks.h"

namespace huddle {
namespace {

using Ints = std::vector<int>;
using IntLists = std::vector<Ints>;
using Counts = std::vector<std::size_t>;
using Indices = std::vector<std::int64_t>;

/// An element type that has no dtype, and whose size is not that of any dtype.
struct Pixel {
  std::uint8_t red, green, blue;
  bool operator==(const Pixel&) const = default;
};
using Pixels = std::vector<Pixel>;
using PixelLists = std::vector<Pixels>;

Pixels pixels(const Ints& shades) {
  Pixels all;
  for (const int shade : shades) {
    all.push_back({std::uint8_t(shade), std::uint8_t(shade + 100), std::uint8_t(shade + 200)});
  }
  return all;
}

template <class T>
std::vector<T> copy_of(std::span<const T> elements) {
  return {elements.begin(), elements.end()};
}

template <class In, class Out>
constexpr bool kGathers = requires(Group group) {
  group.allgather(std::declval<In>(), std::declval<Out>());
};
template <class List>
constexpr bool kCoalescesAsync = requires(Group group) {
  group.async().allreduce_coalesced(std::declval<List>());
};

static_assert(kGathers<const Pixels&, Pixels&> && kGathers<std::string, std::span<char>>);
static_assert(!kGathers<Pixels&, std::string&>, "both go as bytes, but they are two types");
static_assert(!kGathers<IntLists&, IntLists&>, "not trivially copyable");
static_assert(kCoalescesAsync<IntLists&> && kCoalescesAsync<std::vector<std::span<int>>>);
static_assert(!kCoalescesAsync<IntLists>, "a temporary would dangle");
static_assert(!kCoalescesAsync<const IntLists&> && !kCoalescesAsync<PixelLists&>);

/// Runs `body(calls, rank)` with a group's blocking calls, and then with its asynchronous ones. A
/// Request that is dropped waits for its call, and a call that failed leaves a wrong result.
void both_ways(const auto& body) {
  on_ranks({0, 0, 1}, [&](Group& group) {
    body(group, group.rank());
    SCOPED_TRACE("async");
    AsyncCalls async = group.async();
    body(async, group.rank());
  });
}

template <class T>
T result_of(T result) {
  return result;
}
template <class T>
T result_of(Future<T> future) {
  return future.get();
}

TEST(Calls, ReduceAndBroadcastWholeVectors) {
  both_ways([](auto& calls, int rank) {
    const Ints in{rank, 10};
    Ints out(2);
    (void)calls.allreduce(in, out);
    EXPECT_EQ(out, (Ints{3, 30}));
    (void)calls.allreduce(out, HUDDLE_PRODUCT);
    EXPECT_EQ(out, (Ints{27, 27000}));

    out.resize(rank == 1 ? 2 : 0);
    (void)calls.reduce(in, out, HUDDLE_MAX, 1);
    EXPECT_EQ(out, (rank == 1 ? Ints{2, 10} : Ints{}));
    out = in;
    (void)calls.reduce(out, HUDDLE_SUM, 2);
    EXPECT_EQ(out, (rank == 2 ? Ints{3, 30} : in));

    const Pixels picture = rank == 2 ? pixels({4, 5}) : Pixels();
    Pixels copy(2);
    (void)calls.broadcast(picture, copy, 2);
    EXPECT_EQ(copy, pixels({4, 5}));
    std::string text = "rank " + std::to_string(rank);
    (void)calls.broadcast(text, 1);
    EXPECT_EQ(text, "rank 1");
  });
}

TEST(Calls, MoveAndReduceEqualBlocks) {
  both_ways([](auto& calls, int rank) {
    const Pixels own = pixels({rank, rank + 10});
    const Pixels everyones = pixels({0, 10, 1, 11, 2, 12});
    Pixels all(6);
    (void)calls.allgather(own, all);
    EXPECT_EQ(all, everyones);

    all.assign(rank == 1 ? 6 : 0, {});
    (void)calls.gather(own, all, 1);
    EXPECT_EQ(all, rank == 1 ? everyones : Pixels());
    Pixels back(2);
    (void)calls.scatter(all, back, 1);
    EXPECT_EQ(back, own);

    const Pixels row = pixels({10 * rank, 10 * rank + 1, 10 * rank + 2});
    Pixels column(3);
    (void)calls.alltoall(row, column);
    EXPECT_EQ(column, pixels({rank, 10 + rank, 20 + rank}));

    const Ints addends{rank, rank + 10, rank + 20};
    Ints largest(1);
    (void)calls.reduce_scatter(addends, largest, HUDDLE_MAX);
    EXPECT_EQ(largest, Ints{2 + 10 * rank});
  });
}

TEST(Calls, MoveAndReduceBlocksOfEachRanksOwnLength) {
  both_ways([](auto& calls, int rank) {
    const Counts counts{2, 0, 1};
    const Pixels own = pixels(IntLists{{1, 2}, {}, {3}}[rank]);
    Pixels all(3);
    (void)calls.allgatherv(own, all, counts);
    EXPECT_EQ(all, pixels({1, 2, 3}));

    all.assign(rank == 1 ? 3 : 0, {});
    (void)calls.gatherv(own, all, counts, 1);
    EXPECT_EQ(all, rank == 1 ? pixels({1, 2, 3}) : Pixels());
    Pixels back(counts[rank]);
    (void)calls.scatterv(all, back, counts, 1);
    EXPECT_EQ(back, own);

    // Every rank sends j elements to rank j.
    const Pixels row = pixels({rank, 10 + rank, 20 + rank});
    Pixels column(3 * rank);
    (void)calls.alltoallv(row, column, Counts{0, 1, 2}, Counts(3, rank));
    EXPECT_EQ(column, pixels(IntLists{{}, {0, 1, 2}, {10, 20, 11, 21, 12, 22}}[rank]));

    const Ints addends{rank, rank + 10, rank + 20};
    Ints largest(counts[rank]);
    (void)calls.reduce_scatterv(addends, largest, counts, HUDDLE_MAX);
    EXPECT_EQ(largest, (IntLists{{2, 12}, {}, {22}}[rank]));
  });
}

TEST(Calls, CoalesceListsOfTensors) {
  both_ways([](auto& calls, int rank) {
    const IntLists ins{{rank, 10}, {}, {rank + 1}};
    IntLists outs{Ints(2), {}, Ints(1)};
    (void)calls.allreduce_coalesced(ins, outs, HUDDLE_MAX);
    EXPECT_EQ(outs, (IntLists{{2, 10}, {}, {3}}));
    (void)calls.allreduce_coalesced(std::array<std::span<int>, 2>{outs[0], outs[2]});
    EXPECT_EQ(outs, (IntLists{{6, 30}, {}, {9}}));

    if (rank != 1) outs.clear();
    (void)calls.reduce_coalesced(ins, outs, HUDDLE_MIN, 1);
    EXPECT_EQ(outs, (rank == 1 ? IntLists{{0, 10}, {}, {1}} : IntLists{}));
    outs = ins;
    (void)calls.reduce_coalesced(outs, HUDDLE_SUM, 2);
    EXPECT_EQ(outs, (rank == 2 ? IntLists{{3, 30}, {}, {6}} : ins));

    const auto pictures_of = [](int owner) {
      return PixelLists{pixels({owner}), pixels({owner + 10, owner + 20})};
    };
    const PixelLists own = pictures_of(rank);
    const PixelLists roots = rank == 2 ? own : PixelLists();
    PixelLists copies{Pixels(1), Pixels(2)};
    (void)calls.broadcast_coalesced(roots, copies, 2);
    EXPECT_EQ(copies, pictures_of(2));
    copies = own;
    (void)calls.broadcast_coalesced(copies, 1);
    EXPECT_EQ(copies, pictures_of(1));

    PixelLists all{Pixels(3), Pixels(6)};
    (void)calls.allgather_coalesced(own, all);
    EXPECT_EQ(all, (PixelLists{pixels({0, 1, 2}), pixels({10, 20, 11, 21, 12, 22})}));

    const IntLists addends{{1, 2, 3}, {rank, 0, rank, 1, rank, 2}};
    IntLists sums{Ints(1), Ints(2)};
    (void)calls.reduce_scatter_coalesced(addends, sums);
    EXPECT_EQ(sums, (IntLists{{3 * (rank + 1)}, {3, 3 * rank}}));
  });
}

TEST(Calls, SumSparseTensorsIntoOneThatOwnsItsEntries) {
  both_ways([](auto& calls, int rank) {
    const Indices sizes{5, 4, 2};
    // Rank 0 has (4, 1) and (0, 3), rank 1 has nothing, and rank 2 has (4, 1).
    const Indices indices = std::vector<Indices>{{4, 0, 1, 3}, {}, {4, 1}}[rank];
    const Ints values = IntLists{{1, 2, 3, 4}, {}, {10, 20}}[rank];
    SparseTensor<int> sum;
    EXPECT_EQ(sum.view().entries(), 0);
    sum = result_of(calls.sparse_allreduce(SparseView<int>{2, sizes, indices, values}));
    EXPECT_EQ(sum.view().sparse_dims, 2);
    EXPECT_EQ(sum.view().entries(), 2);
    EXPECT_EQ(copy_of(sum.view().sizes), sizes);
    EXPECT_EQ(copy_of(sum.view().indices), (Indices{0, 4, 3, 1}));
    EXPECT_EQ(copy_of(sum.view().values), (Ints{3, 4, 11, 22}));

    const auto mean = result_of(calls.sparse_allreduce(sum.view(), HUDDLE_AVG));
    EXPECT_EQ(copy_of(mean.view().values), (Ints{3, 4, 11, 22}));
  });
}

TEST(Calls, SendByTagAndReportTheSender) {
  both_ways([](auto& calls, int rank) {
    Pixels picture = pixels({rank, rank + 10});
    if (rank != 0) return (void)calls.send(picture, 0, /*tag=*/rank);
    EXPECT_EQ(result_of(calls.recv(picture, HUDDLE_ANY_SOURCE, /*tag=*/2)), 2);
    EXPECT_EQ(picture, pixels({2, 12}));
    EXPECT_EQ(result_of(calls.recv(picture, 1, /*tag=*/1)), 1);
    EXPECT_EQ(picture, pixels({1, 11}));
  });
}

/// Runs `call(extra)`, whose lengths are right only if `extra` is 0. Rank 1 passes 1, so the call
/// must fail on every rank, and rank 1's message must contain `words`.
void expect_rejected(Group& group, const std::string& name, const std::string& words,
                     const std::function<void(std::size_t)>& call) {
  SCOPED_TRACE(name);
  const bool guilty = group.rank() == 1;
  expect_error([&] { call(guilty ? 1 : 0); }, HUDDLE_ERROR_ARGUMENT, 1,
               guilty ? name + " failed: rank 1 passed" + words : "rank 1");
  expect_usable(group);
}

TEST(Calls, AWrongLengthFailsEveryRankAndLeavesTheGroupUsable) {
  on_ranks({0, 0, 1}, [](Group& group) {
    const auto expect = std::bind_front(expect_rejected, std::ref(group));
    const std::string one_in = " an input of length 2, but the call needs 1";
    const std::string one_out = " an output of length 2, but the call needs 1";
    const std::string all_in = " an input of length 4, but the call needs 3";
    const std::string all_out = " an output of length 4, but the call needs 3";
    const Counts ones(3, 1);
    Ints one(1);
    Ints all(3);
    using Extra = std::size_t;
    expect("reduce", one_out, [&](Extra n) { group.reduce(one, Ints(1 + n), HUDDLE_SUM, 1); });
    expect("broadcast", one_out, [&](Extra n) { group.broadcast(one, Ints(1 + n), 1); });
    expect("allgather", all_out, [&](Extra n) { group.allgather(one, Ints(3 + n)); });
    expect("gather", all_out, [&](Extra n) { group.gather(one, Ints(3 + n), 1); });
    expect("scatter", all_in, [&](Extra n) { group.scatter(Ints(3 + n), one, 1); });
    expect("reduce_scatter", all_in, [&](Extra n) { group.reduce_scatter(Ints(3 + n), one); });
    expect("alltoall", all_out, [&](Extra n) { group.alltoall(all, Ints(3 + n)); });
    expect("alltoall", " an input of length 4, but the call needs 6",
           [&](Extra n) { group.alltoall(Ints(3 + n), Ints(3 + n)); });

    expect("allgatherv", " a list of counts of length 2, but the call needs 3",
           [&](Extra n) { group.allgatherv(one, all, Counts(3 - n, 1)); });
    expect("gatherv", one_in, [&](Extra n) { group.gatherv(Ints(1 + n), all, ones, 0); });
    expect("scatterv", one_out, [&](Extra n) { group.scatterv(all, Ints(1 + n), ones, 0); });
    expect("reduce_scatterv", all_in,
           [&](Extra n) { group.reduce_scatterv(Ints(3 + n), one, ones); });
    expect("alltoallv", all_out, [&](Extra n) { group.alltoallv(all, Ints(3 + n), ones, ones); });
    // These counts add up to 3 if they wrap.
    expect("alltoallv", " an input of length 3", [&](Extra n) {
      group.alltoallv(all, Ints(3), n == 0 ? ones : Counts{SIZE_MAX, 2, 2}, ones);
    });

    const IntLists two{one, one};
    expect("allreduce_coalesced", " a list of outputs of length 3, but the call needs 2",
           [&](Extra n) { group.allreduce_coalesced(two, IntLists(2 + n, one)); });
    expect("allgather_coalesced", ", as tensor 1," + all_out, [&](Extra n) {
      group.allgather_coalesced(two, IntLists{all, Ints(3 + n)});
    });

    const Indices sizes{4, 4};
    expect("sparse_allreduce", " sizes of length 2, but the call needs 3",
           [&](Extra n) { group.sparse_allreduce<int>({.sparse_dims = 2 + n, .sizes = sizes}); });
    expect("sparse_allreduce", " indices of length 3, but the call needs 2", [&](Extra n) {
      group.sparse_allreduce<int>({2, sizes, Indices(2 + n), one});
    });
    expect("sparse_allreduce", " values of length 5, but the call needs 4", [&](Extra n) {
      group.sparse_allreduce<int>({1, sizes, Indices(1), Ints(4 + n)});
    });

    expect("allgather", all_out, [&](Extra n) {
      Ints out(3 + n);
      group.async().allgather(one, out).wait();
    });
  });
}

}  // namespace
}  // namespace huddle
