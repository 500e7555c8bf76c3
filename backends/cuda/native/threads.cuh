#pragma once

// The contents of ../threads.h on a GPU.

#include <spool/backends/cuda/geometry.h>
#include <spool/backends/cuda/job.h>

#include <cstring>

#define SPOOL_DEVICE __device__ __forceinline__
#define SPOOL_UNROLL _Pragma("unroll")
#define SPOOL_ROLLED _Pragma("unroll 1")

namespace spool::detail::gpu {

/// One value for each lane of a team.
template <class T>
struct PerLane {
  T mine;
  SPOOL_DEVICE T& operator[](int /*lane*/) { return mine; }
};

class Team {
 public:
  struct OwnLane {
    int lane;
    SPOOL_DEVICE const int* begin() const { return &lane; }
    SPOOL_DEVICE const int* end() const { return &lane + 1; }
  };

  SPOOL_DEVICE explicit Team(TeamLayout layout) : layout_(layout), thread_(threadIdx.x) {}

  SPOOL_DEVICE int size() const { return layout_.size(); }
  SPOOL_DEVICE OwnLane lanes() const { return {layout_.lane_of(thread_)}; }
  /// True in one lane, which writes what the team has found.
  SPOOL_DEVICE bool leads() const { return layout_.lane_of(thread_) == 0; }

  /// Merges the lanes' values in their order, and gives each lane the same result.
  template <class T, class Merge>
  SPOOL_DEVICE T combine(PerLane<T>& values, Merge merge) const {
    return exchange(values.mine, merge, [](const T&) {});
  }

  /// The same, but also replaces each value by the merge of those before it.
  template <class T, class Merge>
  SPOOL_DEVICE T scan(PerLane<T>& values, T identity, Merge merge) const {
    const T own = values.mine;
    values.mine = identity;
    return exchange(own, merge, [&](const T& below) { values.mine = merge(below, values.mine); });
  }

 private:
  template <class T>
  SPOOL_DEVICE static T shuffle_xor(T value, int bit) {
    static_assert(sizeof(T) % sizeof(unsigned) == 0);
    unsigned words[sizeof(T) / sizeof(unsigned)];
    memcpy(words, &value, sizeof(T));
    SPOOL_UNROLL
    for (unsigned& word : words) word = __shfl_xor_sync(~0U, word, bit);
    memcpy(&value, words, sizeof(T));
    return value;
  }

  /// A butterfly within each warp, then shared memory between warps. `see_below` is shown totals
  /// that together cover the lower lanes.
  template <class T, class Merge, class See>
  SPOOL_DEVICE T exchange(T total, Merge merge, See see_below) const {
    const int span = layout_.spacing() << layout_.size_bits;
    for (int bit = layout_.spacing(); bit < span && bit < warp_size; bit *= 2) {
      const T other = shuffle_xor(total, bit);
      const bool is_upper = (thread_ & bit) != 0;
      if (is_upper) see_below(other);
      total = merge(is_upper ? other : total, is_upper ? total : other);
    }
    if (span <= warp_size) return total;

    __shared__ T board[block_size];
    board[thread_] = total;
    __syncthreads();
    const int first = thread_ & ~(span - warp_size);
    total = board[first];
    for (int next = first + warp_size; next < first + span; next += warp_size) {
      if (next == thread_) see_below(total);
      total = merge(total, board[next]);
    }
    __syncthreads();
    return total;
  }

  TeamLayout layout_;
  int thread_;
};

SPOOL_DEVICE unsigned compare_and_swap(unsigned* word, unsigned expected, unsigned desired) {
  return atomicCAS(word, expected, desired);
}

/// For int32, int64, float and double.
template <class T>
SPOOL_DEVICE void atomic_add(T* target, T value) {
  if constexpr (std::is_same_v<T, int64_t>) {
    atomicAdd(reinterpret_cast<unsigned long long*>(target), value);
  } else {
    atomicAdd(target, value);
  }
}

template <class Kernel>
__global__ void __launch_bounds__(block_size)
    each_thread(const __grid_constant__ Kernel kernel, int64_t count) {
  const int64_t index = int64_t{blockIdx.x} * block_size + threadIdx.x;
  if (index < count) kernel(index);
}

template <class Kernel>
__global__ void __launch_bounds__(block_size)
    each_team(const __grid_constant__ Kernel kernel, int64_t count, TeamLayout layout) {
  const int64_t index =
      int64_t{blockIdx.x} * layout.teams_per_block() + layout.team_of(threadIdx.x);
  if (index < count) kernel(index, Team(layout));
}

void launch_blocks(Job& job, const void* function, int64_t blocks, void** arguments);

template <class Kernel>
void launch_threads(Job& job, int64_t count, Kernel kernel) {
  void* arguments[] = {&kernel, &count};
  launch_blocks(job, reinterpret_cast<const void*>(each_thread<Kernel>),
                divide_up(count, block_size), arguments);
}

template <class Kernel>
void launch_teams(Job& job, int64_t count, TeamLayout layout, Kernel kernel) {
  void* arguments[] = {&kernel, &count, &layout};
  launch_blocks(job, reinterpret_cast<const void*>(each_team<Kernel>),
                divide_up(count, layout.teams_per_block()), arguments);
}

}  // namespace spool::detail::gpu
