#pragma once

#include <pthread.h>

#include <memory>

namespace spool::detail {

/// Makes `fork` wait for a global mutex, so that no child inherits it locked by a thread that the
/// child does not have. Use it to initialise a variable at namespace scope: handlers run in reverse
/// order, and the engine's, which waits for kernels that may need the mutex, has to run first.
template <auto& mutex>
int hold_during_fork() {
  constexpr auto unlock = [] { mutex.unlock(); };
  return pthread_atfork([] { mutex.lock(); }, unlock, unlock);
}

/// The same for a global mutex that guards no global state, which the child resets to unlocked.
template <auto& mutex>
int unlock_after_fork() {
  return pthread_atfork(nullptr, nullptr, [] { std::construct_at(&mutex); });
}

}  // namespace spool::detail
