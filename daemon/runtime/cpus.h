#pragma once

namespace huddle::daemon {

/// How many CPUs this process can keep busy: those of its affinity mask, or fewer under the quota
/// of one of its cgroups, as in a container. At least 1.
unsigned usable_cpus();

/// Whether the machine has fewer threads that want to run than it has CPUs, at this moment.
bool has_idle_cpu();

}  // namespace huddle::daemon
