#pragma once

// A DeferredRead keeps its tensors alive. So that this raises no peak of memory, a thread can have
// the latest one that it made run before it takes more.

#include <spool/runtime/fusion/fusion.h>

#include <memory>

namespace spool::detail::fusion {

/// Runs this thread's latest read, and puts `read` in its place.
void set_latest_read(const std::shared_ptr<DeferredRead>& read);
/// Runs it, if there is one, and forgets it.
void run_latest_read();

}  // namespace spool::detail::fusion
