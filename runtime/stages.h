#pragma once

// Note [Stages]
// A launch that nothing observes calls its kernel directly. Otherwise it becomes a Command, and
// passes through the stages in stages.cpp: the record of writes for error messages, the NaN guard,
// the profiler and the asynchronous engine. Each stage passes the command straight on unless it is
// active.

#include <spool/runtime/command.h>

#include <atomic>

namespace spool::detail {

/// A stage adds to this for as long as it needs to see the launches of any thread. While it is 0,
/// reading it is all that the stages cost.
[[gnu::visibility("hidden")]] extern std::atomic<int> active_stages;

inline bool any_stage_is_active() { return active_stages.load(std::memory_order_acquire) != 0; }

/// Passes the command through every stage.
void submit(Command command);

}  // namespace spool::detail
