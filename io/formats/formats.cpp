#include <spool/autograd/grad_mode.h>
#include <spool/io/formats/formats.h>
#include <spool/io/text.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cstring>
#include <functional>

namespace spool::detail::io {
namespace {

/// In place, so from the end.
template <class Narrow, class Wide, class Convert = std::identity>
void widen(char* bytes, int64_t count, Convert convert = {}) {
  for (int64_t i = count - 1; i >= 0; --i) {
    Narrow narrow = 0;
    std::memcpy(&narrow, bytes + i * sizeof narrow, sizeof narrow);
    const Wide wide = convert(narrow);
    std::memcpy(bytes + i * sizeof wide, &wide, sizeof wide);
  }
}

}  // namespace

void append_size(Shape& shape, int64_t size, const Source& source, std::string_view what) {
  if (size < 0) {
    fail("{}: {} has an axis of size {}; the file is damaged", source.name(), what, size);
  }
  if (shape.size() == max_ndim) {
    fail("{}: {} has more than {} axes, the most that spool allows", source.name(), what, max_ndim);
  }
  shape.push_back(size);
}

int64_t stored_bytes(const Source& source, std::string_view what, const Shape& shape, Stored type) {
  int64_t bytes = type.size();
  bool is_empty = false;
  for (const int64_t size : shape) {
    is_empty |= size == 0;
    // Half the range, which leaves room to widen.
    if (size > INT64_MAX / 2 / bytes) {
      fail("{}: {} has the impossible shape {}; the file is damaged", source.name(), what, shape);
    }
    bytes *= std::max<int64_t>(size, 1);
  }
  if (is_empty) return 0;
  source.require(bytes, what);
  return bytes;
}

Tensor read_elements(Source& source, std::string_view what, const Shape& shape, Stored type) {
  const int64_t size = stored_bytes(source, what, shape, type);
  Tensor tensor = allocate("load", shape, type.dtype, Device::cpu());
  char* const bytes = wait_for(tensor).as<char>();
  source.read(bytes, size, what);

  if (const int64_t step = type.size() / (is_complex(type.dtype) ? 2 : 1);
      type.big_endian && step > 1) {
    for (int64_t i = 0; i < size; i += step) std::reverse(bytes + i, bytes + i + step);
  }
  if (type.dtype == bool_) {
    std::transform(bytes, bytes + size, bytes, [](char byte) { return byte != 0; });
  }
  if (type.float8) {
    const Float8Values& values = values_of(*type.float8);
    widen<uint8_t, BFloat16>(bytes, size, [&](uint8_t code) { return values[code]; });
  }
  if (type.unsigned_size == 2) widen<uint16_t, int32_t>(bytes, tensor.numel());
  if (type.unsigned_size == 4) widen<uint32_t, int64_t>(bytes, tensor.numel());
  if (type.unsigned_size == 8) {
    const auto* const values = impl_of(tensor).as<int64_t>();
    if (std::any_of(values, values + tensor.numel(), [](int64_t value) { return value < 0; })) {
      fail("{}: {} holds a uint64 that int64 cannot hold; save it as float64 instead",
           source.name(), what);
    }
  }
  return tensor;
}

void insert_loaded(TensorMap& tensors, const Source& source, std::string_view name, Tensor tensor) {
  if (tensors.contains(name)) {
    fail("{}: two tensors are named {}; the file is damaged", source.name(), shown(name));
  }
  tensors.insert(name, std::move(tensor));
}

HostBytes::HostBytes(const Tensor& tensor) {
  const NoGrad no_grad;
  tensor_ = tensor.contiguous().to(Device::cpu());
}

std::string_view HostBytes::view() const {
  return {wait_for_values(tensor_).as<char>(),
          static_cast<std::size_t>(tensor_.numel() * tensor_.element_size())};
}

}  // namespace spool::detail::io
