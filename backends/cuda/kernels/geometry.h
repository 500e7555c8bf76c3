#pragma once

// How work is laid out over a GPU's threads.
//
// Note [Thread groups]
// A kernel is a functor that is called once for each thread index, or once for each thread group.
// The threads of a group, its lanes, work along one line of a tensor and may combine their values.
// Code outside a loop over `group.lanes()` is the same in every lane. On a GPU that loop runs once,
// for the thread's own lane; the emulation runs it for them all. The groups of a block share
// barriers, so all must call `combine` and `scan` equally often. The groups that pad the last block
// therefore run too, with the last index, but have no lanes and no leader. So a kernel writes
// memory only in a loop over the lanes, or where `group.is_leader()`.

#include <spool/backends/math/scalar_math.h>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace spool::detail::gpu {

inline constexpr int block_size = 256;
inline constexpr int warp_size = 32;

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The lowest power of two that is at least `value`, but no more than `limit`.
constexpr int power_of_two_for(int64_t value, int limit) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(value, limit))));
}

/// `count` lines of `length` elements each. Runs of `adjacent` lines lie side by side in memory, as
/// the columns of a matrix do; for rows it is 1.
struct Lines {
  int64_t count;
  int64_t length;
  int64_t adjacent = 1;
};

/// How a block is divided into groups. A group's lanes are `spacing` threads apart, so that a warp
/// reads neighbouring memory whichever way the lines run.
struct GroupLayout {
  int size_bits;
  int spacing_bits;

  constexpr int size() const { return 1 << size_bits; }
  constexpr int spacing() const { return 1 << spacing_bits; }
  constexpr int groups_per_block() const { return block_size >> size_bits; }
  constexpr int lane_of(int thread) const { return (thread >> spacing_bits) & (size() - 1); }
  constexpr int group_of(int thread) const {
    return (thread >> (spacing_bits + size_bits) << spacing_bits) | (thread & (spacing() - 1));
  }
  /// The thread at `rank` when the block's threads are ordered by group and then by lane.
  constexpr int thread_at(int rank) const {
    const int group = rank >> size_bits;
    const int lane = rank & (size() - 1);
    return ((group >> spacing_bits << size_bits | lane) << spacing_bits) |
           (group & (spacing() - 1));
  }
  constexpr bool fits_in_warp() const { return spacing() * size() <= warp_size; }
};

/// Enough to hide the latency of memory.
inline constexpr int elements_per_lane = 8;

constexpr GroupLayout layout_for(const Lines& lines) {
  // Eight floats fill a memory sector, so with few or short columns the other threads become lanes.
  const bool is_large = lines.count * lines.length > (1 << 20);
  const int spacing = power_of_two_for(lines.adjacent, is_large ? warp_size : 8);
  const int size =
      power_of_two_for(divide_up(lines.length, elements_per_lane), block_size / spacing);
  return {std::countr_zero(static_cast<unsigned>(size)),
          std::countr_zero(static_cast<unsigned>(spacing))};
}

/// For rows of `chunks` loads each: a warp, or fewer lanes if they would have under two loads each,
/// or more, up to a block, if they would have over `most_per_lane`.
constexpr GroupLayout row_layout_for(int64_t chunks, int64_t most_per_lane) {
  const int size = std::max(power_of_two_for(divide_up(chunks, 2), warp_size),
                            power_of_two_for(divide_up(chunks, most_per_lane), block_size));
  return {std::countr_zero(static_cast<unsigned>(size)), 0};
}

inline constexpr GroupLayout whole_block = {std::countr_zero(unsigned{block_size}), 0};

/// A reduction caches nothing in registers, so with many lines it uses fewer lanes to combine.
constexpr GroupLayout reduction_layout_for(const Lines& lines, int64_t resident_threads) {
  GroupLayout layout = layout_for(lines);
  while (layout.size() > warp_size && lines.count << layout.size_bits > resident_threads / 2) {
    --layout.size_bits;
  }
  return layout;
}

/// Each line is cut into `count` parts of `length`, of which the last may be shorter.
struct Parts {
  int64_t count;
  int64_t length;
};

/// Splits lines that are too few to fill the device, and long enough to justify a second kernel.
constexpr Parts parts_for(const Lines& lines, GroupLayout layout, int64_t resident_threads) {
  const int64_t per_lane = lines.length >> layout.size_bits;
  // These kernels' registers let a device hold only about half of its threads.
  const int64_t room = resident_threads / 2 / (lines.count << layout.size_bits);
  if (per_lane <= 4 * elements_per_lane || room < 2) return {1, lines.length};
  const int64_t round = int64_t{elements_per_lane} << layout.size_bits;
  const int64_t length = divide_up(divide_up(lines.length, room), round) * round;
  return {divide_up(lines.length, length), length};
}

/// Divides by multiplying, since a GPU has no instruction for it (Granlund and Montgomery, 1994).
class Divider {
 public:
  struct Result {
    int64_t quotient;
    int64_t remainder;
  };

  Divider() = default;
  explicit Divider(int64_t divisor)
      : divisor_(divisor),
        shift_(static_cast<int>(std::bit_width(static_cast<uint64_t>(divisor - 1)))) {
    const auto wide = static_cast<Wide>(divisor);
    multiplier_ = static_cast<uint64_t>((((Wide{1} << shift_) - wide) << 64) / wide) + 1;
  }

  SPOOL_HOST_DEVICE int64_t divisor() const { return divisor_; }

  /// `dividend` is not negative.
  SPOOL_HOST_DEVICE Result operator()(int64_t dividend) const {
    const auto n = static_cast<uint64_t>(dividend);
#ifdef __CUDA_ARCH__
    const uint64_t high = __umul64hi(n, multiplier_);
#else
    const auto high = static_cast<uint64_t>((Wide{n} * multiplier_) >> 64);
#endif
    const auto quotient = static_cast<int64_t>((high + n) >> shift_);
    return {quotient, dividend - quotient * divisor_};
  }

 private:
  using Wide = __uint128_t;

  int64_t divisor_ = 1;
  uint64_t multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace spool::detail::gpu
