#pragma once

#include <string>

#include "diagnosis/records/record.h"

namespace huddle::cli {

/// One HTML page that needs no other file, and runs no script.
std::string report_page(const diagnosis::Record& record);

}  // namespace huddle::cli
