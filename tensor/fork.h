#pragma once

#include <pthread.h>

namespace spool::detail {

/// Makes `fork` wait for a global mutex, so that no child inherits it locked by a thread that the
/// child does not have. Use it to initialise a variable at namespace scope: handlers run in reverse
/// order, and the engine's, which waits for kernels that may need the mutex, has to run first.
template <auto& mutex>
int hold_during_fork() {
  constexpr auto unlock = [] { mutex.unlock(); };
  return pthread_atfork([] { mutex.lock(); }, unlock, unlock);
}

}  // namespace spool::detail
