#pragma once

// One layer of a recurrent network, from its first step to its last.

#include <spool/backends/kernels/recurrence.h>
#include <spool/tensor/tensor.h>

namespace spool::detail {

struct RecurrenceInputs {
  /// [L, N, features], with at least one step.
  Tensor x;
  Tensor weight_ih;
  Tensor weight_hh;
  /// These may be undefined.
  Tensor bias_ih;
  Tensor bias_hh;
  /// The first state, [N, H]. Only an LSTM has a `c`.
  Tensor h;
  Tensor c;
};

struct RecurrenceResult {
  /// The h after each step, [L, N, H].
  Tensor y;
  /// An LSTM's last c.
  Tensor c;
};

/// One kernel and one tape entry where the device allows it, and otherwise `composed_recurrence`.
RecurrenceResult recurrence(const char* op, kernel::Recurrence::Cell cell,
                            const RecurrenceInputs& inputs);

/// The same by ops, step by step.
RecurrenceResult composed_recurrence(kernel::Recurrence::Cell cell, const RecurrenceInputs& inputs);

}  // namespace spool::detail
