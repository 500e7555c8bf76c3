#pragma once

// Runs passes. Each function does a bounded piece of work, and unlocks the graph meanwhile. After
// it any node may be gone, so a caller loops, and looks at the graph afresh each time.

#include <spool/runtime/fusion/pass.h>

namespace spool::detail::fusion {

/// Computes a pending node, or else something that it needs first.
void advance(Graph& graph, Node& node);
/// Does the same for a reader of `node`, or for what that is part of.
void advance_reader(Graph& graph, Node& node);

/// Runs a pass that ends with the op being launched, into `target`. If it has an obstacle, this
/// works on that instead and returns false.
bool try_run_into(Graph& graph, Pass& pass, const View& target);
/// The same for the pass of a reduction, whose input has the layout of `values`.
bool try_reduce_into(Graph& graph, Pass& pass, const char* op, const kernel::Reduce& reduce,
                     const View& values, const View& target);

}  // namespace spool::detail::fusion
