// The kernels that stand in for a plainer way give that way's results.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;

namespace {

struct Binary {
  std::string name;
  Tensor (*op)(Operand, Operand);
};

#define NAMED(name) \
  Binary { #name, spool::name }
const std::vector<Binary> for_all_dtypes = {
    NAMED(add),         NAMED(mul),        NAMED(maximum),    NAMED(minimum), NAMED(eq),
    NAMED(ne),          NAMED(lt),         NAMED(le),         NAMED(gt),      NAMED(ge),
    NAMED(logical_and), NAMED(logical_or), NAMED(logical_xor)};
const std::vector<Binary> for_integers = {NAMED(sub), NAMED(bitwise_xor), NAMED(bitwise_left_shift),
                                          NAMED(bitwise_right_shift)};
const std::vector<Binary> for_halves = {NAMED(sub), NAMED(div), NAMED(copysign)};
#undef NAMED

constexpr double infinity = std::numeric_limits<double>::infinity();

Tensor count_up(int64_t first, int64_t end) { return arange(first, end, {int64, test_device()}); }

/// Equal, with the same signs of zero, and NaN in the same places.
bool is_same(const Tensor& a, const Tensor& b) {
  const auto x = a.to(float64).to_vector<double>();
  const auto y = b.to(float64).to_vector<double>();
  bool same = a.dtype() == b.dtype() && x.size() == y.size();
  for (size_t i = 0; same && i < x.size(); ++i) {
    same = std::isnan(x[i]) ? std::isnan(y[i])
                            : x[i] == y[i] && std::signbit(x[i]) == std::signbit(y[i]);
  }
  return same;
}

void check_against_wide(const std::vector<Binary>& ops, const Tensor& a, const Tensor& b,
                        DType wide) {
  for (const Binary& each : ops) {
    CAPTURE(each.name);
    const Tensor result = each.op(a, b);
    CHECK(is_same(result, each.op(a.to(wide), b.to(wide)).to(result.dtype())));
  }
}

template <class Half>
Tensor every_half() {
  std::vector<float> values;
  for (int bits = 0; bits < 65536; ++bits) {
    values.push_back(std::bit_cast<Half>(static_cast<uint16_t>(bits)));
  }
  return tensor(values).to(dtype_of<Half>).to(test_device());
}

}  // namespace

TEST_CASE("narrow integers give what int32 gives, for every pair of bytes") {
  for (const DType dtype : {bool_, uint8, int8, int16}) {
    CAPTURE(dtype);
    const Tensor bytes = count_up(-128, 129);
    const Tensor row = (dtype == int16 ? bytes * 255 + bytes % 3 : bytes).to(dtype);
    const Tensor column = bytes.to(dtype).unsqueeze(1);
    check_against_wide(for_all_dtypes, row, column, int32);
    check_against_wide(for_all_dtypes, row, row > 3, int32);
    if (dtype != bool_) check_against_wide(for_integers, row, column, int32);
  }
}

TEST_CASE("a narrow integer is compared with the number itself, in or out of its range") {
  for (const DType dtype : {bool_, uint8, int8, int16}) {
    const Tensor x = count_up(-128, 129).to(dtype);
    for (const int64_t number : {-32769, -129, -128, -1, 0, 1, 2, 127, 128, 255, 256, 32768}) {
      CAPTURE(dtype);
      CAPTURE(number);
      CHECK(equal(x < number, x.to(int64) < number));
      CHECK(equal(x == number, x.to(int64) == number));
      CHECK(equal(x >= full({}, number, {int64, test_device()}), x.to(int64) >= number));
    }
  }
}

TEST_CASE("every half gives what float32 gives, rounded once") {
  for (const Tensor& x : {every_half<Float16>(), every_half<BFloat16>()}) {
    CAPTURE(x.dtype());
    const Tensor other = x.roll(1021, 0);
    for (const auto* ops : {&for_all_dtypes, &for_halves}) {
      check_against_wide(*ops, x, other, float32);
      check_against_wide(*ops, x.reshape({128, 512}), other.narrow(0, 16400, 128).unsqueeze(1),
                         float32);
    }
    CHECK(is_same(x * 0.1, (x.to(float32) * 0.1).to(x.dtype())));
    CHECK(is_same(sqrt(x), sqrt(x.to(float32)).to(x.dtype())));
    CHECK(is_same(where(x > 1, x, 0.1), where(x > 1, x.to(float32), 0.1).to(x.dtype())));
  }
}

TEST_CASE("one float32 element is rounded on its way into a half") {
  const Tensor x = full({1}, 259.0, {float32, test_device()});
  const Tensor out = empty({1}, {bfloat16, test_device()});
  CHECK(neg_out(out, x).item<float>() == -260);
  CHECK(abs_out(out, x).item<float>() == 260);
  CHECK(floor_out(out, x).item<float>() == 260);
  CHECK(relu_out(out, x).item<float>() == 260);
  CHECK(pow_out(out, x, 1).item<float>() == 260);
}

TEST_CASE("a gradient that is summed or widened does not pass through float16") {
  const Tensor x = tensor({1024.0, -1023.0}, {float16, test_device()});
  for (const bool create_graph : {false, true}) {
    CAPTURE(create_graph);
    // The terms are -65536 and 65472, of which float16 holds only the second.
    for (const DType dtype : {float16, float32}) {
      const Tensor divisor = full({}, 0.125, {dtype, test_device()}).requires_grad_();
      const Tensor y = x / divisor;
      CHECK(grad(y.sum(), {divisor}, {.create_graph = create_graph})[0].item<float>() == -64);
    }
    // Each term is 2^-26, which float16 rounds to 0.
    const Tensor divisor = full({1}, 8192, {float16, test_device()}).requires_grad_();
    const Tensor y = ones({64}, {float16, test_device()}) / divisor;
    CHECK(grad(y.sum(), {divisor}, {.create_graph = create_graph})[0].item<float>() == -0x1p-20F);
  }
}

TEST_CASE("the first power has a second derivative") {
  const Tensor x = tensor({0.0, -2.0}, {float32, test_device()}).requires_grad_();
  const Tensor slope = grad(pow(x, 1).sum(), {x}, {.create_graph = true})[0];
  CHECK(equal(slope, ones_like(x)));
  CHECK(equal(grad(slope.sum(), {x})[0], zeros_like(x)));
}

TEST_CASE("pow keeps its special values and its accuracy for every kind of exponent") {
  const std::vector<double> bases = {0,    -0.0,  infinity, -infinity, NAN,   1,     -1,   2.5,
                                     -2.5, -1e-9, 1e-19,    3e19,      -7e12, 1e-40, -0.75};
  const Tensor x = tensor(bases, {float32, test_device()});
  const auto rounded = x.to_vector<float>();
  for (const double exponent :
       std::vector<double>{0, 1, 2, 3, 4, 5, 6, -1, -2, -3, 1.5, -1.5, infinity, -infinity, NAN}) {
    CAPTURE(exponent);
    std::vector<double> powers;
    for (const double base : rounded) powers.push_back(std::pow(base, exponent));
    const Tensor wanted = tensor(powers, {float64, test_device()}).to(float32);
    for (const Tensor& result : {pow(x, exponent), pow(x, full_like(x, exponent))}) {
      CHECK(allclose(result, wanted, {.rtol = 4 * 0x1p-24, .atol = 0x1p-148, .equal_nan = true}));
      CHECK(equal(copysign(1, result) * ~isnan(wanted), copysign(1, wanted) * ~isnan(wanted)));
    }
  }
}

OP_ROWS("pow of a number") {
  for (const double exponent : {0.0, 1.0, 2.0, 3.0, 4.0, 0.5, -0.5, -1.0, -2.0, 1.75}) {
    CAPTURE(exponent);
    check_row({.op = [=](Tensors x) { return pow(std::move(x[0]), exponent); },
               .reference =
                   [=](const Arrays& x) {
                     return map_elements(x,
                                         [=](const double* v) { return std::pow(*v, exponent); });
                   },
               .samples = {{{67}}},
               .dtypes = floating_dtypes,
               .inputs = {{.low = 0.5, .high = 2}}});
  }
  const Tensor whole = count_up(-40, 41);
  for (const DType dtype : {uint8, int8, int16, int32, int64}) {
    const Tensor x = whole.to(dtype);
    for (const int exponent : {0, 1, 2, 3, 4, 7}) {
      Tensor product = ones_like(x);
      for (int i = 0; i < exponent; ++i) product *= x;
      CHECK(is_same(pow(x, exponent), product));
    }
  }
}

TEST_CASE("integer division is exact where a double is not") {
  for (const int bits : {30, 51, 52, 53, 62}) {
    const Tensor x = (count_up(-9, 10) + (int64_t{1} << bits)) * (count_up(0, 19) % 2 * 2 - 1);
    for (const int64_t y : {int64_t{1}, int64_t{-1}, int64_t{3}, int64_t{-7}, int64_t{1} << 29}) {
      std::vector<int64_t> rests;
      for (const int64_t each : x.to_vector<int64_t>()) rests.push_back(each % y);
      CHECK(fmod(x, y).to_vector<int64_t>() == rests);
      CHECK(equal(floor_divide(x, y) * y + remainder(x, y), x));
      CHECK((remainder(x, y) * y >= 0).all().item<bool>());
    }
  }
}

TEST_CASE("fmod is exact next to each multiple of its divisor") {
  for (const float y : {0.1F, -3.3F, 1e-42F, 7e30F}) {
    std::vector<float> values;
    std::vector<float> rests;
    for (float times = 1; times < 3e7F; times = std::ceil(times * 1.01F)) {
      for (const float x : {times * y, std::nextafter(times * y, 0.0F), -times * y}) {
        values.push_back(x);
        rests.push_back(std::fmod(x, y));
      }
    }
    CHECK(is_same(fmod(tensor(values).to(test_device()), y), tensor(rests)));
  }
}

OP_ROWS("long rows with gaps between them, in place and not") {
  const auto draw = [](Sampler& sampler) {
    const Shape shape = {sampler.integer(1, 3), sampler.integer(2, 9), sampler.integer(60, 1100)};
    Row row = {.op = [](const Tensors& x) { return x[0] + x[1]; },
               .reference =
                   [](const Arrays& x) {
                     return map_elements(x, [](const double* v) { return v[0] + v[1]; });
                   },
               .samples = {{shape, sampler.broadcast_from(shape)}},
               .ulps = 0,
               .derivatives = 0};
    row.in_place = [](const Tensors& x) { return add_(x[0], x[1]); };
    return row;
  };
  check_drawn_rows(draw, 4);
}
