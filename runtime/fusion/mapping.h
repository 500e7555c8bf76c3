#pragma once

#include <spool/tensor/shape.h>

#include <cstdint>
#include <optional>

namespace spool::detail::fusion {

/// Where in a storage each position of some shape lies, in elements. The stride of an axis of size
/// 1 is 0, so that equal mappings compare equal.
struct Mapping {
  Shape strides;
  int64_t offset = 0;

  bool operator==(const Mapping&) const = default;
};

/// For a view of this `shape` and these `strides` that is broadcast to `space`.
Mapping mapping_over(const Shape& space, const Shape& shape, const Shape& strides, int64_t offset);

/// An op over `shape` fills its storage as `result` says, and reads an input as `input` says. This
/// gives what it reads for the elements that `view` picks from its result, over the shape `space`.
/// There is no such mapping if the view cuts across axes that the input does not walk as one.
std::optional<Mapping> compose(const Shape& space, const Mapping& view, const Shape& shape,
                               const Mapping& result, const Mapping& input);

}  // namespace spool::detail::fusion
