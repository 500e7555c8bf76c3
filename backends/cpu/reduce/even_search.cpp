// The bins of a histogram: arithmetic guesses each value's, and the edges have the last word.

#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/even_search.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>

namespace spool::detail::cpu {
namespace {

template <class T>
void find_bins(const T* edges, int64_t bins, const T* values, int64_t count, int32_t* numbers) {
  const T low = edges[0], high = edges[bins];
  const auto last = static_cast<double>(bins - 1);
  const double scale = static_cast<double>(bins) / (double{high} - low);
  for (int64_t i = 0; i < count; ++i) {
    // What is outside is moved inside and masked later, since a branch on it would be mispredicted.
    const T value = std::min(std::max(low, values[i]), high);
    const int32_t inside = -static_cast<int32_t>(value == values[i]);
    // This order of arguments drops the NaN that a range of no width, or of too much, gives.
    auto bin = static_cast<int64_t>(std::min(last, (double{value} - low) * scale));
    const int64_t is_last = bin == bins - 1;
    if ((int{value < edges[bin]} | (int{value >= edges[bin + 1]} & ~is_last)) != 0) [[unlikely]] {
      bin = std::upper_bound(edges, edges + bins, value) - edges - 1;
    }
    numbers[i] = static_cast<int32_t>(bin + 1) & inside;
  }
}

}  // namespace

void run(const kernel::EvenSearch& /*kernel*/, const Operands& operands) {
  const View& edges = operands.in(0);
  const View& values = operands.in(1);
  dispatch<FloatAndDouble>(operands.op, values.dtype, [&]<class T>() {
    parallel_for(values.numel, grain_for(4), [&](int64_t begin, int64_t end) {
      find_bins(edges.as<T>(), edges.numel - 1, values.as<T>() + begin, end - begin,
                operands.out().as<int32_t>() + begin);
    });
  });
}

}  // namespace spool::detail::cpu
