#include "cli/report/charts.h"

#include <algorithm>
#include <cmath>

#include "cli/report/html.h"
#include "diagnosis/format.h"

namespace huddle::cli {
namespace {

using diagnosis::Record;
using Part = RankCalls::Part;
using Row = RankCalls::Row;
using Span = RankCalls::Span;

// In the SVG's own units. A row has a label, then the plot, then a remark.
constexpr double kWidth = 1100;
constexpr double kPlotLeft = 150;
constexpr double kPlotRight = 660;
constexpr double kRemarkLeft = kPlotRight + 14;
constexpr double kRowHeight = 22;
constexpr double kAxisHeight = 24;

/// The frame that both charts share: the ranks' labels and the time axis.
class Chart {
 public:
  Chart(const Record& record, const RankCalls& calls, Span window, std::string_view title)
      : window_{window.from, std::max(window.to, window.from + 1000)} {
    const double bottom = top_of(calls.rows.size());
    add("<svg viewBox='0 0 {} {}' role=img aria-label='{}'>", kWidth, bottom + kAxisHeight, title);
    for (std::size_t row = 0; row < calls.rows.size(); ++row) {
      const Record::Rank& rank = *calls.rows[row].rank;
      const bool is_culprit = rank.role == "culprit";
      add("<rect class='{}' x=0 y={} width={} height={} />", is_culprit ? "marked" : "stripe",
          top_of(row), kWidth, kRowHeight - 1);
      add("<svg y={} width={} height={}><text x=4 y=15 class='{}'>rank {} <tspan "
          "class=dim>{}</tspan>"
          "<title>pid {} on {}</title></text></svg>",
          top_of(row), kPlotLeft - 8, kRowHeight, is_culprit ? "culprit" : "", rank.rank,
          escaped(record.hosts[rank.host]), rank.pid, escaped(record.hosts[rank.host]));
    }
    add_axis(bottom);
  }

  template <class... Values>
  void add(fmt::format_string<Values...> format, Values&&... values) {
    svg_ += fmt::format(format, std::forward<Values>(values)...);
  }
  /// Even the shortest span is wide enough to see.
  void add_bar(std::size_t row, Span span, std::string_view colour, double opacity,
               std::string_view tip) {
    if (span.to <= window_.from) return;
    const double left = std::min(x_of(span.from), kPlotRight - 1);
    add("<rect x={:.1f} y={} width={:.1f} height={} fill='{}' "
        "opacity={:.2f}><title>{}</title></rect>",
        left, top_of(row) + 3, std::max(x_of(span.to) - left, 1.5), kRowHeight - 7, colour, opacity,
        escaped(tip));
  }
  void add_remark(std::size_t row, std::string_view style, std::string_view text) {
    add("<text x={} y={} class='{}'>{}<title>{}</title></text>", kRemarkLeft, top_of(row) + 15,
        style, escaped(text), escaped(text));
  }
  std::string finish() const { return svg_ + "</svg>"; }

 private:
  static double top_of(std::size_t row) { return static_cast<double>(row) * kRowHeight; }

  double x_of(std::int64_t time) const {
    const double share = seconds(time - window_.from) / seconds(window_.to - window_.from);
    return kPlotLeft + std::clamp(share, 0.0, 1.0) * (kPlotRight - kPlotLeft);
  }

  /// Ticks are at 1, 2 or 5 times a power of ten, and count back from the window's end.
  void add_axis(double bottom) {
    const std::int64_t length = window_.to - window_.from;
    std::int64_t step = 1000;
    for (int i = 0; length / step > 6; ++i) step = i % 3 == 1 ? step / 2 * 5 : step * 2;
    for (std::int64_t before = 0; before <= length; before += step) {
      const double x = x_of(window_.to - before);
      add("<line x1={0:.1f} x2={0:.1f} y1=0 y2={1} class=grid />"
          "<text x={0:.1f} y={2} text-anchor=middle class=dim>{3}</text>",
          x, bottom + 3, bottom + 16, before == 0 ? "0" : "&minus;" + format_time(before));
    }
    add("<text x={} y={} class=dim>0 is {} before the record was made</text>", kRemarkLeft,
        bottom + 16, format_time(std::max<std::int64_t>(-window_.to, 0)));
  }

