#include "cli/report/page.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include <fmt/chrono.h>

#include "cli/report/charts.h"
#include "cli/report/html.h"
#include "diagnosis/format.h"

namespace huddle::cli {
namespace {

using diagnosis::Record;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang=en>
<meta charset=utf-8>
<meta name=viewport content="width=device-width, initial-scale=1">
<meta http-equiv=Content-Security-Policy content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2937; background: #fff; max-width: 1100px;
       margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 }
h2 { font-size: 17px; margin: 26px 0 2px }
p { margin: 4px 0 8px }
.dim { color: #6b7280; fill: #6b7280 }
.cause { margin: 14px 0; padding: 8px 14px; border-left: 5px solid #6b7280; background: #f3f4f6 }
.cause.bad { border-color: #b91c1c; background: #fef2f2 }
.cause .first { font-size: 17px; font-weight: 600 }
.cause ul { margin: 4px 0 8px; padding-left: 20px }
svg text { font-size: 12px; fill: #1f2937 }
svg .dim { fill: #6b7280 }
svg .culprit { fill: #b91c1c; font-weight: 700 }
.stripe { fill: #f6f7f9 }
.marked { fill: #fef2f2 }
.grid { stroke: #d1d5db }
.key { margin-right: 14px; font-size: 13px }
.key i { display: inline-block; width: 11px; height: 11px; margin-right: 5px }
table { border-collapse: collapse; width: 100%; font-size: 14px }
th, td { padding: 3px 12px 3px 0; text-align: left; border-bottom: 1px solid #e5e7eb }
.number { text-align: right; font-variant-numeric: tabular-nums }
.bar { display: flex; height: 14px }
</style>
)";

std::string heading(const Record& record) {
  const std::time_t time = record.unix_time;
  std::tm utc{};
  const std::string when = gmtime_r(&time, &utc) != nullptr
                               ? fmt::format("{:%Y-%m-%d %H:%M:%S} UTC", utc)
                               : "an unknown time";
  const std::string title =
      escaped(fmt::format("Job {} {}", quote(record.job),
                          record.state == "failed" ? "has failed" : "was " + record.state));
  return fmt::format(
      "<title>{0}</title>\n<h1>{0}</h1>\n<p class=dim>{1} on {2}. Recorded on {3} at {4}. Id "
      "{5}{6}.</p>\n",
      title, counted(record.ranks.size(), "rank"), counted(record.hosts.size(), "node"),
      escaped(record.hosts.front()), when, escaped(record.id),
      record.identity.empty() || record.identity == record.job ? ""
                                                               : ", " + escaped(record.identity));
}

std::string cause_box(const Record& record) {
  std::string html;
  const auto add = [&](std::string_view label, std::string_view text) {
    if (text.empty()) return;
    html += fmt::format("<p{}>{}{}</p>", html.empty() ? " class=first" : "", label, escaped(text));
  };
  if (!record.was_stuck) add("Error: ", record.error);
  if (!record.root_cause.empty()) {
    add(html.empty() ? "" : "At that moment, ", record.root_cause.front());
    html += "<ul>";
    for (const std::string& line : std::span(record.root_cause).subspan(1)) {
      html += "<li>" + escaped(line) + "</li>";
    }
    html += "</ul>";
  }
  if (record.was_stuck) add("Error: ", record.error);
  add("Straggler: ", record.straggler);
  if (html.empty()) add("", "No rank was holding the job up.");
  if (const std::size_t missing = record.missing_hosts.size(); missing != 0) {
    html += fmt::format("<p class=dim>The calls of {}{} are missing.</p>",
                        escaped(record.hosts[record.missing_hosts.front()]),
                        missing > 1 ? " and of " + counted(missing - 1, "other node") : "");
  }
  return fmt::format("<div id=cause class='cause{}'>{}</div>\n",
                     record.state != "running" ? " bad" : "", html);
}

std::string group_legend(const Record& record) {
  constexpr std::size_t kMaxEntries = 14;
  const std::vector<std::string_view> colours = group_colours(record);
  std::set<std::string> seen;
  std::string html;
  for (std::size_t i = 0; i < record.groups.size() && seen.size() < kMaxEntries; ++i) {
    const std::string& name = record.groups[i].name;
    if (seen.insert(name).second) html += legend_entry(colours[i], name);
  }
  return html;
}

std::string phase_table(const Record& record) {
  struct Sums {
    std::uint64_t calls = 0;
    std::array<double, shm::kPhaseNames.size()> phases{};

    double total() const { return std::accumulate(phases.begin(), phases.end(), 0.0); }
  };
  std::map<std::pair<std::string, std::size_t>, Sums> rows;
  double longest = 0;
  for (const Record::Call& call : record.calls) {
    if (call.status != "ok") continue;
    Sums& sums = rows[{call.op, shm::size_class_of(call.bytes)}];
    ++sums.calls;
    for (std::size_t i = 0; i < sums.phases.size(); ++i) sums.phases[i] += seconds(call.phases[i]);
    longest = std::max(longest, sums.total());
  }
  if (rows.empty()) return "<p>No call has succeeded.</p>\n";

  const auto format_seconds = [](double time) {
    return format_time(std::llround(std::min(time, 1e9) * 1e9));
  };
  std::string html = "<p>";
  for (std::size_t i = 0; i < shm::kPhaseNames.size(); ++i)
    html += legend_entry(colour_of(i), shm::kPhaseNames[i]);
  html +=
      "</p><table><tr><th>call<th>size<th class=number>calls<th class=number>mean"
      "<th class=number>in all<th>most of it<th style='width:45%'>";
  for (const auto& [key, sums] : rows) {
    const double total = std::max(sums.total(), 1e-9);
    const auto* const largest = std::ranges::max_element(sums.phases);
    html += fmt::format(
        "<tr><td>{}<td>{}<td class=number>{}<td class=number>{}<td class=number>{}<td>{:.0f}% {}"
        "<td><div class=bar>",
        escaped(key.first), shm::kSizeClasses[key.second], sums.calls,
        format_seconds(total / static_cast<double>(sums.calls)), format_seconds(total),
        100 * *largest / total,
        shm::kPhaseNames[static_cast<std::size_t>(largest - sums.phases.begin())]);
    for (std::size_t i = 0; i < sums.phases.size(); ++i) {
      html += fmt::format("<div style='width:{:.2f}%;background:{}' title='{}: {}'></div>",
                          100 * sums.phases[i] / std::max(longest, total), colour_of(i),
                          shm::kPhaseNames[i], format_seconds(sums.phases[i]));
    }
    html += "</div>";
  }
  return html + "</table>\n";
}

std::string group_table(const Record& record) {
  constexpr std::size_t kMaxGroups = 100;
  std::string html = "<table><tr><th>group<th>id<th>global ranks<th>state";
  for (const Record::Group& group :
       std::span(record.groups).first(std::min(record.groups.size(), kMaxGroups))) {
    html += fmt::format("<tr><td>{}<td>{}<td>{}<td>{}", escaped(group.name), escaped(group.id),
                        escaped(group.members), escaped(group.state));
  }
  html += "</table>\n";
  if (record.groups.size() <= kMaxGroups) return html;
  return html + "<p class=dim>and " + counted(record.groups.size() - kMaxGroups, "more group") +
         "</p>\n";
}

}  // namespace

std::string report_page(const Record& record) {
  const RankCalls calls(record);
  const auto section = [](std::string_view id, std::string_view title, std::string_view note,
                          std::string_view body) {
    return fmt::format("<section id={}><h2>{}</h2><p class=dim>{}</p>\n{}</section>\n", id, title,
                       note, body);
  };
  const std::string some =
      calls.rows.size() < record.ranks.size()
          ? fmt::format(" Of {} ranks, the culprits and the latest are shown.", record.ranks.size())
          : "";
  return concat(
      kHead, heading(record), cause_box(record),
      section("timeline", "Timeline",
              "Each rank's last calls. A bar is pale while the call waits for another rank." + some,
              "<p>" + group_legend(record) + "</p>" + timeline(record, calls)),
      section(
          "lateness", "Lateness",
          "A heat map of all recorded calls. The darker a cell, the more of that time other ranks "
          "had made a call and this rank had not.",
          heat_map(record, calls)),
      section("phases", "Time by phase and size",
              "The recorded calls that have succeeded. A collective counts once on each node.",
              phase_table(record)),
      section("groups", "Groups", "The groups that those calls were made in.", group_table(record)),
      "</html>\n");
}

}  // namespace huddle::cli
