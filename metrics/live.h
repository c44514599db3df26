// The series that are computed afresh for each scrape, from the daemon's status. A series about a
// group, a peer or a user therefore disappears when its subject does.
#pragma once

#include <prometheus/metric_family.h>

#include <vector>

#include "shm/messages/status.h"

namespace huddle::metrics {

std::vector<prometheus::MetricFamily> live_series(const shm::DaemonStatus& status);

}  // namespace huddle::metrics
