// A private daemon is started by one rank, but serves all ranks of its job on the node and outlives
// them.
#pragma once

namespace huddle::daemon {

/// Returns in a new process that has left behind its starter's session, descriptors, directory and
/// CPU binding. It keeps standard error, which the starter reads until `release_starter` is called.
void detach();
void release_starter();

}  // namespace huddle::daemon
