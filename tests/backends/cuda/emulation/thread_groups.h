#pragma once

// The contents of backends/cuda/kernels/thread_groups.h on the host. Groups run one at a time, and
// those of a block must reach the same number of barriers.

#include <tests/backends/cuda/emulation/threads.h>

#include <array>
#include <span>
#include <utility>

namespace spool::detail::gpu {

template <class T>
using PerLane = std::array<T, block_size>;

class ThreadGroup {
 public:
  ThreadGroup(GroupLayout layout, bool is_padding, int64_t& exchanges)
      : size_(layout.size()), is_padding_(is_padding), exchanges_(&exchanges) {}

  int size() const { return size_; }
  std::span<const int> lanes() const { return std::span(all_lanes).first(is_padding_ ? 0 : size_); }
  bool is_leader() const { return !is_padding_; }

  template <class T, class Merge>
  T combine(PerLane<T>& values, Merge merge) const {
    ++*exchanges_;
    if (is_padding_) return {};
    for (int gap = 1; gap < size_; gap *= 2) {
      for (int lane = 0; lane < size_; lane += 2 * gap) {
        values[lane] = merge(values[lane], values[lane + gap]);
      }
    }
    return values[0];
  }

  template <class T, class Merge>
  T scan(PerLane<T>& values, T identity, Merge merge) const {
    ++*exchanges_;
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
  bool is_padding_;
  int64_t* exchanges_;
};

template <class Kernel>
void launch_groups(OpContext& context, int64_t count, GroupLayout layout, const Kernel& kernel) {
  const int64_t per_block = layout.groups_per_block();
  check_launch<Kernel>(context, divide_up(count, per_block));
  // Padding groups all behave alike, so only one is run.
  const int64_t last = count % per_block == 0 ? count - 1 : count;
  int64_t neighbours_exchanges = 0;
  for (int64_t index = last; index >= 0; --index) {
    int64_t exchanges = 0;
    kernel(std::min(index, count - 1), ThreadGroup(layout, index == count, exchanges));
    const bool has_neighbour = index < last && (index + 1) % per_block != 0;
    if (has_neighbour && exchanges != neighbours_exchanges) {
      context.refuse("the groups of a block would wait at different barriers");
    }
    neighbours_exchanges = exchanges;
  }
}

}  // namespace spool::detail::gpu
