#pragma once

// The threads under `parallel_for`, and the only ones that a kernel uses. An OpenMP region costs
// two system calls, 3 µs in all, and waits for its slowest thread. Handing a loop to these costs
// two cache misses, and the caller takes back whatever has not been started, so a busy machine
// slows an op down only in proportion.

#include <cstdint>

namespace spool::detail::cpu::thread_pool {

inline constexpr int max_threads = 1024;

/// Runs one task. It must not throw.
using Task = void (*)(void* context, int64_t number);

/// Runs the tasks numbered below `threads * tasks_each`. Thread t starts on the t-th run of
/// `tasks_each`, so that it gets the same elements op after op, and then steals from the others.
/// Returns false, having run nothing, if another loop has the pool or a thread cannot be started.
bool try_run(int threads, int tasks_each, Task task, void* context);

}  // namespace spool::detail::cpu::thread_pool
