#pragma once

// The asynchronous engine behind AsyncScope, which is the last stage: see Note [Stages].
// task_graph.h orders its work, and engine.cpp runs it.

#include <spool/runtime/command.h>

namespace spool::detail::engine {

using Executor = void (*)(const Command&);

/// In an AsyncScope, moves the command into the queue, and a worker will call `execute` on it.
/// Otherwise, and for borrowed memory, which its owner may change or free as soon as the op
/// returns, calls that here, after the queued work that it depends on.
void issue(Command& command, Executor execute);

/// Waits for the queued work that must come before such an access to `view`, and throws the error
/// of any that failed to compute its values.
void wait_for_access(const View& view, Storage& storage, Access access);

/// Whether this thread is in an AsyncScope.
bool is_in_scope();
/// Whether queued work uses the storage, or has failed to write it.
bool is_in_use(const Storage& storage);

/// Waits for all that has been queued so far, and leaves its errors to be thrown later.
void drain();
/// Throws the earliest error that no wait has thrown, and counts the others as thrown too.
void throw_unreported();

/// How many of the program's threads are waiting for the engine, with nothing to run meanwhile.
int blocked_threads();

}  // namespace spool::detail::engine
