#pragma once

#include <spool/tensor/tensor.h>

namespace spool {

/// Whether a loss gives a value for each element, their mean or their sum.
enum class Reduction : uint8_t { none, mean, sum };

struct CrossEntropyOptions {
  /// A weight for each class. A mean over class indices then divides by their total weight.
  Tensor weight = {};
  /// Targets with this value add nothing to the loss or the gradient, and are not counted.
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// This share of each target is spread evenly over all the classes.
  double label_smoothing = 0;
};
/// The cross entropy of `logits`, which are [C], [N, C] or [N, C, d...]. `target` holds integer
/// classes, in that shape without C, or floating probabilities, in the whole shape.
Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options = {});

/// The fields mean what they do for `cross_entropy`.
struct NllLossOptions {
  Tensor weight = {};
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};
/// Minus the log-probability of each target class. Shapes are as for `cross_entropy`.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                const NllLossOptions& options = {});

// For these four, `input` and `target` may not broadcast each other: [N, 1] against [N] is an
// error, since it would silently compare every pair.

/// The squared difference.
Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);
/// The absolute difference.
Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);
/// Half the squared difference up to `delta`, and a straight line beyond it.
Tensor huber_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean,
                  double delta = 1);

struct BinaryCrossEntropyOptions {
  /// Multiplies each element's loss. It broadcasts to the input.
  Tensor weight = {};
  Reduction reduction = Reduction::mean;
  /// Multiplies the loss of the positive part of each target. It broadcasts to the input.
  Tensor pos_weight = {};
};
/// The cross entropy of sigmoid(`input`) against probabilities, without overflow.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options = {});

}  // namespace spool
