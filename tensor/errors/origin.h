#pragma once

// Where an op was called, for errors that are raised after it has returned or on another thread.

#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/ref.h>

#include <exception>
#include <initializer_list>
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
/// How many DetectNan scopes this thread is in.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local int line_recording_scopes;

/// Whether each op on this thread captures its call stack.
inline bool records_lines() { return line_recording_scopes != 0 || all_threads_record_lines; }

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

/// The end of a message about earlier ops: "; mul was called at main.cpp:12" for each, and how to
/// record the lines if one is missing. It reads debug information.
std::string call_sites(std::initializer_list<Origin> origins);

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
