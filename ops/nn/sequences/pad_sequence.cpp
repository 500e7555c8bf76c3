#include <spool/ops/creation.h>
#include <spool/ops/nn/sequences.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>

namespace spool {

using namespace detail;

Tensor pad_sequence(TensorList sequences, const PadSequenceOptions& options) {
  constexpr const char* op = "pad_sequence";
  const CalledOp called("pad_sequence");
  if (sequences.empty()) fail("{}: there are no sequences; give at least one", op);
  const Tensor& first = sequences[0];
  Shape shape = shape_of(first);
  DType dtype = first.dtype();
  int64_t longest = 0;
  for (const Tensor& each : sequences) {
    if (each.ndim() > 0 && !shape.empty()) shape[0] = each.size(0);
    if (shape.empty() || shape_of(each) != shape || each.device() != first.device()) {
      fail(
          "{}: the sequences must be [length, ...] and differ only in length, but two are {} on {} "
          "and {} on {}",
          op, first.shape(), first.device(), each.shape(), each.device());
    }
    dtype = promote_types(dtype, each.dtype());
    longest = std::max(longest, shape[0]);
  }
  const int64_t batch_axis = options.batch_first ? 0 : 1;
  shape[0] = longest;
  shape.insert(batch_axis, static_cast<int64_t>(sequences.size()));
  Tensor batch = full(shape, options.padding_value, {dtype, first.device()});
  for (size_t i = 0; i < sequences.size(); ++i) {
    const int64_t length = sequences[i].size(0);
    const int64_t start = options.padding_side == PaddingSide::left ? longest - length : 0;
    batch.select(batch_axis, static_cast<int64_t>(i)).narrow(0, start, length).copy_(sequences[i]);
  }
  return batch;
}

}  // namespace spool
