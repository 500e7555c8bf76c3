#include <spool/tensor/fail.h>
#include <spool/tensor/shape.h>

#include <ostream>

namespace spool {

void Shape::spill(const int64_t* values) {
  auto* heap = new int64_t[max_ndim];
  std::memcpy(heap, values, static_cast<size_t>(size_) * sizeof(int64_t));
  spilled_ = heap;
}

void Shape::make_room() {
  if (size_ == max_ndim) {
    detail::fail("a tensor can have at most {} axes, and {} goes on; merge some with reshape",
                 max_ndim, *this);
  }
  if (spilled_ == nullptr) spill(inline_);
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const int64_t size : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  return text + "]";
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  return stream << to_string(shape);
}

}  // namespace spool
