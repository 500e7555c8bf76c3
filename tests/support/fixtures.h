#pragma once

// Reads the calls that tests/fixtures/make_fixtures.py recorded, and which it describes.

#include <spool/tensor/index.h>

#include <optional>
#include <string>
#include <vector>

#include "tests/support/array.h"

namespace spool::test {

/// One Python argument. It converts to whatever C++ parameter it is passed for.
struct Argument {
  enum class Kind { none, ellipsis, number, word, array, list, slice };

  Kind kind = Kind::none;
  Scalar number = {};
  std::string word = {};
  Array array = {};
  bool has_gradient = false;
  std::vector<Argument> items = {};
  /// Made from `array` before each run.
  Tensor tensor = {};

  bool is_none() const { return kind == Kind::none; }
  bool is_list() const { return kind == Kind::list; }
  bool is_tensor() const { return kind == Kind::array; }

  int64_t integer() const;
  double real() const;
  bool flag() const { return integer() != 0; }
  std::optional<int64_t> optional_integer() const;
  std::optional<double> optional_real() const;
  /// From a list of integers, or from one.
  Shape shape() const;
  Operand operand() const;
  std::optional<Operand> optional_operand() const;
  Tensors tensors() const;
  std::vector<Index> indices() const;
  /// From the name of a dtype or from None, on the test device.
  TensorOptions options() const;
};

using Arguments = std::vector<Argument>;

struct Fixture {
  /// The line that it was read from.
  std::string text;
  std::string op;
  Arguments arguments;
  bool raises = false;
  Arrays results;
  Arrays gradients;
};

std::vector<Fixture> read_fixtures(const std::string& path);

}  // namespace spool::test
