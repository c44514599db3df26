#pragma once

namespace huddle::daemon::cuda {

/// The whole life of a helper process: it serves the orders on kHelperSocket until the daemon
/// closes that, or until a GPU fails. Returns the exit code.
int run_helper();

}  // namespace huddle::daemon::cuda
