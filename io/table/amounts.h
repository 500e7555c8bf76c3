#pragma once

// Parses a number with what people write around it: "$1,250.00", "(40.10)", "12.5%", "78115 b".

#include <spool/io/table/cell_values.h>

#include <optional>
#include <string_view>

namespace spool::detail::io {

enum class Sign : uint8_t { none, plus, minus, brackets, trailing_minus };
enum class UnitKind : uint8_t { none, currency, per_cent, other };

/// The parts of a cell. They do not depend on the decimal mark.
struct Amount {
  std::string_view digits = {};
  Sign sign = Sign::none;
  UnitKind unit_kind = UnitKind::none;
  std::string_view unit = {};
  /// A statistical flag, such as the "p" of a provisional figure.
  std::string_view flag = {};
  /// The power of ten that the unit implies.
  int exponent = 0;

  /// Empty if `digits` are no number with this mark.
  std::optional<Number> value(char decimal) const {
    return parse_digits(digits, decimal, sign != Sign::none && sign != Sign::plus, exponent);
  }
  bool is_number() const { return value('.') || value(','); }
};

std::optional<Amount> split_amount(std::string_view text);

}  // namespace spool::detail::io
