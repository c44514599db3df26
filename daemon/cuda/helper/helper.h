#pragma once

namespace huddle::daemon::cuda {

/// The main function of a CUDA helper process. It serves the requests on kHelperSocket until the
/// daemon closes that socket, or until a GPU fails. Returns the exit code.
int run_helper();

}  // namespace huddle::daemon::cuda
