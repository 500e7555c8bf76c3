// Elementwise functions of complex numbers, against the C++ library's in long double.

#include <cmath>
#include <limits>

#include "tests/ops/complex/support.h"

using namespace spool;
using namespace spool::test;

namespace {

using Wide = std::complex<long double>;

struct Function {
  const char* name;
  Tensor (*op)(Tensor);
  Wide (*reference)(const Wide&);
  /// Its result is in range for inputs of every size.
  bool takes_any_size = false;
};

#define FUNCTION(name, ...) \
  { #name, spool::name, std::name < long double>, __VA_ARGS__ }
const Function functions[] = {
    FUNCTION(sqrt, true),
    FUNCTION(log, true),
    FUNCTION(log10, true),
    FUNCTION(asin, true),
    FUNCTION(acos, true),
    FUNCTION(atan, true),
    FUNCTION(asinh, true),
    FUNCTION(acosh, true),
    FUNCTION(atanh, true),
    FUNCTION(exp),
    FUNCTION(sin),
    FUNCTION(cos),
    FUNCTION(tan),
    FUNCTION(sinh),
    FUNCTION(cosh),
    FUNCTION(tanh),
    {"abs", spool::abs, [](const Wide& z) { return Wide(std::abs(z)); }, true},
    {"sgn", [](Tensor z) { return z.sgn(); }, [](const Wide& z) { return z / std::abs(z); }, true},
    {"reciprocal", spool::reciprocal, [](const Wide& z) { return 1.0L / z; }, true},
    {"sigmoid", spool::sigmoid, [](const Wide& z) { return 1.0L / (1.0L + std::exp(-z)); }},
    {"log1p", spool::log1p,
     [](const Wide& z) {
       return std::abs(z) < 0.5 ? 2.0L * std::atanh(z / (2.0L + z)) : std::log(1.0L + z);
     }},
    {"expm1", spool::expm1,
     [](const Wide& z) { return 2.0L * std::sinh(z / 2.0L) * std::exp(z / 2.0L); }}};
#undef FUNCTION

/// Every pair of these sizes, with every pair of signs.
template <class T>
std::vector<std::complex<T>> grid_of(const std::vector<T>& sizes) {
  std::vector<std::complex<T>> points;
  for (const T x : sizes) {
    for (const T y : sizes) points.insert(points.end(), {{x, y}, {-x, y}, {x, -y}, {-x, -y}});
  }
  return points;
}

/// Checks each point at which the result is in range.
template <class T>
void check_on(const Function& function, const std::vector<std::complex<T>>& points) {
  using Limits = std::numeric_limits<T>;
  const Tensor z = tensor(points, {.device = test_device()});
  const std::vector<Z> results = Tensor(function.op(z)).to_vector<Z>();
  for (size_t i = 0; i < points.size(); ++i) {
    const Wide expected = function.reference(points[i]);
    if (!(std::max(std::abs(expected.real()), std::abs(expected.imag())) < Limits::max())) continue;
    const long double error = std::abs(Wide(results[i]) - expected);
    if (error <= 8 * Limits::epsilon() * std::abs(expected) + 4 * Limits::denorm_min()) continue;
    FAIL_CHECK(std::string(function.name), points[i], " is ", results[i], ", not ", expected);
    return;
  }
}

template <class T>
void check_functions() {
  using Limits = std::numeric_limits<T>;
  const T steep = std::log(Limits::max()) + T{0.25};
  const auto usual = grid_of<T>({0, 1e-12, 1e-4, 0.25, 0.6, 0.8, 1.0001, 1.5, 2.5, 25, steep});
  const auto extreme = grid_of<T>({0, Limits::denorm_min(), Limits::min(), 1e-25, 1, 3, 1e25,
                                   Limits::max() / 2, Limits::max()});
  for (const Function& function : functions) {
    check_on(function, usual);
    if (function.takes_any_size) check_on(function, extreme);
  }
}

Z at(Tensor (*op)(Tensor), Z z) { return op(tensor(z, {complex128, test_device()})).item<Z>(); }

}  // namespace

TEST_CASE("complex functions are accurate on both sides of their cuts and at every size") {
  check_functions<float>();
  check_functions<double>();
}

TEST_CASE("complex functions take infinities and keep the sign of a zero") {
  constexpr double inf = std::numeric_limits<double>::infinity();
  CHECK(at(spool::abs, {NAN, -inf}) == Z(inf));
  CHECK(at(spool::sqrt, {-inf, 1}) == Z(0, inf));
  CHECK(at(spool::sqrt, {1, -inf}) == Z(inf, -inf));
  CHECK(at(spool::exp, {-inf, 1}) == Z(0));
  CHECK(at(spool::exp, {inf, 0}) == Z(inf));
  CHECK(at(spool::log, {0, 0}) == Z(-inf));
  CHECK(at(spool::tanh, {inf, 1}) == Z(1));
  CHECK(at(spool::atanh, {1, 0}) == Z(inf));
  CHECK(at(spool::sigmoid, {-1000, 1}) == Z(0));
  CHECK(std::isinf(at(spool::reciprocal, {0, 0}).real()));
  CHECK(std::isnan(at(spool::log, {NAN, 1}).real()));
  for (Tensor (*op)(Tensor) : {spool::sqrt, spool::exp, spool::log, spool::sinh, spool::asin}) {
    CHECK(std::signbit(at(op, {0.5, -0.0}).imag()));
  }
  const Tensor zero = zeros({2}, {complex64, test_device()});
  CHECK(pow(zero, tensor({0.0, 2.5}).to(test_device())).to_vector<Z>() == std::vector<Z>{1, 0});
  const Tensor huge = full({}, Z(3e38, 3e38), {.device = test_device()});
  CHECK((huge / huge.clone()).item<Z>() == Z(1));
}

TEST_CASE("large complex operands give the same bits in every layout, dtype and position") {
  manual_seed(1);
  for (const DType dtype : {complex64, complex128}) {
    const Tensor a = random_complex({263, 270}, dtype);
    const Tensor others[] = {random_complex({270, 263}, dtype).t(),
                             random_complex({270}, complex64),
                             random_complex({263, 1}, dtype),
                             random_complex({263, 540}, dtype)[{Slice(), Slice(none, none, -2)}],
                             imag(random_complex({263, 270}, dtype)),
                             randint(-3, 3, {263, 270}, {int8, test_device()})};
    for (const Tensor& other : others) {
      const Tensor b = other.to(dtype);
      const Tensor expected =
          complex(real(a) * real(b) - imag(a) * imag(b), real(a) * imag(b) + imag(a) * real(b));
      CHECK(equal(a * other, expected));
      CHECK(equal(a.t().contiguous().t().mul_(other), expected));
    }
    const Tensor narrow_rows = a.narrow(1, 3, 5);
    CHECK(equal(exp(narrow_rows), exp(a).narrow(1, 3, 5)));
  }
}

TEST_CASE("complex operands promote as in PyTorch") {
  const auto vector_of = [](DType dtype) { return ones({2}, {dtype, test_device()}); };
  const Tensor wide_number = ones({}, {complex128, test_device()});
  CHECK((vector_of(float32) * Z(0, 1)).dtype() == complex64);
  CHECK((vector_of(float64) * Z(0, 1)).dtype() == complex128);
  CHECK((vector_of(bfloat16) * Z(0, 1)).dtype() == complex64);
  CHECK((vector_of(float32) + wide_number).dtype() == complex64);
  CHECK((vector_of(int64) + wide_number).dtype() == complex128);
  CHECK(add_out(vector_of(complex64), vector_of(float32), 1).to_vector<Z>()[1] == Z(2));
  CHECK(vector_of(complex64).ne_(Z(0, 1)).to_vector<Z>()[1] == Z(1));
}

TEST_CASE("nothing drops an imaginary part") {
  const Tensor z = full({2}, Z(0, 1), {.device = test_device()});
  const Tensor x = ones({2}, {.device = test_device()});
  CHECK_REFUSES(z.to(float32), "real() or abs()");
  CHECK_REFUSES(z.to_vector<double>(), "to_vector");
  CHECK_REFUSES(z[0].item<float>(), "item");
  CHECK_REFUSES(x.copy_(z), "copy_");
  CHECK_REFUSES(x.mul_(z), "mul_");
  CHECK_REFUSES(x.fill_(Z(0, 1)), "fill_");
  CHECK_REFUSES(x.masked_fill(x > 0, Z(0, 1)), "masked_fill");
  CHECK_REFUSES(x > Z(0, 1), "gt: needs real numbers");
  CHECK_REFUSES(clamp_min(x, Z(0, 1)), "clamp_min");
  CHECK_REFUSES(pad(x, {1, 1}, PadMode::constant, Z(0, 1)), "pad");
  CHECK_REFUSES(searchsorted(x, Z(0, 1)), "searchsorted");
  CHECK_REFUSES(arange(Z(3, 1)), "arange");
  CHECK_REFUSES(x[z], "index");
  CHECK(x.to_vector<float>() == std::vector<float>{1, 1});
  CHECK(z.to(bool_).all().item<bool>());
  CHECK(z[0].item<bool>());
}
