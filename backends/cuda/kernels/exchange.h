#pragma once

// How the lanes of a team merge their values. CUB's collectives have one size, fixed at compile
// time, and teams have many. So the teams of a warp or block are seated one after another, and
// share one scan that starts afresh at each team.

#include <spool/backends/cuda/kernels/threads.h>

namespace spool::detail::gpu {

template <class T>
struct Seated {
  T value;
  int team;
};

template <class T>
struct Merged {
  /// Of all the team's lanes.
  T total;
  /// Of the lanes before this one. It means nothing in the first.
  T before;
};

/// The fetches of one exchange, which a block keeps in separate memory to save barriers.
enum class Fetch { seat, total, before };

/// Every thread of the group, which is a warp or block that holds whole teams, must call this. A
/// Group has `fetch<Fetch>(value, thread)`, which returns that thread's value, and
/// `inclusive_scan(value, merge)`.
template <bool WantsBefore, class Group, class T, class Merge>
SPOOL_DEVICE Merged<T> exchange_in(const Group& group, TeamLayout layout, int thread, T value,
                                   Merge merge) {
  if (layout.spacing() > 1) {
    value = group.template fetch<Fetch::seat>(value, layout.thread_at(thread));
  }
  const auto merge_in_team = [&](const Seated<T>& a, const Seated<T>& b) {
    return Seated<T>{a.team == b.team ? merge(a.value, b.value) : b.value, b.team};
  };
  const T running =
      group.inclusive_scan(Seated<T>{value, thread >> layout.size_bits}, merge_in_team).value;

  const int first_seat = layout.team_of(thread) << layout.size_bits;
  Merged<T> merged{};
  merged.total = group.template fetch<Fetch::total>(running, first_seat + layout.size() - 1);
  if constexpr (WantsBefore) {
    const int lane = layout.lane_of(thread);
    merged.before =
        group.template fetch<Fetch::before>(running, first_seat + (lane > 0 ? lane - 1 : 0));
  }
  return merged;
}

}  // namespace spool::detail::gpu
