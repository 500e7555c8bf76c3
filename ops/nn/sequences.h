#pragma once

// Preparing sequences for a network: one length for a batch, and positions for attention.

#include <spool/tensor/tensor.h>

namespace spool {

enum class PaddingSide { right, left };

struct PadSequenceOptions {
  bool batch_first = false;
  Scalar padding_value = 0;
  PaddingSide padding_side = PaddingSide::right;
};

/// Stacks N tensors [length, ...] of any lengths as [longest, N, ...], or [N, longest, ...].
Tensor pad_sequence(TensorList sequences, const PadSequenceOptions& options = {});

struct RotaryOptions {
  /// Pair i of D / 2 turns by `base` to the power -2i / D radians for each position.
  double base = 10000;
  /// Added to every position: in decoding, the number of tokens so far.
  int64_t offset = 0;
  /// In place of 0, 1, 2...: [L], or [N, L] with N the first axis of `x`, or with an axis for each
  /// of those of `x` but the last.
  Tensor positions = {};
  /// Pairs neighbouring features. Otherwise i is paired with i + D / 2, as in Hugging Face's
  /// models.
  bool interleaved = false;
  /// [D / 2] radians for each position, in place of the powers of `base`.
  Tensor frequencies = {};
};

/// Rotates pairs of features of queries or keys `x` [..., L, D] by angles in proportion to their
/// position along L. The angles are computed in float64, whatever the dtype.
Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options = {});

}  // namespace spool
