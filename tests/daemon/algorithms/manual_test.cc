// Checks the tables of docs/algorithms.md against the real plans.
#include <algorithm>
#include <bit>
#include <fstream>
#include <set>
#include <sstream>

#include <gtest/gtest.h>

#include "tests/daemon/algorithms/checker.h"
#include "tests/daemon/algorithms/formula.h"

namespace huddle::daemon {
namespace {

using shm::Collective;
using Row = std::vector<std::string>;

/// The rows of the table whose header starts as given, without code marks or padding.
std::vector<Row> table(std::string_view header) {
  std::ifstream manual(HUDDLE_ALGORITHMS_MANUAL);
  std::string line;
  while (std::getline(manual, line) && !line.starts_with(header)) continue;
  std::getline(manual, line);

  std::vector<Row> rows;
  while (std::getline(manual, line) && line.starts_with('|')) {
    std::erase(line, '`');
    std::istringstream cells(line.substr(1));
    Row& row = rows.emplace_back();
    for (std::string cell; std::getline(cells, cell, '|');)
      row.push_back(cell.substr(1, cell.size() - 2));
  }
  return rows;
}

/// Computes the variables of the manual's formulas from the definitions that it gives.
Formula::Variables letters(int nodes, int ranks_per_node, int base) {
  int cube = 1;
  int digits = 0;
  for (int power = 1, exponent = 0; power <= nodes; power *= base, ++exponent) {
    for (int top = 1; top < base && top * power <= nodes; ++top) {
      cube = top * power;
      digits = top == 1 ? exponent : exponent + 1;
    }
  }
  return {{'P', nodes},
          {'k', ranks_per_node},
          {'Q', cube},
          {'D', digits},
          {'G', cube < nodes ? 1 : 0},
          {'L', std::bit_width(static_cast<unsigned>(nodes - 1))}};
}

/// Picks the formula for this number of nodes from a cell such as "3(P-1); on 2 nodes, 2".
std::string_view case_for(std::string_view cases, int nodes) {
  constexpr std::string_view kException = "; on 2 nodes, ";
  const std::size_t at = cases.find(kException);
  return nodes == 2 && at != std::string_view::npos ? cases.substr(at + kException.size())
                                                    : cases.substr(0, at);
}

void expect_cost(const Row& row, Algorithm algorithm, int nodes, int ranks_per_node, int base) {
  Formula::Variables variables = letters(nodes, ranks_per_node, base);
  Scenario scenario{interleaved(nodes, ranks_per_node),
                    algorithm.collective,
                    {algorithm.name, algorithm.name == HUDDLE_ALGORITHM_BCUBE ? base : 0}};
  if (scenario.traits().has_root()) scenario.root = Rank{scenario.placement.ranks() / 2};

  // Use the fewest elements that the formula's divisor divides evenly.
  const bool blocks = scenario.traits().has_blocks();
  double count = 1;
  if (!blocks && row[3].find("/P") != std::string::npos) count = variables['P'];
  if (!blocks && row[3].find("/Q") != std::string::npos) count = variables['Q'];
  scenario.counts.assign(scenario.counts_needed(), static_cast<std::uint64_t>(count));
  variables['S'] = blocks ? scenario.placement.ranks() : count;

  SCOPED_TRACE(scenario.describe());
  const Cost cost = check(scenario, scenario.plans());
  EXPECT_EQ(cost.steps, Formula::evaluate(case_for(row[2], nodes), variables)) << "steps";
  EXPECT_EQ(cost.sent, Formula::evaluate(row[3], variables)) << "sent";
  EXPECT_EQ(cost.received, Formula::evaluate(row[4], variables)) << "received";
}

class EveryCost : public testing::TestWithParam<Algorithm> {};

TEST_P(EveryCost, IsWhatTheManualSaysOnUpTo1024Nodes) {
  const Algorithm algorithm = GetParam();
  const std::vector<Row> rows = table("| collective | algorithm | steps | sent | received |");
  const auto row = std::find_if(rows.begin(), rows.end(), [&](const Row& cells) {
    return cells.at(0) == shm::name(algorithm.collective) &&
           cells.at(1) == shm::name(algorithm.name);
  });
  ASSERT_NE(row, rows.end());

  const std::vector<int> bases =
      algorithm.name == HUDDLE_ALGORITHM_BCUBE ? std::vector{3, 4, 10} : std::vector{2};
  for (const int nodes : node_counts()) {
    if (nodes == 1) continue;
    for (const int base : bases) {
      expect_cost(*row, algorithm, nodes, 1, base);
      if (nodes <= 33) expect_cost(*row, algorithm, nodes, 3, base);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Manual, EveryCost, testing::ValuesIn(all_algorithms()),
                         [](const auto& test) { return test.param.describe(); });

/// Picks the algorithm for this size from a cell such as "tree to 2 MiB, then chain".
std::string algorithm_for(const std::string& choices, std::uint64_t bytes) {
  std::istringstream words(choices);
  for (std::string algorithm; words >> algorithm;) {
    if (algorithm == "then") continue;
    std::string to;
    std::uint64_t limit = 0;
    std::string unit;
    if (!(words >> to >> limit >> unit)) return algorithm;
    if (bytes <= limit << (unit == "KiB," ? 10 : 20)) return algorithm;
  }
  return "";
}

/// Whether a cell such as "any", "2", "3 to 8" or "over 8" includes this number of nodes.
bool includes(const std::string& range, int nodes) {
  if (range == "any") return true;
  if (range.starts_with("over ")) return nodes > std::stoi(range.substr(5));
  return std::stoi(range) <= nodes && nodes <= std::stoi(range.substr(range.rfind(' ') + 1));
}

TEST(Manual, SaysWhatAutoChooses) {
  const std::vector<Row> rows = table("| collective | nodes | algorithm |");
  std::set<Collective> collectives;
  for (const Algorithm algorithm : all_algorithms()) collectives.insert(algorithm.collective);

  for (const Collective collective : collectives) {
    for (int nodes = 2; nodes <= 1025; ++nodes) {
      SCOPED_TRACE(concat(shm::name(collective), " on ", nodes, " nodes"));
      const auto row = std::find_if(rows.begin(), rows.end(), [&](const Row& cells) {
        return cells.at(0) == shm::name(collective) && includes(cells.at(1), nodes);
      });
      ASSERT_NE(row, rows.end());
      for (std::uint64_t size = 1 << 10; size <= std::uint64_t{1} << 32; size *= 2) {
        for (const std::uint64_t bytes : {size, size + 1}) {
          ASSERT_EQ(shm::name(choose_algorithm({}, collective, bytes, nodes).algorithm),
                    algorithm_for(row->at(2), bytes))
              << bytes << " bytes";
        }
      }
    }
  }
}

}  // namespace
}  // namespace huddle::daemon
