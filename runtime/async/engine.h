#pragma once

// The asynchronous engine behind AsyncScope. task_graph.h orders its work, and engine.cpp runs it.

#include <cstdint>

namespace spool::detail {

struct Launch;
struct TensorImpl;

namespace engine {

enum class Access : uint8_t {
  read,
  /// A write after which some of the old values may still matter.
  update,
  /// A write to the whole of a storage that does not depend on its old values.
  replace
};

/// Queues the kernel if this thread is in an AsyncScope. Otherwise, and for borrowed memory, which
/// its owner may change or free as soon as the op returns, runs it after the work that it needs.
void issue(const Launch& launch);

/// Waits for the queued work that must come before such an access to `tensor`, and throws the error
/// that left its values unmade, if any.
void wait_for_access(const TensorImpl& tensor, Access access);

/// Waits for all that has been queued so far, and leaves its errors to be thrown later.
void drain();
/// Throws the earliest error that no wait has thrown, and counts the others as thrown too.
void throw_unreported();

}  // namespace engine
}  // namespace spool::detail