  const Span window_;
  std::string svg_;
};

std::string describe_call(const Record& record, const Record::Call& call) {
  const std::string what =
      call.number != 0 ? fmt::format("{} #{}", call.op, call.number)
                       : fmt::format("{} {} {}", call.op, call.op == "send" ? "to" : "from",
                                     call.peer < 0 ? "any rank" : concat("rank ", call.peer));
  return fmt::format("{} in {}", what, quote(record.groups[call.group].name));
}

/// From the start of the newest `most` parts until the last thing that any rank did. A few early
/// calls of a quiet group would stretch it, and are left out.
Span window_of(const RankCalls& calls, std::size_t most) {
  std::vector<std::int64_t> starts;
  std::int64_t end = INT64_MIN;
  for (const Row& row : calls.rows) {
    for (const Part& part : row.parts) {
      starts.push_back(part.start);
      end = std::max(end, part.has_succeeded() ? part.call->end : part.start);
    }
  }
  if (starts.empty()) return {-1'000'000, 0};
  std::ranges::sort(starts, std::greater());
  return {starts[std::min(most, starts.size() - starts.size() / 50) - 1], end};
}

/// What the rank was doing when the record was made.
std::string describe_end(const Record& record, const Row& row) {
  const Part* open = nullptr;
  for (const Part& part : row.parts) {
    if (part.call->status == "pending" && (open == nullptr || part.start < open->start))
      open = &part;
  }
  if (open != nullptr) {
    return fmt::format("waits {} for {}", format_time(open->call->end - open->start),
                       describe_call(record, *open->call));
  }
  if (row.parts.empty()) return "no call is known";
  const Part& last = row.parts.back();
  const std::string call = describe_call(record, *last.call);
  if (last.has_succeeded()) return fmt::format("last call: {}", call);
  return fmt::format("failed after {}: {}", format_time(last.call->end - last.start), call);
}

}  // namespace

std::vector<std::string_view> group_colours(const Record& record) {
  std::map<std::string, std::size_t> numbers;
  std::vector<std::string_view> colours;
  colours.reserve(record.groups.size());
  for (const Record::Group& group : record.groups) {
    colours.push_back(colour_of(numbers.emplace(group.name, numbers.size()).first->second));
  }
  return colours;
}

std::string timeline(const Record& record, const RankCalls& calls) {
  constexpr std::size_t kCallsPerRow = 48;
  const Span window = window_of(calls, kCallsPerRow * calls.rows.size());
  const std::vector<std::string_view> colours = group_colours(record);
  Chart chart(record, calls, window, "Timeline by rank");
  for (std::size_t row = 0; row < calls.rows.size(); ++row) {
    const Row& own = calls.rows[row];
    for (const Part& part : own.parts) {
      const Record::Call& call = *part.call;
      const std::string tip =
          fmt::format("{}: {}, {}, {}", describe_call(record, call), format_size(call.bytes),
                      call.status, format_time(call.end - part.start));
      const std::int64_t waited_until = part.has_succeeded() ? part.all_in : call.end;
      if (waited_until > part.start) {
        chart.add_bar(row, {part.start, waited_until}, colours[call.group], 0.3, tip);
      }
      if (part.has_succeeded())
        chart.add_bar(row, {part.all_in, call.end}, colours[call.group], 1, tip);
    }
    const std::string& role = own.rank->role;
    chart.add_remark(row, role == "culprit" ? "culprit" : "",
                     (role.empty() ? "" : role + " \u00b7 ") + describe_end(record, own));
  }
  return chart.finish();
}

std::string heat_map(const Record& record, const RankCalls& calls) {
  constexpr std::int64_t kColumns = 40;
  const Span window = window_of(calls, SIZE_MAX);
  const std::int64_t width = std::max<std::int64_t>((window.to - window.from) / kColumns, 1);
  Chart chart(record, calls, window, "Lateness by rank");
  for (std::size_t row = 0; row < calls.rows.size(); ++row) {
    std::int64_t total = 0;
    for (std::int64_t column = 0; column < kColumns; ++column) {
      const Span cell{window.from + column * width, window.from + (column + 1) * width};
      std::int64_t late = 0;
      for (const Span& span : calls.rows[row].late) {
        late +=
            std::max<std::int64_t>(std::min(span.to, cell.to) - std::max(span.from, cell.from), 0);
      }
      total += late;
      const double share = seconds(late) / seconds(width);
      if (share < 0.005) continue;
      chart.add_bar(
          row, cell, "#b91c1c", share,
          fmt::format("late for {}, or {:.0f}% of this time", format_time(late), 100 * share));
    }
    chart.add_remark(row, "",
                     fmt::format("late for {} in all ({:.0f}%)", format_time(total),
                                 100 * seconds(total) / seconds(width * kColumns)));
  }
  return chart.finish();
}

}  // namespace huddle::cli
