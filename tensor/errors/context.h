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

namespace spool::detail {

/// Notes that `error` came from inside a layer of a Sequential. Call it innermost layer first.
/// `is_sequential` says that the layer is itself a Sequential, whose names then join with a dot.
void add_layer(Error& error, const std::string& name, const std::string& type, bool is_sequential);

}  // namespace spool::detail
