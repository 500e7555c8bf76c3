#pragma once

// Follows a part of a view up its chain of views, so that a pass makes no gradient for the views
// between. One that is made in a loop, or anew after each write, would otherwise cost O(n^2).

#include <spool/autograd/entry.h>
#include <spool/tensor/layout.h>

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace spool::detail {

/// A `window` of the gradient for the target of `edge`, when that is laid out with `strides`.
struct Part {
  const Edge* edge;
  Shape strides;
  Window window;
};

/// It belongs to one pass.
class ViewTracer {
 public:
  /// The pass needs the whole gradient of this entry, as it does where there is a hook or a
  /// `grad()`.
  void stop_at(const Entry& entry) { stops_.insert(&entry); }

  /// The same elements, as far up the chain as they can go.
  Part to_source(Part part);

 private:
  bool can_pass(const Edge& edge) const;
  /// Where the whole of a view lies, unless it is no window of its source.
  std::optional<Part> place_of(const Edge& view);

  std::unordered_set<const Entry*> stops_;
  /// The views of long chains, or each step of `x = x[Slice(1)]` would walk all those before it.
  std::unordered_map<const Entry*, std::optional<Part>> places_;
  std::vector<Entry*> chain_;
};

}  // namespace spool::detail
