#pragma once

// Note [Unread selections]
// `X[mask]` and `X[ids]` cannot know whether an `=` follows, so they give a tensor that has no
// shape or values yet. Its first use reads the selection, and lets go of X. An assignment takes X
// and the indices instead. If X or an index is written first, the values are read then and kept.
//
// The thread's next large allocation or selection counts as a use, since X may be garbage by then.
// Neither comes before an `=`, whose right side is evaluated first. A recorded selection is left
// out, since its place on the tape must not depend on allocations.

#include <spool/tensor/index.h>

#include <span>
#include <vector>

namespace spool::detail {

using SelectionReader = Tensor (*)(const Tensor& x, std::span<const Index> indices);

/// What `reader(x, indices)` would give now. Unless it `may_wait`, that is called at once.
Tensor unread_selection(const Tensor& x, std::span<const Index> indices, SelectionReader reader,
                        bool may_wait);

struct SelectionSource {
  Tensor tensor;
  std::vector<Index> indices;
};

/// For a result of `unread_selection`, which this does not read. It throws if that has been read.
/// With `is_discarded`, a write to the source no longer makes this handle read it first.
SelectionSource source_of(const Tensor& selection, bool is_discarded);

}  // namespace spool::detail
