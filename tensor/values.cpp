// The out-of-line parts of the small value types: DType, Device and Scalar.

#include <spool/tensor/device.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/memory/pool.h>
#include <spool/tensor/scalar.h>

#include <cmath>
#include <limits>
#include <ostream>
#include <utility>

namespace spool {
namespace {

SPOOL_THREAD_LOCAL Device thread_device;

template <class T>
bool in_range(const Scalar& value) {
  if constexpr (ComplexNumber<T>) {
    const auto z = value.to<detail::Complex<double>>();
    return in_range<detail::RealOf<T>>(z.re) && in_range<detail::RealOf<T>>(z.im);
  } else if constexpr (std::is_same_v<T, bool>) {
    return true;
  } else if constexpr (std::is_integral_v<T>) {
    if (!value.is_floating_point()) return std::in_range<T>(value.to<int64_t>());
    const double whole = std::trunc(value.to<double>());
    return whole >= -0x1p63 && whole < 0x1p63 && std::in_range<T>(static_cast<int64_t>(whole));
  } else {
    return !std::isfinite(value.to<double>()) || std::isfinite(static_cast<double>(value.to<T>()));
  }
}

}  // namespace

std::string to_string(DType dtype) { return detail::dtype_name(dtype); }

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

Device default_device() { return thread_device; }

DeviceScope::DeviceScope(Device device) : previous_(std::exchange(thread_device, device)) {}

DeviceScope::~DeviceScope() { thread_device = previous_; }

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : fmt::format("cuda:{}", device.index());
}

std::ostream& operator<<(std::ostream& stream, Device device) {
  return stream << to_string(device);
}

std::string to_string(const Scalar& scalar) {
  if (scalar.is_complex()) {
    const auto z = scalar.to<detail::Complex<double>>();
    return fmt::format("({}{:+}j)", z.re, z.im);
  }
  if (scalar.is_floating_point()) return fmt::format("{}", scalar.to<double>());
  if (scalar.dtype() == bool_) return fmt::format("{}", scalar.to<bool>());
  return fmt::format("{}", scalar.to<int64_t>());
}

bool detail::can_hold(DType dtype, const Scalar& value) {
  if (value.is_complex() && !is_complex(dtype)) return false;
  return dispatch<AllTypes>("dispatch", dtype, [&]<class T>() { return in_range<T>(value); });
}

void detail::check_holds(const char* op, DType dtype, const Scalar& value) {
  if (can_hold(dtype, value)) return;
  if (value.is_complex() && !is_complex(dtype)) {
    fail("{}: {} cannot hold the complex value {}; use a complex dtype, or take real() or abs()",
         op, dtype, value);
  }
  fail("{}: {} cannot hold the value {}; use a wider dtype", op, dtype, value);
}

}  // namespace spool
