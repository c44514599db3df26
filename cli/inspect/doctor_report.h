// The doctor's checks, and how they report.
#pragma once

#include <string>
#include <string_view>

#include "base/text.h"
#include "cli/errors.h"

namespace huddle::cli {

class DoctorReport {
 public:
  void pass(std::string_view topic, std::string_view finding) {
    print_line("ok", topic, finding, "");
  }
  /// A warning means that some jobs will work, but others will fail or be slow.
  void warn(std::string_view topic, std::string_view finding, std::string_view advice) {
    print_line("warn", topic, finding, advice);
  }
  void fail(std::string_view topic, std::string_view finding, std::string_view advice) {
    has_failed_ = true;
    print_line("FAIL", topic, finding, advice);
  }
  bool has_failed() const { return has_failed_; }

 private:
  static void print_line(std::string_view grade, std::string_view topic, std::string_view finding,
                         std::string_view advice) {
    print(fmt::format("{:<4}  {:<8}  {}\n", grade, topic, plain(finding)));
    if (!advice.empty()) print(fmt::format("{:16}-> {}\n", "", plain(advice)));
  }

  bool has_failed_ = false;
};

/// Checks that the daemon at `socket` can open memory of each GPU that this process sees.
void check_cuda(DoctorReport& checks, const std::string& socket);
/// Checks that both ports of another daemon accept a connection.
void check_ports(DoctorReport& checks, const std::string& peer);

}  // namespace huddle::cli
