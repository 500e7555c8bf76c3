// Histograms of integers. A long input is cut into pieces with bins of their own; the cuts depend
// on the sizes alone, so any thread count gives the same bits.

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/reduce.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <bit>

namespace spool::detail::cpu {
namespace {

constexpr int64_t tile = 1024;

/// Part of a vector as packed elements of T, which are put in `staged` if they are not that yet.
template <class T>
const T* read(const View& vector, int64_t first, int64_t count, T* staged) {
  if (vector.dtype == dtype_of<T> && vector.strides[0] == 1) return vector.as<T>() + first;
  convert(dtype_of<T>, staged, 1, vector.dtype,
          vector.data + first * vector.strides[0] * element_size(vector.dtype), vector.strides[0],
          count);
  return staged;
}

template <class T>
void count_range(const Operands& operands, int64_t begin, int64_t end, T* bins) {
  const auto bin_count = static_cast<uint64_t>(operands.out().numel);
  std::fill_n(bins, bin_count, 0);
  int64_t staged_values[tile];
  T staged_weights[tile];
  for (int64_t first = begin; first < end; first += tile) {
    const int64_t count = std::min(tile, end - first);
    const int64_t* values = read(operands.in(0), first, count, staged_values);
    const T* weights =
        std::is_integral_v<T> ? nullptr : read(operands.in(1), first, count, staged_weights);
    for (int64_t i = 0; i < count; ++i) {
      const auto bin = static_cast<uint64_t>(values[i]);
      if (bin < bin_count) bins[bin] += std::is_integral_v<T> ? 1 : weights[i];
    }
  }
}

template <class T>
void count_all(const Operands& operands) {
  const int64_t length = operands.in().numel;
  const int64_t bin_count = operands.out().numel;
  T* const totals = operands.out().as<T>();
  const auto pieces = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::min<int64_t>(16, length / 16 / (bin_count + tile))));
  if (pieces <= 1) return count_range(operands, 0, length, totals);

  const int64_t pitch = (bin_count + 15) / 16 * 16;  // whole cache lines
  const Scratch<T> memory(pieces * pitch);
  T* const bins = memory.data();
  parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      count_range(operands, piece * length / pieces, (piece + 1) * length / pieces,
                  bins + piece * pitch);
    }
  });
  std::copy_n(bins, bin_count, totals);
  for (int64_t piece = 1; piece < pieces; ++piece) {
    for (int64_t bin = 0; bin < bin_count; ++bin) totals[bin] += bins[piece * pitch + bin];
  }
}

}  // namespace

void run(const kernel::Bincount& /*kernel*/, const Operands& operands) {
  (operands.has_in(1) ? count_all<double> : count_all<int64_t>)(operands);
}

}  // namespace spool::detail::cpu
