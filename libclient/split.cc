// The parent group stands in for the store: an allgather tells every rank what the others asked
// for, and each works out its new roster from the parent's.
#include "libclient/split.h"

#include <cstring>

#include "libclient/arguments.h"

namespace huddle::client {
namespace {

using shm::concat;
using shm::Error;

struct Wish {
  std::int32_t color = 0;
  std::int32_t key = 0;
  /// The new group takes its rank 0's.
  shm::Token secret;
  std::array<char, shm::kMaxNameBytes + 8> name{};
};

/// Runs a collective on the parent. With a `fault`, it fails on every rank instead.
void meet(Group& parent, const std::optional<Error>& fault, shm::Collective collective,
          const void* in = nullptr, void* out = nullptr, std::size_t bytes = 0) {
  const auto call = std::make_shared<Call>();
  const Caller caller{parent.rank(), parent.size()};
  describe(*call, {.collective = collective, .dtype = HUDDLE_UINT8}, caller);
  if (fault) {
    call->rejection =
        Error(fault->status, concat("rank ", caller.rank, ": ", fault->message), caller.rank);
  } else if (bytes != 0) {
    describe_plain(*call, caller, in, out, bytes);
  }
  parent.submit(call, /*block=*/true);
  if (call->error) throw Error(*call->error);
}

std::optional<Error> fault_of(const auto& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

Wish make_wish(const Group& parent, const SplitArguments& arguments) {
  if (!arguments.has_place_for_result) reject("huddle_split was passed NULL as its result");
  Wish wish{arguments.color, arguments.key, shm::Token::random()};
  const std::string suffix = concat("/", arguments.color);
  const std::string name =
      arguments.name != nullptr
          ? arguments.name
          : parent.roster().name.substr(0, shm::kMaxNameBytes - suffix.size()) + suffix;
  if (name.size() > shm::kMaxNameBytes) {
    reject("the name has ", name.size(), " bytes, but the limit is ", shm::kMaxNameBytes);
  }
  name.copy(wish.name.data(), name.size());
  return wish;
}

/// The parent's ranks that have the color, in their new order.
std::vector<shm::Rank> members_of(const std::vector<Wish>& wishes, int color) {
  std::vector<shm::Rank> members;
  for (std::size_t rank = 0; rank < wishes.size(); ++rank) {
    if (wishes[rank].color == color) members.push_back(static_cast<shm::Rank>(rank));
  }
  std::stable_sort(members.begin(), members.end(), [&](shm::Rank a, shm::Rank b) {
    return wishes[index(a)].key < wishes[index(b)].key;
  });
  return members;
}

}  // namespace

std::shared_ptr<Group> split(Group& parent, const SplitArguments& arguments) {
  try {
    Wish own;
    std::shared_ptr<Connection> daemon;
    auto fault = fault_of([&] {
      own = make_wish(parent, arguments);
      if (own.color >= 0) daemon = parent.daemon().open_another([&] { parent.require_daemon(); });
    });
    std::vector<Wish> wishes(parent.roster().ranks.size());
    meet(parent, fault, shm::Collective::kAllgather, &own, wishes.data(), sizeof own);

    const std::vector<shm::Rank> members = members_of(wishes, own.color);
    const auto rank = static_cast<int>(
        std::find(members.begin(), members.end(), shm::Rank{parent.rank()}) - members.begin());
    std::optional<Attachment> attachment;
    const auto attach = [&] {
      const Wish& first = wishes[index(members.front())];
      const std::string name(first.name.data(), strnlen(first.name.data(), shm::kMaxNameBytes));
      attachment.emplace(*daemon, parent.roster().subset(members, first.secret, name), rank,
                         parent.timeout_ms());
    };
    if (daemon && rank == 0) fault = fault_of(attach);
    meet(parent, fault, shm::Collective::kBarrier);
    if (daemon && rank != 0) fault = fault_of(attach);
    // The new group cannot see the death of a rank that has not attached, but the parent can.
    meet(parent, fault, shm::Collective::kBarrier);
    if (!daemon) return nullptr;
    Admission admission = std::move(*attachment).await_everyone();
    return std::make_shared<Group>(std::move(admission), std::move(daemon), parent.habits());
  } catch (const Error& error) {
    // To the new group, a rank that gives up because the parent has failed looks dead too.
    const auto root = error.status == HUDDLE_ERROR_RANK_LOST
                          ? parent.await_failure(shm::Clock::now() + std::chrono::milliseconds(500))
                          : std::nullopt;
    throw root.value_or(error).about("splitting group " + shm::quote(parent.roster().name));
  }
}

}  // namespace huddle::client
