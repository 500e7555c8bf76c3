#include <spool/runtime/fusion/mapping.h>

#include <algorithm>
#include <vector>

namespace spool::detail::fusion {
namespace {

/// One digit of an offset into a dense result.
struct Digit {
  int64_t size;
  int64_t result_stride;
  int64_t input_stride;

  int64_t of(int64_t offset) const { return offset / result_stride % size; }
};

/// The result's axes, innermost first, merged wherever the input allows it.
std::vector<Digit> digits_of(const Shape& shape, const Mapping& result, const Mapping& input) {
  std::vector<Digit> axes;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.push_back({shape[axis], result.strides[axis], input.strides[axis]});
  }
  std::ranges::sort(axes, {}, &Digit::result_stride);
  std::vector<Digit> digits;
  for (const Digit& axis : axes) {
    if (!digits.empty() && axis.input_stride == digits.back().input_stride * digits.back().size) {
      digits.back().size *= axis.size;
    } else {
      digits.push_back(axis);
    }
  }
  return digits;
}

}  // namespace

Mapping mapping_over(const Shape& space, const Shape& shape, const Shape& strides, int64_t offset) {
  Mapping mapping = {Shape::filled(space.size(), 0), offset};
  const int64_t missing = space.size() - shape.size();
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) mapping.strides[missing + axis] = strides[axis];
  }
  return mapping;
}

std::optional<Mapping> compose(const Shape& space, const Mapping& view, const Shape& shape,
                               const Mapping& result, const Mapping& input) {
  if (view == result && space == shape) return input;
  Mapping composed = {Shape::filled(space.size(), 0), input.offset};
  for (const Digit& digit : digits_of(shape, result, input)) {
    int64_t lowest = digit.of(view.offset);
    int64_t highest = lowest;
    composed.offset += lowest * digit.input_stride;
    for (int64_t axis = 0; axis < space.size(); ++axis) {
      const int64_t stride = view.strides[axis];
      const int64_t step = stride < 0 ? -digit.of(-stride) : digit.of(stride);
      composed.strides[axis] += step * digit.input_stride;
      (step < 0 ? lowest : highest) += step * (space[axis] - 1);
    }
    // The offset is linear in the digits only while none of them carries.
    if (lowest < 0 || highest >= digit.size) return std::nullopt;
  }
  return composed;
}

}  // namespace spool::detail::fusion
