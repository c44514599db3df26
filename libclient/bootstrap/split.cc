// The parent group stands in for the store: an allgather tells every rank what the others asked
// for, and each works out its new roster from the parent's.
#include "libclient/bootstrap/split.h"

#include <algorithm>
#include <cstring>

#include "libclient/bootstrap/attach.h"
#include "libclient/call/arguments.h"

namespace huddle::client {
namespace {

struct SplitInfo {
  std::int32_t color = 0;
  std::int32_t key = 0;
  /// The new group uses the secret of its rank 0.
  Token secret;
  std::array<char, shm::kMaxNameBytes + 8> name{};
};

/// Keeps a split's collectives from matching the program's own on a rank that is not splitting.
constexpr std::uint64_t kSplitDigest = 0x5b117;

/// Runs a collective on the parent. With a `fault`, it fails on every rank instead.
void run_on_parent(Group& parent, const std::optional<StatusError>& fault,
                   const Arguments& arguments, const void* in, void* out, std::size_t count) {
  const auto call = std::make_shared<QueuedCall>();
  const Caller caller{parent.rank(), parent.size()};
  describe(*call, arguments, caller);
  if (fault) {
    call->rejection = std::make_unique<StatusError>(
        fault->status, concat("rank ", caller.rank, ": ", fault->message), caller.rank);
  } else {
    describe_plain(*call, caller, in, out, count);
    call->signature.digest = kSplitDigest;
  }
  parent.submit(call, /*block=*/true);
  if (call->error) throw StatusError(*call->error);
}

/// If no rank of the parent has a fault, returns on all. Otherwise it throws the same fault on all,
/// preferring one that a rank reports about itself. Culprits are numbered as ranks of the parent.
void agree(Group& parent, const std::optional<StatusError>& fault) {
  const int size = parent.size();
  const std::int32_t own = !fault                            ? 2 * size
                           : fault->culprit == parent.rank() ? parent.rank()
                                                             : size + parent.rank();
  std::vector<std::int32_t> all(parent.roster().ranks.size());
  run_on_parent(parent, {}, {.collective = shm::Collective::kAllgather, .dtype = HUDDLE_INT32},
                &own, all.data(), 1);
  const std::int32_t first = std::ranges::min(all);
  if (first == 2 * size) return;
  shm::Completion completion{};
  if (fault) completion.set(*fault);
  run_on_parent(
      parent, {},
      {.collective = shm::Collective::kBroadcast, .dtype = HUDDLE_UINT8, .root = first % size},
      &completion, &completion, sizeof completion);
  throw completion.get();
}

std::optional<StatusError> fault_of(const auto& action) {
  try {
    action();
  } catch (const StatusError& error) {
    return error;
  }
  return std::nullopt;
}

SplitInfo make_split_info(const Group& parent, const SplitArguments& arguments) {
  if (!arguments.has_place_for_result) reject("huddle_split was passed NULL as its result");
  SplitInfo info{arguments.color, arguments.key, Token::random()};
  const std::string suffix = concat("/", arguments.color);
  const std::string name =
      arguments.name != nullptr
          ? arguments.name
          : parent.roster().name.substr(0, shm::kMaxNameBytes - suffix.size()) + suffix;
  if (name.size() > shm::kMaxNameBytes) {
    reject("the name has ", name.size(), " bytes, but the limit is ", shm::kMaxNameBytes);
  }
  name.copy(info.name.data(), name.size());
  return info;
}

/// The parent's ranks that have the color, in their new order.
std::vector<shm::Rank> members_of(const std::vector<SplitInfo>& infos, int color) {
  std::vector<shm::Rank> members;
  for (std::size_t rank = 0; rank < infos.size(); ++rank) {
    if (infos[rank].color == color) members.push_back(static_cast<shm::Rank>(rank));
  }
  std::stable_sort(members.begin(), members.end(), [&](shm::Rank a, shm::Rank b) {
    return infos[index(a)].key < infos[index(b)].key;
  });
  return members;
}

/// Converts an error of the new group, so that its culprit is numbered as a rank of the parent.
StatusError translate_to_parent(const StatusError& error, const shm::Roster& part,
                                const std::vector<shm::Rank>& members, const Group& parent) {
  const auto culprit = static_cast<std::size_t>(error.culprit);
  if (culprit >= members.size()) {
    return shm::with_global_ranks(
        {error.status, concat("rank ", parent.rank(), ": ", error.message), parent.rank()},
        parent.roster().global_ranks);
  }
  StatusError translated = part.explain(error, "joining group " + quote(part.name));
  translated.culprit = static_cast<std::int32_t>(members[culprit]);
  return translated;
}

}  // namespace

std::shared_ptr<Group> split(Group& parent, const SplitArguments& arguments) {
  try {
    SplitInfo own;
    std::shared_ptr<Connection> daemon;
    auto fault = fault_of([&] {
      own = make_split_info(parent, arguments);
      if (own.color >= 0) daemon = parent.daemon().open_another([&] { parent.require_daemon(); });
    });
    std::vector<SplitInfo> infos(parent.roster().ranks.size());
    run_on_parent(parent, fault, {.collective = shm::Collective::kAllgather, .dtype = HUDDLE_UINT8},
                  &own, infos.data(), sizeof own);

    const std::vector<shm::Rank> members = members_of(infos, own.color);
    const auto rank = static_cast<int>(
        std::find(members.begin(), members.end(), shm::Rank{parent.rank()}) - members.begin());
    const SplitInfo& first = infos[index(members.front())];
    const shm::Roster roster = parent.roster().subset(
        members, first.secret, {first.name.data(), strnlen(first.name.data(), shm::kMaxNameBytes)});
    // All ranks of the parent agree after each step, so the split succeeds on all or on none.
    const auto step = [&](bool takes_part, const auto& action) {
      fault = daemon && takes_part ? fault_of(action) : std::nullopt;
      if (fault) fault = translate_to_parent(*fault, roster, members, parent);
      agree(parent, fault);
    };
    GroupOptions options = parent.options();
    options.origin.rank = rank;
    options.origin.size = static_cast<int>(members.size());
    options.origin.members.clear();
    options.origin.name = roster.name;
    std::optional<PendingAttach> pending_attach;
    const auto attach = [&] {
      pending_attach.emplace(daemon, shm::Attach{.roster = roster,
                                                 .rank = shm::Rank{rank},
                                                 .timeout_ms = options.timeout_ms,
                                                 .peer_timeout_ms = options.peer_timeout_ms});
    };
    std::shared_ptr<Group> part;
    step(rank == 0, attach);
    // The new group cannot see the death of a rank that has not attached, but the parent can.
    step(rank != 0, attach);
    step(true, [&] { part = std::move(*pending_attach).await_everyone(options, [] {}); });
    return part;
  } catch (const StatusError& error) {
    throw error.about("splitting group " + quote(parent.roster().name));
  }
}

}  // namespace huddle::client
