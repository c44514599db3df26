#include "daemon/cuda/helper/steps.h"

#include <algorithm>
#include <set>

namespace huddle::daemon::cuda {
namespace {

using StreamKind = HelperDevice::StreamKind;

/// A GPU takes a share of a fold only if it has at least this many elements.
constexpr std::uint64_t kSmallestShare = 64 << 10;

std::vector<Mark> start_copy(HandleTable& holdings, const Run& step) {
  const Run::Place& source = step.sources.at(0);
  HelperDevice* from = holdings.home_of(source.id);
  std::set<std::pair<HelperDevice*, StreamKind>> used;
  for (const Run::Place& destination : step.destinations) {
    if (destination == source) continue;
    HelperDevice* to = holdings.home_of(destination.id);
    HelperDevice* card = to != nullptr ? to : from;
    if (card == nullptr) throw StatusError(HUDDLE_ERROR_SYSTEM, "a copy involves no GPU");
    const StreamKind track = to == nullptr     ? StreamKind::kToHost
                             : from == nullptr ? StreamKind::kFromHost
                                               : StreamKind::kOnDevice;
    card->copy(track, holdings.address(destination, *card, /*for_kernel=*/false),
               holdings.address(source, *card, /*for_kernel=*/false), step.count);
    used.emplace(card, track);
  }
  std::vector<Mark> marks;
  marks.reserve(used.size());
  for (const auto& [card, track] : used) marks.push_back({card, card->mark(track)});
  return marks;
}

std::vector<HelperDevice*> cards_of(HandleTable& holdings, const Run& step) {
  std::vector<HelperDevice*> cards;
  for (const auto* side : {&step.destinations, &step.sources}) {
    for (const Run::Place& place : *side) {
      HelperDevice* card = holdings.home_of(place.id);
      if (card != nullptr && std::count(cards.begin(), cards.end(), card) == 0) {
        cards.push_back(card);
      }
    }
  }
  return cards;
}

/// Each GPU folds one range of all the buffers, so every link between them carries an equal part.
std::vector<Mark> start_fold(HandleTable& holdings, const Run& step, const GpuStep::Fold& how) {
  const std::vector<HelperDevice*> cards = cards_of(holdings, step);
  const std::size_t shares = std::min(cards.size(), std::max(step.count / kSmallestShare, 1UL));
  std::vector<Mark> marks;
  for (std::size_t share = 0; share < shares; ++share) {
    HelperDevice& card = *cards[share];
    kernels::DeviceFold launch{};
    const auto fill = [&](auto& pointers, const std::vector<Run::Place>& places) {
      for (std::size_t i = 0; i < places.size(); ++i) {
        pointers[i] = gpu::pointer_to(holdings.address(places[i], card, /*for_kernel=*/true));
      }
      return std::span(pointers, places.size());
    };
    std::copy_n(how.scales.begin(), std::min(how.scales.size(), step.sources.size()),
                launch.scales);
    const auto edge = [&](std::size_t it) {
      return it == shares ? step.count : step.count / shares / 4096 * 4096 * it;
    };
    launch.pass =
        kernels::pass_of({how.reduction, how.from, how.to, fill(launch.sources, step.sources),
                          launch.scales, fill(launch.destinations, step.destinations)},
                         edge(share), edge(share + 1));
    card.fold(launch);
    marks.push_back({&card, card.mark(StreamKind::kOnDevice)});
  }
  return marks;
}

}  // namespace

std::vector<Mark> start_step(HandleTable& holdings, const Run& step) {
  return step.fold ? start_fold(holdings, step, *step.fold) : start_copy(holdings, step);
}

}  // namespace huddle::daemon::cuda
