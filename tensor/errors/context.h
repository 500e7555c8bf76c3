#pragma once

// Note [Error locations]
// An Error's constructor captures the return addresses on the stack and the op that the user
// called, which costs about as much as the throw. Only what() resolves the addresses, so an error
// that is caught and dropped reads no debug information.
//
// An error that crosses threads has several stacks: its own, that of the op which queued the work
// (`with_origin`), and that of the call which waited for it (`rethrow_here`). The location comes
// from the first that has a frame of the user's.

#include <spool/tensor/error.h>

#include <string>
#include <string_view>

namespace spool::detail {

/// Ends the message of a fault that a GPU found earlier, so that it keeps the name of the op that
/// caused it. The CUDA library can pass nothing but the text.
inline constexpr std::string_view gpu_fault_ending = " since the last wait)";

/// Appends to the message, before the location.
void add_note(Error& error, const std::string& note);

/// Notes that `error` came from inside a layer of a Sequential. Call it innermost layer first.
/// `is_sequential` says that the layer is itself a Sequential, whose names then join with a dot.
void add_layer(Error& error, const std::string& name, const std::string& type, bool is_sequential);

}  // namespace spool::detail
