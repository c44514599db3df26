#pragma once

namespace huddle::daemon {

/// How many CPUs this process can keep busy: those of its affinity mask, or fewer under the quota
/// of one of its cgroups, as in a container. At least 1.
unsigned usable_cpus();

}  // namespace huddle::daemon
