// The keys are part of the kept format. A change to them needs a new Record::kFormat, and the old
// one must still be read.
#include <nlohmann/json.hpp>

#include "diagnosis/records/record.h"

namespace huddle::diagnosis {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record::Rank, rank, pid, host, role)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record::Group, name, id, members, state)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record::Call, group, op, number, peer, tag, bytes, status, end,
                                   phases, arrivals)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, job, id, identity, state, unix_time, error, was_stuck,
                                   root_cause, straggler, hosts, missing_hosts, ranks, groups,
                                   calls)

namespace {

[[noreturn]] void refuse_record(const std::string& reason) {
  throw StatusError(HUDDLE_ERROR_ARGUMENT, reason);
}

void check_ranges(const Record& record) {
  const auto is_time = [](std::int64_t it) { return it > INT64_MIN / 4 && it < INT64_MAX / 4; };
  bool is_sound = !record.hosts.empty();
  for (const Record::Rank& rank : record.ranks) is_sound &= rank.host < record.hosts.size();
  for (const std::uint32_t host : record.missing_hosts) is_sound &= host < record.hosts.size();
  for (const Record::Call& call : record.calls) {
    is_sound &= call.group < record.groups.size() && is_time(call.end);
    for (const auto& [rank, time] : call.arrivals) is_sound &= is_time(time);
    for (const std::int64_t time : call.phases) is_sound &= time >= 0 && time <= INT64_MAX / 16;
  }
  if (!is_sound) refuse_record("it is damaged: a host, a group or a time is out of range");
}

}  // namespace

std::string to_json(Record record) {
  for (;;) {
    nlohmann::json json = record;
    json["format"] = Record::kFormat;
    std::string text = json.dump() + '\n';
    if (text.size() <= Record::kMaxBytes) return text;
    if (record.calls.empty()) {
      // Only a job of very many groups or nodes gets this far.
      if (record.groups.empty()) {
        record.ranks.clear();
        record.missing_hosts.clear();
        record.hosts.resize(1);
      }
      record.groups.clear();
    }
    record.calls.erase(record.calls.begin(), record.calls.end() - std::ssize(record.calls) / 2);
  }
}

Record parse_record(std::string_view text) {
  try {
    const auto json = nlohmann::json::parse(text);
    if (const int format = json.at("format"); format != Record::kFormat) {
      refuse_record(concat("it has format ", format, ", but this release reads only format ",
                           Record::kFormat, ". Upgrade Huddle"));
    }
    Record record = json;
    check_ranges(record);
    return record;
  } catch (const nlohmann::json::exception& error) {
    refuse_record(concat("it is damaged, or is no record of a job: ", plain(error.what())));
  }
}

}  // namespace huddle::diagnosis
