#pragma once

// The contents of backends/cuda/threads.h on the host. Threads run one at a time, last first, so
// that a kernel which relies on their order goes wrong here too.

#include <spool/backends/cuda/geometry.h>
#include <spool/backends/cuda/job.h>

#include <array>
#include <span>
#include <utility>

#define SPOOL_DEVICE inline
#define SPOOL_UNROLL
#define SPOOL_ROLLED

namespace spool::detail::gpu {

template <class T>
using PerLane = std::array<T, block_size>;

class Team {
 public:
  explicit Team(TeamLayout layout) : size_(layout.size()) {}

  int size() const { return size_; }
  std::span<const int> lanes() const { return std::span(all_lanes).first(size_); }
  bool leads() const { return true; }

  template <class T, class Merge>
  T combine(PerLane<T>& values, Merge merge) const {
    for (int gap = 1; gap < size_; gap *= 2) {
      for (int lane = 0; lane < size_; lane += 2 * gap) {
        values[lane] = merge(values[lane], values[lane + gap]);
      }
    }
    return values[0];
  }

  template <class T, class Merge>
  T scan(PerLane<T>& values, T identity, Merge merge) const {
    T total = identity;
    for (const int lane : lanes()) total = merge(total, std::exchange(values[lane], total));
    return total;
  }

 private:
  static constexpr auto all_lanes = [] {
    std::array<int, block_size> lanes{};
    for (int lane = 0; lane < block_size; ++lane) lanes[lane] = lane;
    return lanes;
  }();

  int size_;
};

inline unsigned compare_and_swap(unsigned* word, unsigned expected, unsigned desired) {
  return *word == expected ? std::exchange(*word, desired) : *word;
}

template <class T>
void atomic_add(T* target, T value) {
  *target = static_cast<T>(math::wrapping(*target) + math::wrapping(value));
}

inline void check_grid(Job& job, int64_t blocks) {
  if (blocks < 1 || blocks > INT32_MAX) job.refuse("CUDA would refuse this grid");
}

template <class Kernel>
void launch_threads(Job& job, int64_t count, const Kernel& kernel) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 1024);
  check_grid(job, divide_up(count, block_size));
  for (int64_t index = count - 1; index >= 0; --index) kernel(index);
}

template <class Kernel>
void launch_teams(Job& job, int64_t count, TeamLayout layout, const Kernel& kernel) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 1024);
  const int64_t blocks = divide_up(count, layout.teams_per_block());
  check_grid(job, blocks);
  for (int64_t block = blocks - 1; block >= 0; --block) {
    for (int thread = block_size - 1; thread >= 0; --thread) {
      const int64_t index = block * layout.teams_per_block() + layout.team_of(thread);
      if (layout.lane_of(thread) == 0 && index < count) kernel(index, Team(layout));
    }
  }
}

}  // namespace spool::detail::gpu
