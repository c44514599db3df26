// A private daemon is started by one rank, but serves and outlives them all.
#pragma once

namespace huddle::daemon {

/// Returns in a new process that has left its starter's session, descriptors, directory and CPU
/// binding behind. It keeps standard error, which the starter reads until `release_starter`.
void detach();
void release_starter();

}  // namespace huddle::daemon
