#pragma once

// Runs passes. Each function does a bounded piece of work, and unlocks the graph meanwhile. After
// it any node may be gone, so a caller loops, and looks at the graph afresh each time.

#include <spool/runtime/fusion/pass.h>

#include <algorithm>

namespace spool::detail::fusion {

/// Computes a pending node, or else something that it needs first.
void advance(Graph& graph, Node& node);
/// Does the same for a reader of `node`, or for what that is part of.
void advance_reader(Graph& graph, Node& node);
/// The same before a write to `node`. If that takes far less memory, its readers get a copy of it.
void advance_reader_or_copy(Graph& graph, Node& node);
/// The newest storage that only pending ops keep alive and that is `wanted`, or null.
template <class Test>
Node* find_held(const Graph& graph, const Test& wanted) {
  const auto found = std::find_if(graph.nodes().rbegin(), graph.nodes().rend(), [&](Node* node) {
    return node->extra_bytes > 0 && !node->readers.empty() && wanted(*node);
  });
  return found != graph.nodes().rend() ? *found : nullptr;
}

/// Runs a pass that ends with the op being launched, into `target`. If it has an obstacle, this
/// works on that instead and returns false.
bool try_run_into(Graph& graph, Pass& pass, const View& target);
/// The same for the pass of a reduction, whose input has the layout of `values`.
bool try_reduce_into(Graph& graph, Pass& pass, const char* op, const kernel::Reduce& reduce,
                     const View& values, const View& target);

}  // namespace spool::detail::fusion
