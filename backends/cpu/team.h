#pragma once

// The threads under `parallel_for`. An OpenMP region costs two system calls, 3 µs in all, and waits
// for its slowest thread. Handing a loop to these costs two cache misses, and the caller takes back
// whatever has not been started, so a busy machine slows an op down only in proportion.

#include <cstdint>

namespace spool::detail::cpu::team {

inline constexpr int max_threads = 1024;

/// Runs one task. It must not throw.
using Task = void (*)(void* context, int64_t number);

/// Runs the tasks numbered below `threads * tasks_each`. Thread t starts on the t-th run of
/// `tasks_each`, so that it meets the same elements op after op, and then helps the others. Returns
/// false, having run nothing, if another loop has the team.
bool try_run(int threads, int tasks_each, Task task, void* context);

/// Puts waiting workers to sleep at once, to free their cores for other threads.
void rest();

/// The core that this thread is on, or -1 if the system does not say.
int current_core();
/// Moves this thread if it is on `core`, and leaves it unbound. A scheduler may wake a worker on
/// its caller's core, where the two take turns and neither looks busy enough to be moved.
void keep_off_core(int core);

}  // namespace spool::detail::cpu::team
