#include <doctest/doctest.h>
#include <spool/backends/cpu/fft/plan_cache.h>
#include <spool/spool.h>

#include <cmath>
#include <numbers>
#include <thread>

#include "tests/support/device.h"
#include "tests/support/thread_count.h"

using namespace spool;
using namespace spool::test;
using doctest::Contains;

namespace {

struct Transform {
  std::string name;
  Tensor (*call)(const Tensor&, const fft::FftOptions&);
  /// Of the exponent.
  int sign;
  bool takes_reals = false;
  bool gives_reals = false;

  /// Random lines along the last axis, for a signal of `n` points.
  Tensor input(int64_t lines, int64_t n, const TensorOptions& options) const {
    const Shape shape = {lines, gives_reals ? n / 2 + 1 : n};
    const Tensor x = randn(shape, options);
    return takes_reals ? x : complex(x, randn(shape, options));
  }
};

const Transform transforms[] = {{"fft", fft::fft, -1},
                                {"ifft", fft::ifft, 1},
                                {"fft of reals", fft::fft, -1, true},
                                {"ifft of reals", fft::ifft, 1, true},
                                {"rfft", fft::rfft, -1, true},
                                {"ihfft", fft::ihfft, 1, true},
                                {"irfft", fft::irfft, 1, false, true},
                                {"hfft", fft::hfft, -1, false, true}};

/// The real and imaginary parts on a new last axis, in float64 on the CPU.
Tensor parts_of(const Tensor& x) {
  return (x.is_complex() ? view_as_real(x) : stack({x, zeros_like(x)}, -1)).cpu().to(float64);
}

double largest_difference(const Tensor& a, const Tensor& b) {
  REQUIRE(a.shape() == b.shape());
  return (parts_of(a) - parts_of(b)).abs().max().item<double>();
}

/// The orthonormal transform at `bins`, from its definition.
Tensor direct_sums(const Transform& transform, const Tensor& x, int64_t n, const Tensor& bins) {
  const Tensor j = arange(x.size(1));
  const Tensor angles =
      remainder(outer(bins, j), n).to(float64) * (2 * std::numbers::pi * transform.sign / n);
  Tensor terms = parts_of(x) / std::sqrt(n);
  if (transform.gives_reals)
    terms = terms * (2 - (remainder(2 * j, n) == 0).to(float64)).unsqueeze(1);
  const Tensor re = terms.select(2, 0).unsqueeze(1);
  const Tensor im = terms.select(2, 1).unsqueeze(1);
  const Tensor cosines = cos(angles);
  const Tensor sines = sin(angles);
  const Tensor real_sums = (re * cosines - im * sines).sum(2);
  return transform.gives_reals ? real_sums : complex(real_sums, (re * sines + im * cosines).sum(2));
}

/// For values of about 1.
double allowed_error(DType dtype, int64_t n) {
  return (dtype == float32 ? 0x1p-23 : 0x1p-52) * (12 + 1.5 * std::log2(n));
}

enum class Lines { rows, columns, every_other_reversed };

void check_values(const Transform& transform, int64_t n, int64_t count, Lines lines,
                  const TensorOptions& options) {
  INFO(transform.name, " of ", count, " x ", n, " in ", *options.dtype, ", layout ",
       static_cast<int>(lines));
  Tensor x = transform.input(count, n, options);
  if (lines == Lines::every_other_reversed) x = stack({x, x}, 2)[{Slice(), Slice({}, {}, -1), 1}];
  const Tensor y = lines == Lines::columns
                       ? transform.call(x.t().contiguous(), {n, 0, fft::Norm::ortho}).t()
                       : transform.call(x, {n, 1, fft::Norm::ortho});
  const int64_t size = y.size(1);
  const Tensor bins =
      size <= 32
          ? arange(size)
          : cat({tensor({int64_t{0}, n / 2, size - 1}), randint(0, size, {n < 5000 ? 8 : 2})});
  const double allowed = allowed_error(*options.dtype, n);
  CHECK(largest_difference(index_select(y.cpu(), 1, bins), direct_sums(transform, x, n, bins)) <
        allowed);

  // The way back reaches the bins that were not drawn.
  if (transform.gives_reals) return;
  const auto back = size == n ? (transform.sign < 0 ? fft::ifft : fft::fft)
                              : (transform.sign < 0 ? fft::irfft : fft::hfft);
  CHECK(largest_difference(back(y, {n, 1, fft::Norm::ortho}), x) < 1.5 * allowed);
}

}  // namespace

