#include "python/pytorch/autograd.h"

#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/custom_function.h>

#include "python/pytorch/errors.h"

namespace huddle::pytorch {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// The node of the autograd graph that stands for a call's write.
struct CollectiveWrite : torch::autograd::Function<CollectiveWrite> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& tensor,
                            const std::optional<at::Tensor>& source, double by_itself,
                            double by_source) {
    context->saved_data["by_itself"] = by_itself;
    if (source) context->saved_data["by_source"] = by_source;
    context->mark_dirty({tensor});
    return tensor;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto scaled = [&](const char* name) {
      const auto found = context->saved_data.find(name);
      if (found == context->saved_data.end()) return at::Tensor();
      const double factor = found->second.toDouble();
      // Zero times an infinite gradient would be NaN.
      return factor == 0 ? at::zeros_like(gradients.front()) : gradients.front().mul(factor);
    };
    return {scaled("by_itself"), scaled("by_source"), at::Tensor(), at::Tensor()};
  }
};

}  // namespace

void Versions::add(const at::Tensor& tensor) {
  // An inference tensor has no counter, and autograd never saves such a tensor.
  const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
  if (counter.enabled()) counters_.push_back(counter);
}

void Versions::bump() {
  for (c10::VariableVersion& counter : counters_) counter.bump();
}

void record_write(const at::Tensor& tensor, const Derivative& derivative) {
  using Mutability = torch::autograd::can_mutate_inplace_result;
  const bool has_source = derivative.source.defined() && derivative.source.requires_grad();
  if (!has_source && (!tensor.requires_grad() || derivative.by_itself == 1)) return;
  if (!at::GradMode::is_enabled() || tensor.is_inference()) return;

  if (torch::autograd::can_mutate_inplace(tensor, /*requires_grad=*/true) != Mutability::success) {
    // A parameter has no history to correct. It just gets a new value, as under no_grad.
    if (!tensor.requires_grad() || !tensor.is_view() || tensor._base().is_leaf()) return;
    reject("an output that requires grad, and is a view that autograd cannot modify in place");
  }
  const auto source =
      has_source ? std::optional(derivative.source.reshape(tensor.sizes())) : std::nullopt;
  CollectiveWrite::apply(tensor, source, derivative.by_itself, derivative.by_source);
}

}  // namespace huddle::pytorch
