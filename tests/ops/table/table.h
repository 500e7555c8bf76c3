#pragma once

// The table of every public op, which drives both the tests and the benchmark. A row is one line in
// an .inc file of this folder: a name, a call on the inputs a to e, and those inputs.
//
//   OP("outer", outer(a, b), {{n}}, {{n}});
//   OP("flip rows", flip(a, {0}), matrix);
//   OP("im2col", EITHER(im2col(a, 3), im2col(a, {3, 3}, {1, 1}, {0, 0}, {1, 1})), few_images);
//
// - checks.cpp tests the row at a small n: across dtypes and layouts, and against finite
//   differences. A row of pointwise.inc also has a formula, which its values are checked against.
// - bench/cases/table_cases.cpp times it at n = 1000, and checks its results against libtorch's.
// - bench/check_coverage.py fails `./run lint` for a public op that no row calls.
//
// A row does not list its dtypes: it runs in each one that the op accepts.

#include <array>
#include <string>

#include "tests/ops/table/library.h"
#include "tests/ops/table/ranges.h"

namespace table {

enum class Role {
  /// It has the dtype under test, and gets a gradient.
  variable,
  /// It has the dtype under test, and gets none.
  constant,
  index,
  mask
};

enum class Fill {
  random,
  ascending,
  /// Each line along the last axis holds 0, 1, 2... in a random order.
  permutation,
  /// The values of the first input, in other memory.
  like_first,
  /// Square matrices that are symmetric, with a dominant diagonal.
  positive_definite
};

struct Input {
  /// The sizes up to the first zero.
  std::array<int64_t, 5> sizes = {};
  Range range = {};
  Role role = Role::variable;
  Fill fill = Fill::random;

  Sizes shape() const;
};

/// What a row's call can name. `like` holds the dtype under test, for an op that makes a tensor.
struct Arguments {
  Tensor a = {}, b = {}, c = {}, d = {}, e = {};
  int64_t n = 0;
  Options like = {};
};

enum Trait : unsigned {
  /// It overwrites the first input.
  in_place = 1,
  /// Its values are random, so only their norm can be compared.
  draws = 2,
  /// Any of several equal elements may get the gradient.
  breaks_ties = 4,
  uninitialised = 8,
  /// A view, or another op whose forward pass does not visit n * n elements.
  cheap = 16,
  /// The call sets up its own layout.
  dense_only = 32,
  /// Its results do not fit a dtype of fewer than 32 bits.
  wide_dtypes = 64
};

struct Row {
  std::string name;
  Tensor (*call)(const Arguments&);
  std::vector<Input> inputs;
  unsigned traits = 0;
  /// The dtypes for which the call returns its input.
  std::vector<DType> trivial_in = {};

  void is(unsigned more) { traits |= more; }
  void unless(DType dtype) { trivial_in.push_back(dtype); }
  bool has(Trait trait) const { return (traits & trait) != 0; }
};

/// Every row, on about `n` * `n` elements.
std::vector<Row> rows(int64_t n);

enum class Layout {
  dense,
  /// The first input has its last two axes swapped in memory, or with four axes its channels last.
  transposed,
  /// One input repeats its first slice with a stride of 0: the second, if it is like the first.
  broadcast
};

template <class T>
struct Named {
  const char* name;
  T value;
};
inline constexpr Named<DType> dtypes[] = {
    {"float32", float32}, {"float64", float64}, {"bfloat16", bfloat16}, {"float16", float16},
    {"int64", int64},     {"uint8", uint8},     {"bool", bool_},        {"complex64", complex64}};
inline constexpr Named<Layout> layouts[] = {
    {"dense", Layout::dense}, {"transposed", Layout::transposed}, {"broadcast", Layout::broadcast}};

/// Whether the row makes sense in this form. The op may still refuse the dtype.
bool applies(const Row& row, DType dtype, Layout layout);
bool has_backward(const Row& row, DType dtype);

/// Values that depend only on the arguments. They are cached, so they must not be overwritten.
Tensor values_for(const Input& input, DType dtype, size_t position, bool transposed = false);

/// A row's inputs in one dtype and layout.
class Operands {
 public:
  Operands(const Row& row, int64_t n, DType dtype, Layout layout);

  /// Makes each variable a leaf that requires grad, and returns them.
  Tensors require_grad();
  /// Expands the broadcast input, so that a recorded call includes that step.
  Arguments arguments() const;

 private:
  const Row* row_;
  int64_t n_;
  DType dtype_;
  Tensors stored_;
  size_t broadcast_;
};

}  // namespace table
