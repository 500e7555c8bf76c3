#include <spool/io/formats/float8.h>

#include <limits>

namespace spool::detail::io {
namespace {

constexpr float nan = std::numeric_limits<float>::quiet_NaN();

constexpr float scaled(int integer, int exponent) {
  auto value = static_cast<float>(integer);
  for (; exponent > 0; --exponent) value *= 2;
  for (; exponent < 0; ++exponent) value /= 2;
  return value;
}

constexpr float finite_value(int code, int mantissa_bits, int bias) {
  const int exponent = (code & 0x7F) >> mantissa_bits;
  const int mantissa = code & ((1 << mantissa_bits) - 1);
  const float magnitude =
      exponent == 0 ? scaled(mantissa, 1 - bias - mantissa_bits)
                    : scaled(mantissa + (1 << mantissa_bits), exponent - bias - mantissa_bits);
  return code < 0x80 ? magnitude : -magnitude;
}

constexpr float value_of(Float8 format, int code) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  switch (format) {
    case Float8::e4m3fn:
      return (code & 0x7F) == 0x7F ? nan : finite_value(code, 3, 7);
    case Float8::e4m3fnuz:
      return code == 0x80 ? nan : finite_value(code, 3, 8);
    case Float8::e5m2:
      if ((code & 0x7F) == 0x7C) return code < 0x80 ? infinity : -infinity;
      return (code & 0x7F) > 0x7C ? nan : finite_value(code, 2, 15);
    case Float8::e5m2fnuz:
      return code == 0x80 ? nan : finite_value(code, 2, 16);
    default:
      return code == 0xFF ? nan : scaled(1, code - 127);
  }
}

constexpr Float8Values table_of(Float8 format) {
  Float8Values values{};
  for (int code = 0; code < 256; ++code) values[code] = BFloat16(value_of(format, code));
  return values;
}

constexpr Float8Values tables[] = {table_of(Float8::e4m3fn), table_of(Float8::e4m3fnuz),
                                   table_of(Float8::e5m2), table_of(Float8::e5m2fnuz),
                                   table_of(Float8::e8m0fnu)};

}  // namespace

const Float8Values& values_of(Float8 format) { return tables[static_cast<int>(format)]; }

}  // namespace spool::detail::io
