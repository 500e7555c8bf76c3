#pragma once

// How the lanes of a group merge their values. CUB's collectives have one size, fixed at compile
// time, and groups have many. So a total is taken by swapping values between pairs of lanes, and
// for a scan the threads of a warp or block are ranked by group, and share one segmented scan.

#include <spool/backends/cuda/kernels/threads.h>

namespace spool::detail::gpu {

/// The merge of the values of a group's lanes, in their order. Every thread of the block must call
/// this. `swap(value, gap)` returns the value of the thread whose index differs in the bit `gap`.
template <class T, class Merge, class Swap>
SPOOL_DEVICE T total_in(GroupLayout layout, int thread, T value, Merge merge, const Swap& swap) {
  SPOOL_ROLLED
  for (int gap = layout.spacing(); gap < layout.spacing() * layout.size(); gap *= 2) {
    T later = swap(value, gap);
    if ((thread & gap) != 0) {
      const T earlier = later;
      later = value;
      value = earlier;
    }
    value = merge(value, later);
  }
  return value;
}

template <class T>
struct Tagged {
  T value;
  int group;
};

template <class T>
struct Merged {
  /// Of all the group's lanes.
  T total;
  /// Of the lanes before this one. It means nothing in the first.
  T before;
};

/// The fetches of one exchange, which a block keeps in separate memory to save barriers.
enum class Fetch { rank, total, before };

/// Every thread of the collective, a warp or block of whole groups, must call this. A
/// Collective has `fetch<Fetch>(value, thread)`, which returns that thread's value, and
/// `inclusive_scan(value, merge)`.
template <class Collective, class T, class Merge>
SPOOL_DEVICE Merged<T> exchange_in(const Collective& collective, GroupLayout layout, int thread,
                                   T value, Merge merge) {
  if (layout.spacing() > 1) {
    value = collective.template fetch<Fetch::rank>(value, layout.thread_at(thread));
  }
  const auto merge_in_group = [&](const Tagged<T>& a, const Tagged<T>& b) {
    return Tagged<T>{a.group == b.group ? merge(a.value, b.value) : b.value, b.group};
  };
  const T running =
      collective.inclusive_scan(Tagged<T>{value, thread >> layout.size_bits}, merge_in_group).value;

  const int first_rank = layout.group_of(thread) << layout.size_bits;
  Merged<T> merged{};
  merged.total = collective.template fetch<Fetch::total>(running, first_rank + layout.size() - 1);
  const int lane = layout.lane_of(thread);
  merged.before =
      collective.template fetch<Fetch::before>(running, first_rank + (lane > 0 ? lane - 1 : 0));
  return merged;
}

}  // namespace spool::detail::gpu