TEST_CASE("fft: each transform is its definition, at every kind of length and in every layout") {
  manual_seed(1);
  // Each radix, first and last; Bluestein's method; and enough for a line to be a matrix.
  for (const int64_t n : {1,  2,  3,  4,   5,   6,   7,   8,   10,  16,  22, 27,
                          32, 60, 97, 101, 128, 143, 202, 256, 262, 420, 808}) {
    for (const Transform& transform : transforms) {
      for (const Lines lines : {Lines::rows, Lines::columns, Lines::every_other_reversed}) {
        const DType dtype = randint(0, 2, {}).item<bool>() ? float32 : float64;
        const int64_t count = randint(0, 2, {}).item<bool>() ? 2 : 19;
        check_values(transform, n, count, lines,
                     {dtype, n * count < 1200 ? test_device() : Device::cpu()});
      }
    }
  }
}

TEST_CASE("fft: the error of a long line grows only as the logarithm of its length") {
  manual_seed(2);
  for (const DType dtype : {float32, float64}) {
    for (const int64_t n : {10007, 16384, 11025, 16 * 1009}) {
      for (const size_t which : {1, 2, 6})
        check_values(transforms[which], n, 1, Lines::rows, {dtype});
    }
    check_values(transforms[4], 9000, 9, Lines::columns, {dtype});
  }
  // The squares in this chirp are past 32 bits, and far past the digits of a float.
  check_values(transforms[0], 100003, 1, Lines::rows, {float32});
}

TEST_CASE("fft: several axes are transformed one after another, and the input is left alone") {
  manual_seed(3);
  const Tensor x = randn({3, 10, 9, 12}, {float64, test_device()});
  const Tensor z = fft::fft(x, {.dim = 0});
  const Tensor before = z.clone();
  const Tensor by_axes = fft::fft(fft::fft(z, {.n = 16, .dim = 1}), {.n = 5, .dim = 3});
  CHECK(largest_difference(fft::fftn(z, {.s = {5, 16}, .dim = {3, 1}}), by_axes) < 1e-12);
  CHECK(largest_difference(fft::ifftn(fft::fftn(z)), z) < 1e-12);
  CHECK(largest_difference(fft::rfftn(x), fft::fftn(x).narrow(3, 0, 7)) < 1e-12);
  CHECK(largest_difference(fft::irfftn(fft::rfftn(x)), x) < 1e-12);
  CHECK(largest_difference(z, before) == 0);

  const Tensor repeated = x.narrow(2, 0, 1).narrow(3, 0, 1).expand({3, 10, 9, 12});
  CHECK(largest_difference(fft::rfft2(repeated), fft::rfft2(repeated.contiguous())) < 1e-12);
}

TEST_CASE("fft: a NaN or a huge value stays in its own line") {
  for (const Transform& transform : transforms) {
    for (const int64_t n : {12, 15, 101}) {
      const Tensor x = transform.input(5, n, {});
      const Tensor clean = transform.call(x, {n});
      real(x)[{1, 2}] = NAN;
      real(x)[{3, 0}] = 1e30;
      const Tensor y = transform.call(x, {n});
      CHECK(largest_difference(y[Slice(0, 5, 2)], clean[Slice(0, 5, 2)]) == 0);
      CHECK(parts_of(y[1]).isnan().any().item<bool>());
    }
  }
}

TEST_CASE("fft: the bits do not depend on the number of threads") {
  for (const Shape& shape : {Shape{1, 70000}, Shape{3, 10007}, Shape{100, 360}}) {
    for (const size_t which : {0, 4, 6}) {
      const Transform& transform = transforms[which];
      const Tensor x = transform.input(shape[0], shape[1], {});
      const auto with_threads = [&](int count) {
        const ThreadCount threads(count);
        Tensor y = parts_of(transform.call(x, {shape[1]}));
        y.wait_to_read();
        return y;
      };
      CHECK(equal(with_threads(1), with_threads(3)));
    }
  }
}

TEST_CASE("fft: first and second derivatives are those of finite differences") {
  manual_seed(4);
  const TensorOptions options = {float64, test_device(), true};
  for (const Transform& transform : transforms) {
    for (const int64_t n : {3, 6}) {
      INFO(transform.name, " of ", n);
      const FunctionOfOne f = [&](const Tensor& pairs) {
        const Tensor x = transform.takes_reals ? pairs.select(1, 0) : view_as_complex(pairs);
        return parts_of(transform.call(x, {.n = n})).square();
      };
      const Tensor x = randn({4, 2}, options);
      CHECK(gradcheck(f, x));
      CHECK(gradgradcheck(f, x));
    }
  }
}

TEST_CASE("fft: at real sizes the gradient is the adjoint, and its own gradient the transform") {
  manual_seed(5);
  const auto inner = [](const Tensor& a, const Tensor& b) {
    return (parts_of(a) * parts_of(b)).sum();
  };
  for (const Transform& transform : transforms) {
    for (const Shape& shape : {Shape{20, 400}, Shape{1, 4374}, Shape{2, 1009}}) {
      INFO(transform.name, " of ", shape);
      const Tensor x = transform.input(shape[0], shape[1], {float64}).detach().requires_grad_();
      const Tensor v = transform.input(shape[0], shape[1], {float64});
      const fft::FftOptions options = {shape[1], 1, fft::Norm::ortho};
      const Tensor y = transform.call(x, options);
      const Tensor seed =
          sin(arange(y.numel() * 2, {float64})).view({y.size(0), y.size(1), 2}).requires_grad_();
      const Tensor pulled = grad((parts_of(y) * seed).sum(), {x}, {.create_graph = true})[0];
      const Tensor pushed = parts_of(transform.call(v, options));
      CHECK(std::abs((inner(pulled, v) - (pushed * seed).sum()).item<double>()) < 1e-10);
      CHECK(largest_difference(grad(inner(pulled, v), {seed})[0], pushed) < 1e-12);
    }
  }
}

