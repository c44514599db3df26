// The series that are made anew for each scrape, and so leave with what they describe.
#pragma once

#include <prometheus/metric_family.h>

#include <vector>

#include "shm/messages/status.h"

namespace huddle::metrics {

std::vector<prometheus::MetricFamily> live_series(const shm::DaemonStatus& status);

}  // namespace huddle::metrics
