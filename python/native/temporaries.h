// PyTorch replaces two kinds of tensor with a temporary on their way to a backend, so that a result
// would be lost with it. These kernels let Huddle's groups reach the caller's own tensor.
#pragma once

#include <ATen/core/Tensor.h>

namespace huddle::pytorch {

/// Registers the kernels, once. Other backends get the same arguments as without them.
void see_through_temporaries();

/// The complex sparse tensor of which this thread has just made `tensor` the real view, as
/// `all_reduce` does. It is undefined for any other tensor.
at::Tensor complex_original(const at::Tensor& tensor);

}  // namespace huddle::pytorch
