#include <spool/backends/kernels/resample.h>
#include <spool/ops/creation.h>
#include <spool/ops/support.h>
#include <spool/ops/vision/resample.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace spool::detail {
namespace {

void launch_resample(const char* op, const Tensor& y, const Tensor& x, const Taps& taps,
                     int fraction_bits) {
  const TensorOptions indices = {int64, x.device()};
  launch(op, kernel::Resample{fraction_bits}, {y},
         {x, tensor(taps.starts, indices), tensor(taps.positions, indices),
          tensor(taps.weights, {compute_type(x.dtype()), x.device()})});
}

void resample_bytes(const char* op, const Tensor& y, const Tensor& x, Taps taps,
                    int fraction_bits) {
  for (double& weight : taps.weights) weight = std::round(std::ldexp(weight, fraction_bits));
  // Bytes are cheap to transpose, which makes the rows long enough for vectors.
  constexpr int64_t long_row = 64;
  if (x.size(2) >= long_row) return launch_resample(op, y, x, taps, fraction_bits);
  const int64_t width = x.size(2) * x.size(0);
  const Tensor turned = allocate(op, {1, taps.to(), width}, uint8, x.device());
  launch_resample(op, turned, x.flatten(1).mT().contiguous().view({1, taps.from, width}), taps,
                  fraction_bits);
  launch_copy(op, y.flatten(1), turned.view({-1, x.size(0)}).mT());
}

}  // namespace

void Taps::add(int64_t position, double weight) {
  if (weight == 0) return;
  const int64_t count = std::ssize(positions);
  for (int64_t tap = std::max(count - 2, starts.back()); tap < count; ++tap) {
    if (positions[tap] != position) continue;
    weights[tap] += weight;
    return;
  }
  positions.push_back(position);
  weights.push_back(weight);
}

void Taps::clear() {
  starts.resize(1);
  positions.clear();
  weights.clear();
}

Taps Taps::transposed() const {
  Taps result(to());
  result.starts.resize(from + 1);
  for (const int64_t position : positions) ++result.starts[position + 1];
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  result.positions.resize(positions.size());
  result.weights.resize(weights.size());
  std::vector<int64_t> next = result.starts;
  for (int64_t output = 0; output < to(); ++output) {
    for (int64_t tap = starts[output]; tap < starts[output + 1]; ++tap) {
      const int64_t slot = next[positions[tap]]++;
      result.positions[slot] = output;
      result.weights[slot] = weights[tap];
    }
  }
  return result;
}

Tensor resample(const char* op, const Tensor& x, int64_t axis, const Taps& taps,
                int fraction_bits) {
  Shape shape = x.shape();
  shape[axis] = taps.to();
  const Tensor y = allocate(op, shape, x.dtype(), x.device());
  if (y.numel() == 0 || taps.positions.empty()) {
    launch_fill(op, y, 0);
  } else {
    const int64_t width =
        std::accumulate(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies<>());
    const int64_t batch = y.numel() / width / taps.to();
    const Tensor from = alias_as(x.detach().contiguous(), {batch, taps.from, width});
    const Tensor to = alias_as(y, {batch, taps.to(), width});
    if (x.dtype() == uint8) {
      resample_bytes(op, to, from, taps, fraction_bits);
    } else {
      launch_resample(op, to, from, taps, 0);
    }
  }
  if (!is_recording({x})) return y;
  return record(op, y, {x}, saved(), [op, axis, taps](const Tensor& grad) {
    return resample(op, grad, axis, taps.transposed());
  });
}

}  // namespace spool::detail
