#pragma once

#include <spool/backends/cpu/fft/block_plan.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace spool::detail::cpu::fourier {

/// to[k] = from[k] * factors[k] along one line, across the threads. Without factors it is a copy.
template <class T>
void multiply_line(const Lines<T>& from, const Complex<T>* factors, const Lines<T>& to,
                   int64_t length) {
  parallel_for(length, parallel_grain, [&](int64_t begin, int64_t end) {
    loops<T>().multiply_line(from, factors, to, begin, end);
  });
}

/// The forward transform of a single line, across the threads: see Note [Fourier transforms on the
/// CPU].
template <class T>
class LinePlan {
 public:
  explicit LinePlan(int64_t length);

  int64_t bytes() const;
  /// The two lines are the same, or do not overlap.
  void transform(const Lines<T>& from, const Lines<T>& to) const;

 private:
  /// `between` is contiguous memory for the line, which may be that of `to`.
  void run_four_steps(const Lines<T>& from, T* between, const Lines<T>& to) const;
  void convolve(const Lines<T>& from, const Lines<T>& to) const;

  int64_t length_;
  // For a length that is the height times the width of a matrix.
  std::optional<BlockPlan<T>> columns_;
  std::optional<BlockPlan<T>> rows_;
  /// Each twiddle is a product of two, which keeps the tables short: that of the first column in
  /// its block, and that of its lane.
  Table<T> block_twiddles_;
  std::vector<T> lane_twiddles_;
  // For any other.
  std::optional<Chirp<T>> chirp_;
  std::unique_ptr<LinePlan> padded_;
};

}  // namespace spool::detail::cpu::fourier
