#pragma once

// How work is laid out over a GPU's threads.
//
// Note [Teams]
// A kernel is a functor that is called either once for each thread index, or once for each team: a
// group of threads, its lanes, that work along one line of a tensor and may combine their values.
// Code outside a loop over `team.lanes()` is the same in every lane. On a GPU that loop runs once,
// for the thread's own lane; the emulation runs it for them all. Teams share barriers, so each must
// call `combine` and `scan` as often as the others. For that reason the spare teams of the last
// block run too, with the last index, but have no lanes and no leader; so a kernel writes memory
// only in a loop over the lanes, or where `team.leads()`.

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

/// `count` lines of `length` elements each. Runs of `abreast` lines lie side by side in memory, as
/// the columns of a matrix do; for rows it is 1.
struct Lines {
  int64_t count;
  int64_t length;
  int64_t abreast = 1;
};

/// How a block is divided into teams. A team's lanes are `spacing` threads apart, so that a warp
/// reads neighbouring memory whichever way the lines run.
struct TeamLayout {
  int size_bits;
  int spacing_bits;

  constexpr int size() const { return 1 << size_bits; }
  constexpr int spacing() const { return 1 << spacing_bits; }
  constexpr int teams_per_block() const { return block_size >> size_bits; }
  constexpr int lane_of(int thread) const { return (thread >> spacing_bits) & (size() - 1); }
  constexpr int team_of(int thread) const {
    return (thread >> (spacing_bits + size_bits) << spacing_bits) | (thread & (spacing() - 1));
  }
  /// The thread that has this seat when the block is seated team by team, and lane by lane.
  constexpr int thread_at(int seat) const {
    const int team = seat >> size_bits;
    const int lane = seat & (size() - 1);
    return ((team >> spacing_bits << size_bits | lane) << spacing_bits) | (team & (spacing() - 1));
  }
  constexpr bool fits_in_warp() const { return spacing() * size() <= warp_size; }
};

/// A lane wants about this many elements: enough to hide the wait for memory.
inline constexpr int lane_load = 8;

constexpr TeamLayout layout_for(const Lines& lines) {
  // Eight floats fill a memory sector, so few or short columns can spare the threads for lanes.
  const bool is_large = lines.count * lines.length > (1 << 20);
  const int spacing = power_of_two_for(lines.abreast, is_large ? warp_size : 8);
  const int size = power_of_two_for(divide_up(lines.length, lane_load), block_size / spacing);
  return {std::countr_zero(static_cast<unsigned>(size)),
          std::countr_zero(static_cast<unsigned>(spacing))};
}

/// A reduction holds nothing in registers, so where lines are plenty it saves on combining lanes.
constexpr TeamLayout reduction_layout_for(const Lines& lines, int64_t resident_threads) {
  TeamLayout layout = layout_for(lines);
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

/// Cuts lines that are too few to fill the device, and long enough to repay a second kernel.
constexpr Parts parts_for(const Lines& lines, TeamLayout layout, int64_t resident_threads) {
  const int64_t per_lane = lines.length >> layout.size_bits;
  // These kernels' registers let a device hold only about half of its threads.
  const int64_t room = resident_threads / 2 / (lines.count << layout.size_bits);
  if (per_lane <= 4 * lane_load || room < 2) return {1, lines.length};
  const int64_t round = int64_t{lane_load} << layout.size_bits;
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
