#pragma once

// Where an op was called, for errors that are raised after it has returned or on another thread.

#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/ref.h>

#include <exception>
#include <string>

namespace spool::detail {

class CallStack;
class Storage;

struct Origin {
  /// The op that the user called.
  const char* op = nullptr;
  /// Null unless lines were being recorded.
  Ref<CallStack> stack = {};
};

/// Whether SPOOL_DEBUG=1 is in the environment. It may be called during static initialisation.
bool debug_is_requested();

/// What `debug_is_requested` returned at start-up.
extern const bool all_threads_record_lines;
/// True inside DetectNan.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local bool thread_records_lines;

/// Whether each op on this thread captures its call stack.
inline bool records_lines() { return thread_records_lines || all_threads_record_lines; }

/// The return addresses of this thread, unresolved. Null if there is no memory for them.
Ref<CallStack> capture_stack() noexcept;

/// The origin of the op in progress, of which `op` is a part or the whole.
inline Origin current_origin(const char* op) {
  Origin origin{called_op_or(op)};
  if (records_lines()) [[unlikely]] {
    origin.stack = capture_stack();
  }
  return origin;
}

/// Such as "mul (at main.cpp:12)", or "mul" if no line is known. It reads debug information.
std::string describe(const Origin& origin);

/// A copy of `error` that names the op and line of `origin`. Anything but spool's own errors is
/// returned as it is.
std::exception_ptr with_origin(const std::exception_ptr& error, const Origin& origin) noexcept;

/// Rethrows an error from another thread. If it has no line or called op, it gets the caller's.
[[noreturn]] void rethrow_here(const std::exception_ptr& error);

/// Remembers the origin of a write, for a backward pass that finds a saved value overwritten. Call
/// it after the version is bumped, while `records_lines()`.
void note_write(Storage& storage, const Origin& origin);

/// The origin of the last write to `storage`. Its op is null if that is not known.
Origin last_write(const Storage& storage);

}  // namespace spool::detail
