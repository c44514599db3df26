// Tests of what every kind of store must do, and of store handles.
#include <thread>

#include "tests/harness/test_store.h"

namespace huddle::harness {
namespace {

using namespace std::chrono_literals;

class EveryStore : public testing::TestWithParam<StoreKind> {
 protected:
  TestStore backend_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, EveryStore, kEveryStoreKind, store_kind_name);

TEST_P(EveryStore, ValuesOfAnySizeComeBackWholeThroughAnotherHandle) {
  const Store writer = backend_.open();
  const Store reader = backend_.open();
  for (const std::size_t size : {0, 1, 4096, 70'001, 9'000'000, 2}) {
    std::string value(size, '\0');
    for (std::size_t i = 0; i < size; ++i) value[i] = static_cast<char>(i * i / 7);
    writer.set("key", value);
    EXPECT_TRUE(reader.wait_get("key", kAtOnce) == value) << size;
    EXPECT_TRUE(reader.wait_get("key", -1ms) == value) << size;
  }
}

TEST_P(EveryStore, KeysThatLookAlikeAreDistinct) {
  const Store store = backend_.open();
  const std::string stem(1000, 'k');
  const std::string keys[] = {"", "a/b", "a_b", "../a", "a\r\nb", stem + "1", stem + "2"};
  for (const auto& key : keys) store.set(key, key + "\r\n");
  for (const auto& key : keys) EXPECT_EQ(store.wait_get(key, kAtOnce), key + "\r\n");
}

TEST_P(EveryStore, AWaitForAnAbsentKeyLastsItsTimeoutAndLeavesTheStoreUsable) {
  const Store store = backend_.open();
  for (const auto timeout : {0ms, 1ms, 150ms}) {
    const Time start = Clock::now();
    EXPECT_EQ(store.wait_get("key", timeout), std::nullopt);
    EXPECT_GE(Clock::now() - start, timeout);
  }
  store.set("key", "late");
  EXPECT_EQ(store.wait_get("key", kAtOnce), "late");
}

TEST_P(EveryStore, ARemovedKeyIsGoneUnlessTheStoreCannotRemove) {
  const Store store = backend_.open();
  store.set("key", "value");
  store.remove("key");
  store.remove("key");
  EXPECT_EQ(store.wait_get("key", kAtOnce).has_value(), GetParam() == StoreKind::kCallbacks);
}

TEST_P(EveryStore, WaitingThreadsHoldUpNoSetAndAllWake) {
  const Store store = backend_.open();
  constexpr int kThreads = 8;
  constexpr int kRounds = 10;
  std::vector<std::jthread> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads[thread] = std::jthread([&, thread] {
      for (int round = 0; round < kRounds; ++round) {
        store.set(concat("ready/", round, "/", thread), "");
        ASSERT_EQ(store.wait_get(concat("go/", round), kWaitTimeout), concat(round));
      }
    });
  }
  for (int round = 0; round < kRounds; ++round) {
    for (int thread = 0; thread < kThreads; ++thread) {
      ASSERT_EQ(store.wait_get(concat("ready/", round, "/", thread), kWaitTimeout), "");
    }
    store.set(concat("go/", round), concat(round));
  }
}

TEST_P(EveryStore, AReaderSeesTheOldValueOrTheNewOne) {
  const Store store = backend_.open();
  const std::string values[] = {std::string(100'000, 'a'), std::string(50'000, 'b')};
  store.set("key", values[0]);
  const std::jthread writer([&] {
    for (int i = 0; i < 100; ++i) store.set("key", values[i % 2]);
  });
  for (int i = 0; i < 100; ++i) {
    const auto seen = store.wait_get("key", kAtOnce);
    ASSERT_TRUE(seen == values[0] || seen == values[1]);
  }
}

TEST_P(EveryStore, PrefixesKeepKeysApartAndTheirBaseAlive) {
  const Store a = backend_.open().with_prefix("a");
  const Store ab = backend_.open().with_prefix("ab");
  a.set("bc", "first");
  ab.set("c", "second");
  a.with_prefix("b").set("c", "third");
  const Store base = backend_.open();
  EXPECT_EQ(base.wait_get("a/bc", kAtOnce), "first");
  EXPECT_EQ(base.wait_get("ab/c", kAtOnce), "second");
  EXPECT_EQ(base.wait_get("a/b/c", kAtOnce), "third");
}

TEST_P(EveryStore, AForkedChildIsRefusedAndHarmsNothing) {
  Store store = backend_.open();
  store.set("key", "parent");
  const auto child = [&] {
    expect_error(HUDDLE_ERROR_ARGUMENT, "forked from", [&] { store.set("key", "child"); });
    store = Store();
  };
  EXPECT_EQ(Process(child).wait(), 0);
  EXPECT_EQ(store.wait_get("key", kAtOnce), "parent");
}

TEST(Callbacks, TheContextIsDestroyedOnceAfterItsLastUser) {
  const TestStore backend(StoreKind::kFile);
  CallbackCounts counts;
  Store made = through_callbacks(backend.open(), &counts);
  Store copy = made;
  Store view = made.with_prefix("view");
  made = Store();
  copy.set("view/key", "value");
  copy = Store();
  EXPECT_EQ(view.wait_get("key", kAtOnce), "value");
  EXPECT_EQ(counts.destructions, 0);
  view = Store();
  EXPECT_EQ(counts.destructions, 1);
}

TEST(Callbacks, AFailureIsReportedInTheCallersWords) {
  const Store store = through_callbacks(Store());
  expect_error(HUDDLE_ERROR_STORE, "set callback failed for \"key\": huddle_store_set was passed",
               [&] { store.set("key", ""); });
}

TEST(Callbacks, AWaitThatGivesUpEarlyIsRepeated) {
  int calls = 0;
  huddle_store_callbacks callbacks = HUDDLE_STORE_CALLBACKS_INIT;
  callbacks.context = &calls;
  callbacks.set = [](void*, const char*, const void*, std::size_t) { return HUDDLE_OK; };
  callbacks.wait_get = [](void* context, const char*, std::int64_t, void**, std::size_t*) {
    return ++*static_cast<int*>(context) < 3 ? HUDDLE_ERROR_TIMEOUT : HUDDLE_OK;
  };
  EXPECT_EQ(Store::from_callbacks(callbacks).wait_get("key", kWaitTimeout), "");
  EXPECT_EQ(calls, 3);
}

TEST(Callbacks, AnIncompleteStructIsRefusedAndKeepsItsContext) {
  huddle_store_callbacks callbacks = HUDDLE_STORE_CALLBACKS_INIT;
  callbacks.destroy = [](void*) { ADD_FAILURE() << "destroyed"; };
  const auto make = [&] { Store::from_callbacks(callbacks); };
  expect_error(HUDDLE_ERROR_ARGUMENT, "NULL as its set callback", make);
  callbacks.struct_size = 0;
  expect_error(HUDDLE_ERROR_ARGUMENT, "struct_size is 0", make);
}

TEST(StoreHandles, NullArgumentsAreRefusedByName) {
  const TestStore backend(StoreKind::kFile);
  const Store store = backend.open();
  const auto refused = [](huddle_status status, const char* words) {
    expect_failure(status, HUDDLE_ERROR_ARGUMENT, -1, words);
  };
  huddle_store* made = store.handle();
  std::size_t size = 0;
  refused(huddle_store_open(nullptr, 0, &made), "^huddle_store_open was passed NULL as its url");
  EXPECT_EQ(made, nullptr);
  refused(huddle_store_host("tcp://127.0.0.1:0", nullptr), "its store");
  refused(huddle_store_with_prefix(store.handle(), nullptr, &made), "its prefix");
  refused(huddle_store_from_callbacks(nullptr, &made), "its callbacks");
  refused(huddle_store_set(store.handle(), "key", nullptr, 1), "^huddle_store_set .* its value");
  refused(huddle_store_wait_get(store.handle(), "key", 0, nullptr, &size), "its value");
  refused(huddle_store_remove(store.handle(), nullptr), "its key");
  EXPECT_OK(huddle_store_set(store.handle(), "key", nullptr, 0));
}

TEST(StoreUrls, BadOnesAreRefusedWithoutTheirPasswords) {
  for (const char* url : {"",
                          "localhost:1",
                          "file://relative",
                          "ftp://localhost:1",
                          "tcp://",
                          "tcp://localhost",
                          "tcp://:1",
                          "tcp://localhost:",
                          "tcp://localhost:0",
                          "tcp://localhost:65536",
                          "tcp://localhost:-1",
                          "tcp://localhost:1x",
                          "tcp://localhost:1/x",
                          "tcp://::1:1",
                          "tcp://[::1",
                          "tcp://[::1]1",
                          "tcp://me:sesame@localhost:1",
                          "redis://",
                          "redis://me:sesame",
                          "redis://me:sesame@",
                          "redis://:sesame@localhost:1/x",
                          "redis://localhost:1?password=sesame",
                          "rediss://:sesame@localhost:1"}) {
    const std::string words =
        expect_error(HUDDLE_ERROR_ARGUMENT, "HUDDLE_STORE", [&] { Store::open(url, kAtOnce); });
    EXPECT_EQ(words.find("sesame"), std::string::npos) << words;
  }
  expect_error(HUDDLE_ERROR_ARGUMENT, "only tcp://", [] { Store::host("redis://localhost:1"); });
}

}  // namespace
}  // namespace huddle::harness
