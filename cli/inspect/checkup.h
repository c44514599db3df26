// The doctor's checks, and how they report.
#pragma once

#include <string>
#include <string_view>

#include "base/text.h"
#include "cli/errors.h"

namespace huddle::cli {

class Checkup {
 public:
  void pass(std::string_view topic, std::string_view finding) { note("ok", topic, finding, ""); }
  /// Some jobs will work, and others will not or will be slow.
  void warn(std::string_view topic, std::string_view finding, std::string_view cure) {
    note("warn", topic, finding, cure);
  }
  void fail(std::string_view topic, std::string_view finding, std::string_view cure) {
    has_failed_ = true;
    note("FAIL", topic, finding, cure);
  }
  bool has_failed() const { return has_failed_; }

 private:
  static void note(std::string_view grade, std::string_view topic, std::string_view finding,
                   std::string_view cure) {
    print(fmt::format("{:<4}  {:<8}  {}\n", grade, topic, plain(finding)));
    if (!cure.empty()) print(fmt::format("{:16}-> {}\n", "", plain(cure)));
  }

  bool has_failed_ = false;
};

/// Whether the daemon at `socket` can open memory of each GPU that this process sees.
void check_cuda(Checkup& checkup, const std::string& socket);
/// Whether both ports of another daemon take a connection.
void check_ports(Checkup& checkup, const std::string& peer);

}  // namespace huddle::cli
