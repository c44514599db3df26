// A job of four ranks that uses the whole of the last release's C++ wrappers. They are all inline,
// so a program keeps the release's versions of them, and those must work on today's library.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <huddle/huddle.hpp>

#define REQUIRE(...) require((__VA_ARGS__), #__VA_ARGS__)

namespace {

using namespace std::chrono_literals;
using Ints = std::vector<int>;
using Lists = std::vector<Ints>;

constexpr int kRanks = 4;

void require(bool condition, const char* text) {
  if (!condition) throw std::runtime_error(std::string("not so: ") + text);
}

bool fails(huddle_status status, int culprit, const std::function<void()>& call) {
  try {
    call();
  } catch (const huddle::Error& error) {
    if (error.status() != status || error.culprit() != culprit) throw;
    return true;
  }
  return false;
}

void use_even_collectives(huddle::Group& group) {
  const int rank = group.rank();
  const Ints own{rank};
  const Ints many{rank, 10 + rank, 20 + rank, 30 + rank};
  Ints one(1);
  Ints all(kRanks);
  group.allreduce(own, one, HUDDLE_PREMUL_SUM,
                  {.timeout = 60s, .scale = 2, .algorithm = HUDDLE_ALGORITHM_BCUBE, .base = 3});
  REQUIRE(one == Ints{12});
  group.reduce(own, one, HUDDLE_MAX, 1, {.timeout = huddle::kForever});
  REQUIRE(rank != 1 || one == Ints{3});
  group.broadcast(own, one, 2);
  REQUIRE(one == Ints{2});
  group.allgather(own, all);
  REQUIRE(all == Ints{0, 1, 2, 3});
  group.gather(one, all, 3);
  REQUIRE(rank != 3 || all == Ints{2, 2, 2, 2});
  group.scatter(many, one, 2);
  REQUIRE(one == Ints{10 * rank + 2});
  group.reduce_scatter(many, one);
  REQUIRE(one == Ints{40 * rank + 6});
  group.alltoall(many, all);
  REQUIRE(all == Ints{10 * rank, 10 * rank + 1, 10 * rank + 2, 10 * rank + 3});

  std::array half{huddle::Float16{0x3c00}};
  std::array brain{huddle::BFloat16{0x3f80}};
  group.allreduce(half);
  group.allreduce(brain);
  REQUIRE(half[0].bits == 0x4400 && brain[0].bits == 0x4080);
}

void use_uneven_collectives(huddle::Group& group) {
  const int rank = group.rank();
  const std::vector<std::size_t> counts{1, 0, 2, 1};
  const Ints many{rank, 10 + rank, 20 + rank, 30 + rank};
  Ints own(counts[rank], rank);
  Ints all(kRanks);
  group.gatherv(own, all, counts, 1);
  REQUIRE(rank != 1 || all == Ints{0, 2, 2, 3});
  group.scatterv(many, own, counts, 1);
  group.allgatherv(own, all, counts);
  REQUIRE(all == Ints{1, 11, 21, 31});
  group.reduce_scatterv(many, own, counts);
  REQUIRE(rank != 2 || own == Ints{46, 86});
  all.resize(kRanks * own.size());
  group.alltoallv(many, all, counts, std::vector(kRanks, own.size()));
  REQUIRE(rank != 3 || all == Ints{30, 31, 32, 33});
}

void use_coalesced_and_sparse_collectives(huddle::Group& group) {
  const int rank = group.rank();
  const Lists own{{rank}, {1}};
  Lists one{{0}, {0}};
  Lists all{Ints(kRanks), Ints(kRanks)};
  group.allreduce_coalesced(own, one);
  REQUIRE(one == Lists{{6}, {4}});
  group.reduce_coalesced(own, one, HUDDLE_MAX, 1);
  group.broadcast_coalesced(one, 1);
  REQUIRE(one == Lists{{3}, {1}});
  group.allgather_coalesced(own, all);
  group.reduce_scatter_coalesced(all, one);
  REQUIRE(one == Lists{{4 * rank}, {4}});

  const std::array<std::int64_t, 2> sizes{5, 2};
  const std::array<std::int64_t, 1> indices{rank / 2};
  const Ints values{rank, 10};
  const huddle::SparseTensor<int> sum =
      group.sparse_allreduce(huddle::SparseView<int>{1, sizes, indices, values});
  REQUIRE(std::ranges::equal(sum.view().indices, Ints{0, 1}));
  REQUIRE(std::ranges::equal(sum.view().values, Ints{1, 20, 5, 20}));
}

void use_requests(huddle::Group& group) {
  const int rank = group.rank();
  huddle::Buffer<int> buffer(100'000);
  std::ranges::fill(buffer, rank);
  huddle::Request request = group.async().allreduce(buffer);
  request.wait();
  bool has_ended = false;
  request.notify([&] { has_ended = true; });
  REQUIRE(has_ended && request.test() && buffer[buffer.size() - 1] == 6);

  Ints received(1);
  huddle::Future<int> sender = group.async().recv(received, HUDDLE_ANY_SOURCE, 7);
  REQUIRE(!sender.wait_for(1ms));
  group.async().barrier().detach();
  group.barrier();
  const Ints own{rank};
  group.send(own, (rank + 1) % kRanks, 7);
  REQUIRE(sender.get() == (rank + kRanks - 1) % kRanks && received[0] == (rank + 3) % kRanks);
}

void use_stores() {
  const huddle::Store host = huddle::Store::host("tcp://127.0.0.1:0");
  const huddle::Store view = huddle::Store::open(host.url(), 60s).with_prefix("inner");
  view.set("key", "value");
  REQUIRE(host.wait_get("inner/key", 60s) == "value");
  view.remove("key");
  REQUIRE(!view.wait_get("key", 0ms));

  huddle_store_callbacks callbacks = HUDDLE_STORE_CALLBACKS_INIT;
  callbacks.context = view.handle();
  callbacks.set = [](void* store, const char* key, const void* value, std::size_t size) {
    return huddle_store_set(static_cast<huddle_store*>(store), key, value, size);
  };
  callbacks.wait_get = [](void*, const char*, std::int64_t, void**, std::size_t*) {
    return HUDDLE_ERROR_TIMEOUT;
  };
  huddle::Store::from_callbacks(callbacks).set("relayed", "too");
  REQUIRE(view.wait_get("relayed", 60s) == "too");
}

void use_groups_and_failures(huddle::Group& world) {
  const int rank = world.rank();
  const char* const url = std::getenv("HUDDLE_STORE");
  if (url == nullptr) throw std::runtime_error("HUDDLE_STORE is not set");
  huddle::Group reversed = huddle::Group::join({.rank = kRanks - 1 - rank,
                                                .size = kRanks,
                                                .name = "reversed",
                                                .timeout = 60s,
                                                .store = huddle::Store::open(url, 60s),
                                                .eager_links = true,
                                                .wide_partials = true,
                                                .weight = 1000});
  REQUIRE(reversed.rank() == kRanks - 1 - rank && reversed.size() == kRanks);
  const huddle::Group half = reversed.split(rank / 2, rank, "half");
  REQUIRE(half.rank() == rank % 2 && half.size() == 2);

  huddle::Group group = huddle::Group::join({.name = "doomed", .store_url = url});
  const Ints own{rank};
  Ints all(rank == 1 ? kRanks + 1 : kRanks);
  REQUIRE(fails(HUDDLE_ERROR_ARGUMENT, 1, [&] { group.allgather(own, all); }));
  world.barrier();
  REQUIRE(fails(HUDDLE_ERROR_MISMATCH, 1, [&] { group.allreduce(all); }));

  huddle::Group survivors = group.shrink();
  REQUIRE(survivors.size() == kRanks);
  world.barrier();
  if (rank == 3) survivors.abort();
  REQUIRE(fails(HUDDLE_ERROR_ABORTED, 3, [&] { survivors.barrier(); }));
  world.barrier();
  group.leave();
}

}  // namespace

int main() {
  try {
    huddle::Group world = huddle::Group::join();
    REQUIRE(world.size() == kRanks);
    use_even_collectives(world);
    use_uneven_collectives(world);
    use_coalesced_and_sparse_collectives(world);
    use_requests(world);
    use_stores();
    use_groups_and_failures(world);
    std::printf("rank %d: all is well\n", world.rank());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
