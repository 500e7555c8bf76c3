#include <spool/autograd/exposure.h>
#include <spool/runtime/fusion/fusion.h>
#include <spool/runtime/launch.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace spool::detail {
namespace {

/// Detects accidental changes, a reordering included, at about the speed of memory.
class Checksum {
 public:
  void add(const std::byte* bytes, int64_t count) {
    // The lanes do not depend on each other, so their multiplications overlap.
    uint64_t a = lanes_[0], b = lanes_[1], c = lanes_[2], d = lanes_[3];
    for (; count >= 64; count -= 64, bytes += 64) {
      a = mix(a ^ word(bytes), word(bytes + 8));
      b = mix(b ^ word(bytes + 16), word(bytes + 24));
      c = mix(c ^ word(bytes + 32), word(bytes + 40));
      d = mix(d ^ word(bytes + 48), word(bytes + 56));
    }
    for (; count >= 4; count -= 4, bytes += 4) a = mix(a ^ word<uint32_t>(bytes), 0);
    for (; count > 0; --count, ++bytes) a = mix(a ^ word<uint8_t>(bytes), 0);
    lanes_[0] = a, lanes_[1] = b, lanes_[2] = c, lanes_[3] = d;
  }

  /// Never 0.
  uint64_t value() const {
    uint64_t total = lanes_[0];
    for (const uint64_t lane : lanes_) total = mix(total, lane);
    return total | 1;
  }

 private:
  template <class Word = uint64_t>
  static uint64_t word(const std::byte* bytes) {
    Word value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
  }

  static uint64_t mix(uint64_t state, uint64_t data) {
    const auto product = static_cast<__uint128_t>(state) * (data ^ 0x9E3779B97F4A7C15);
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }

  // The fractional bits of the roots of 2, 3, 5 and 7.
  uint64_t lanes_[4] = {0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B,
                        0xA54FF53A5F1D36F1};
};

/// A view's elements in the order of memory, as runs of adjacent bytes.
class Runs {
 public:
  explicit Runs(const View& view) : first_(view.data), length_(element_size(view.dtype)) {
    for (int64_t axis = 0; axis < view.ndim(); ++axis) {
      const int64_t step = view.strides[axis] * element_size(view.dtype);
      if (view.shape[axis] == 1 || step == 0) continue;
      if (step < 0) first_ += step * (view.shape[axis] - 1);
      axes_[count_++] = {std::abs(step), view.shape[axis]};
    }
    std::sort(axes_, axes_ + count_, [](Axis a, Axis b) { return a.step > b.step; });
    while (count_ > 0 && axes_[count_ - 1].step == length_) length_ *= axes_[--count_].size;
  }

  void add_to(Checksum& checksum) const { add_to(checksum, first_, 0); }

 private:
  struct Axis {
    int64_t step;
    int64_t size;
  };

  void add_to(Checksum& checksum, const std::byte* start, int64_t axis) const {
    if (axis == count_) return checksum.add(start, length_);
    for (int64_t i = 0; i < axes_[axis].size; ++i) {
      add_to(checksum, start + i * axes_[axis].step, axis + 1);
    }
  }

  const std::byte* first_;
  int64_t length_;
  Axis axes_[max_ndim];
  int64_t count_ = 0;
};

uint64_t checksum_of_storage(const Storage& storage) {
  Checksum checksum;
  checksum.add(storage.data(), storage.size());
  return checksum.value();
}

}  // namespace

View expose(const Tensor& x) {
  View view = wait_for(x);
  Storage& storage = *impl_of(x).storage;
  if (!storage.is_exposed()) {
    storage.expose(storage.was_saved() && view.device.is_cpu() ? checksum_of_storage(storage) : 0);
    fusion::finish_reads(storage);
  }
  return view;
}

uint64_t checksum_of(const Tensor& x) {
  if (!x.device().is_cpu()) return 0;
  Checksum checksum;
  if (x.numel() != 0) Runs(wait_for_values(x)).add_to(checksum);
  return checksum.value();
}

bool ExposureCheck::has_changed(const Tensor& values, uint64_t checksum) {
  if (checksum != 0) return checksum_of(values) != checksum;
  const Storage& storage = *impl_of(values).storage;
  if (storage.checksum_when_exposed() == 0 || unchanged_.contains(&storage)) return false;
  if (checksum_of_storage(storage) != storage.checksum_when_exposed()) return true;
  unchanged_.insert(&storage);
  return false;
}

}  // namespace spool::detail