TEST_CASE("fft: narrow dtypes are transformed in float32, and an empty batch gives an empty one") {
  const Tensor x = arange(6, {.device = test_device()});
  for (const DType dtype : {uint8, int64, float16, bfloat16}) {
    CHECK(fft::rfft(x.to(dtype)).dtype() == complex64);
    CHECK(fft::irfft(x.to(dtype)).dtype() == float32);
    CHECK(largest_difference(fft::fft(x.to(dtype)), fft::fft(x.to(float32))) == 0);
  }
  const Tensor half = x.to(bfloat16).requires_grad_();
  CHECK(equal(grad(real(fft::rfft(half))[0], {half})[0], ones_like(half)));

  const Tensor none = zeros({0, 8}, {float32, test_device(), true});
  CHECK(fft::rfft(none).shape() == Shape{0, 5});
  CHECK(grad(fft::irfft(fft::rfft(none)).sum(), {none})[0].shape() == Shape{0, 8});
  CHECK(largest_difference(fft::fft(none, {.n = 2, .dim = 0}), zeros({2, 8})) == 0);
}

TEST_CASE("fft: frequencies are rounded once, and are in the order that fftshift sorts") {
  const Tensor hertz = fft::fftfreq(256, 1.0 / 8000);
  CHECK(equal(fft::fftshift(hertz), arange(-128, 128) * 31.25));
  CHECK(equal(fft::fftfreq(256, -1.0 / 8000), -hertz));
  CHECK(fft::fftfreq(0).shape() == Shape{0});
}

TEST_CASE("fft: bad arguments are errors that name the op") {
  const Tensor x = ones({2, 4});
  CHECK_THROWS_WITH_AS(fft::fft(zeros({0})), Contains("fft: cannot transform 0 points"), Error);
  CHECK_THROWS_WITH_AS(fft::irfft(ones({1})), Contains("irfft: cannot transform 0"), Error);
  CHECK_THROWS_WITH_AS(fft::rfft(fft::fft(x)), Contains("rfft: needs a real input"), Error);
  CHECK_THROWS_WITH_AS(fft::fft2(x, {.s = {4}}), Contains("fft2: s is [4]"), Error);
  CHECK_THROWS_WITH_AS(fft::ifftn(x, {.dim = {1, -1}}), Contains("ifftn: "), Error);
  CHECK_THROWS_WITH_AS(fft::fft(Tensor()), Contains("fft"), Error);
  CHECK_THROWS_WITH_AS(fft::fft(x, {.n = INT64_MAX}), Contains("fft: "), Error);
  CHECK_THROWS_WITH_AS(fft::fftfreq(4, 0.0), Contains("fftfreq: n is 4 and d is 0"), Error);
  CHECK_THROWS_WITH_AS(fft::rfftfreq(4, {int64}), Contains("rfftfreq: int64"), Error);
}

TEST_CASE("fft: the cache drops the plans used longest ago, by their number and their bytes") {
  using detail::cpu::fourier::cached;
  struct Plan {
    int64_t size;
    explicit Plan(int64_t bytes) : size(bytes) {}
    int64_t bytes() const { return size; }
  };
  const std::weak_ptr first = cached<Plan>(1);
  const std::weak_ptr second = cached<Plan>(2);
  for (int64_t size = 3; size < 80; ++size) {
    cached<Plan>(size);
    cached<Plan>(1);
  }
  CHECK((!first.expired() && second.expired()));

  const std::weak_ptr large = cached<Plan>(100 << 20);
  CHECK(cached<Plan>(200 << 20)->size == 200 << 20);
  CHECK(!large.expired());
  cached<Plan>(101 << 20);
  CHECK(large.expired());
}

TEST_CASE("fft: threads may make and evict plans while others use them") {
  const auto worst_error = [](double& worst, int64_t first) {
    for (int64_t n = first; n < first + 80; ++n) {
      const Tensor x = linspace(0, 1, n);
      worst = std::max(worst, (fft::irfft(fft::rfft(x), {n}) - x).abs().max().item<double>());
    }
  };
  double mine = 0;
  double theirs = 0;
  std::thread other(worst_error, std::ref(theirs), 100);
  worst_error(mine, 101);
  other.join();
  CHECK(std::max(mine, theirs) < 1e-5);
}
