#pragma once

#include <spool/tensor/tensor.h>

#include <vector>

namespace spool {

/// Whether a loss gives a value for each element, their mean or their sum. `batchmean`, which only
/// `kl_div` takes, is the sum divided by the size of the first axis.
enum class Reduction : uint8_t { none, mean, sum, batchmean };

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

// For the rest, `input` and `target` may not broadcast each other: [N, 1] against [N] is an
// error, since it would silently compare every pair.

/// The squared difference.
Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);
/// The absolute difference.
Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);
/// Half the squared difference up to `delta`, and a straight line beyond it.
Tensor huber_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean,
                  double delta = 1);
/// `huber_loss` divided by its `delta`, here `beta`, so that the straight line has slope 1.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                      Reduction reduction = Reduction::mean, double beta = 1);
/// target * (log(target) - input), for log-probabilities `input` and probabilities `target`, or
/// with `log_target` their logarithms. It is 0 where the target's probability is.
Tensor kl_div(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean,
              Flag log_target = false);
/// The cross entropy of probabilities against probabilities, with no logarithm below -100. `weight`
/// broadcasts to the input, and multiplies each element's loss.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                            Reduction reduction = Reduction::mean);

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

struct CtcLossOptions {
  /// The class that stands for no label.
  int64_t blank = 0;
  /// The mean first divides each sample's loss by the length of its target.
  Reduction reduction = Reduction::mean;
  /// Gives 0 in place of infinity, as for an input that is too short for its target.
  bool zero_infinity = false;
};
/// Minus the log-probability of each target, over all its alignments with `log_probs`, which is
/// [T, N, C] or [T, C]. `targets` is [N, L] with padding, or a vector of one target after another.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options = {});
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets,
                const std::vector<int64_t>& input_lengths,
                const std::vector<int64_t>& target_lengths, const CtcLossOptions& options = {});

}  // namespace spool
