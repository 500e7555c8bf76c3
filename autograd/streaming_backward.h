#pragma once

// A backward pass that delivers each leaf's gradient to a callback as soon as it is complete, so
// that work on it can overlap the rest of the pass. That takes a walk over the graph, which other
// passes avoid.

#include <spool/autograd/entry.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace spool::detail {

/// Takes the position of a leaf and its gradient, which is undefined if the pass did not reach it.
using GradientReceiver = std::function<void(size_t index, Tensor grad)>;

/// As `backward`, but the gradients of `leaves`, after their hooks, go to `receive` and not to
/// `grad()`. It is called once for each. They must be distinct leaves that require grad.
void streaming_backward(const Tensor& output, const Tensor& seed, bool retain_graph,
                        TensorList leaves, const GradientReceiver& receive);

/// A leaf's gradient is complete once the pass has replayed every entry down to `sequence`.
struct FirstUse {
  size_t index;
  Ref<Entry> leaf;
  uint64_t sequence = std::numeric_limits<uint64_t>::max();
};

/// One for each leaf, in the order in which a pass from `output` completes them.
inline std::vector<FirstUse> first_uses(const Tensor& output, TensorList leaves) {
  std::vector<FirstUse> uses;
  std::unordered_map<const Entry*, size_t> index_of;
  for (const Tensor& leaf : leaves) {
    index_of[impl_of(leaf).entry.get()] = uses.size();
    uses.push_back({uses.size(), impl_of(leaf).entry});
  }
  std::vector<Entry*> unvisited{impl_of(output).entry.get()};
  std::unordered_set<const Entry*> seen;
  while (!unvisited.empty()) {
    Entry& entry = *unvisited.back();
    unvisited.pop_back();
    for (const Edge& edge : entry.edges()) {
      if (const auto found = index_of.find(edge.entry.get()); found != index_of.end()) {
        uses[found->second].sequence = std::min(uses[found->second].sequence, entry.sequence());
      } else if (edge.entry && seen.insert(edge.entry.get()).second) {
        unvisited.push_back(edge.entry.get());
      }
    }
  }
  std::sort(uses.begin(), uses.end(),
            [](const FirstUse& a, const FirstUse& b) { return a.sequence > b.sequence; });
  return uses;
}

}  // namespace spool::detail
