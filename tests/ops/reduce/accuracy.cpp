// What reductions guarantee of their rounding and range.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>

#include "tests/ops/reduce/helpers.h"

using namespace spool;
using namespace spool::test;

TEST_CASE("the gradient of prod survives a product that is out of range") {
  const Tensor x = tensor({0x1p-100, 0x1p-100}, {.device = test_device(), .requires_grad = true});
  CHECK(grad(x.prod(), {x})[0].to_vector<double>() == Doubles{0x1p-100, 0x1p-100});
  const Tensor y = tensor({0x1p100, 0x1p100}, {.device = test_device(), .requires_grad = true});
  CHECK(grad(y.prod(), {y})[0].to_vector<double>() == Doubles{0x1p100, 0x1p100});
}

TEST_CASE("a product whose running value stays in range is finite") {
  // These are on the CPU, since a GPU multiplies in another order.
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    CAPTURE(dtype);
    // Every 8th term overflows in the first, and underflows in the second.
    for (const Tensor& period :
         {tensor({256.0, 0x1p-8}), tensor({0x1p-7, 2., 2., 2., 2., 2., 2., 2.})}) {
      const Tensor x = period.to(dtype).repeat({1600 / period.numel()});
      CHECK(x.prod().item<double>() == 1);
      CHECK((x.repeat({3, 1}).prod(1) == 1).all().item<bool>());
      CHECK((x.unsqueeze(1).repeat({1, 2}).prod(0) == 1).all().item<bool>());
      CHECK(cat({x, zeros({1}, {dtype}), x}).prod().item<double>() == 0);
    }
  }
}

TEST_CASE("bfloat16 sums hold its largest and smallest values") {
  for (const double value : {-0x1.fep127, 0x1p-133}) {
    CAPTURE(value);
    const Tensor x = full({5000, 35}, value, {bfloat16, test_device()});
    for (const Tensor& mean : {x.mean(), x.mean(0), x.mean(1), x.view({-1, 5}).mean(1),
                               x.view({-1, 2}).mean(0), x.select(1, 0).mean()}) {
      CHECK(mean.flatten().to_vector<double>() == Doubles(mean.numel(), value));
    }
    CHECK(nansum(cat({x, -x})).item<double>() == 0);
  }
}

TEST_CASE("a float32 sum is rounded once") {
  Tensor x = ones({4099}, {.device = test_device()});
  x[0] = 0x1p40;
  x[-1] = -0x1p40;
  CHECK(x.sum().item<double>() == 4097);
  CHECK(full({4099}, 0x1p127, {.device = test_device()}).mean().item<double>() == 0x1p127);
}

TEST_CASE("float32 sums keep small terms among large ones that cancel") {
  for (const Shape& shape : {Shape{300, 37}, Shape{4200, 19}, Shape{3, 1031}}) {
    CAPTURE(shape);
    const Tensor period = tensor({0x1p26, 0.375, -0x1p26}, {.device = test_device()});
    const Tensor x = period.view({3, 1}).repeat({shape[0] / 3, shape[1]});
    const Doubles expected(shape[1], 0.125 * static_cast<double>(shape[0]));
    for (const Tensor& terms : {x, x.t().contiguous().t()}) {
      CHECK(terms.sum(0).to_vector<double>() == expected);
      CHECK(terms.nansum(0).to_vector<double>() == expected);
    }
  }
}

TEST_CASE("float32 norms are within 3e-7 at any scale, with zeros and with outliers") {
  Generator generator(5);
  const Tensor noise = randn({1029, 45}, generator, {.device = test_device()});
  // The squares of the first two underflow in float32, and those of the last two overflow.
  for (const double scale : {0x1p-120, 0x1p-70, 0x1p-45, 1.0, 0x1p63, 0x1p100}) {
    Tensor with_outlier = noise.clone();
    with_outlier[{500, 20}] = 0x1p20;
    for (const Tensor& values : {noise, full_like(noise, 0.1), noise * (noise > 1), with_outlier}) {
      const Tensor x = values * scale;
      for (const Tensor& terms : {x, x.t().contiguous().t()}) {
        for (const double p : {1, 2}) {
          INFO("scale ", scale, ", p ", p);
          CHECK(allclose(terms.norm(p, 0).to(float64), terms.to(float64).norm(p, 0),
                         {.rtol = 3e-7, .atol = 0}));
        }
      }
    }
  }
}

TEST_CASE("norms of long rows pass on NaN and infinity, and reach the limits of bfloat16") {
  for (const DType dtype : {float32, bfloat16}) {
    for (const double value : {0x1p-120, 1.0, 0x1p120}) {
      INFO(dtype, " ", value);
      Tensor x = full({1024, 35}, value, {dtype, test_device()});
      x[{100, 1}] = -INFINITY;
      x[{100, 2}] = NAN;
      for (const Tensor& terms : {x, x.t().contiguous().t()}) {
        const Doubles norms = terms.norm(2, 0).to_vector<double>();
        CHECK(norms[0] == 32 * value);
        CHECK(norms[1] == INFINITY);
        CHECK(std::isnan(norms[2]));
      }
    }
  }
}

TEST_CASE("float32 sums do not drift") {
  const Tensor rows = tensor({0.1, 1000.1}, {.device = test_device()}).expand({1000000, 2});
  for (const Tensor& sums : {rows.sum(0), rows.contiguous().sum(0), rows.t().contiguous().sum(1),
                             rows.contiguous().cumsum(0)[-1].clone()}) {
    CHECK(sums[0].item<double>() == doctest::Approx(100000.0015).epsilon(1e-6));
    CHECK(sums[1].item<double>() == doctest::Approx(1000099976).epsilon(1e-6));
  }
}

TEST_CASE("16-bit floats reduce more elements than they can count") {
  const Tensor x = ones({70000}, {float16, test_device(), true});
  CHECK(x.mean().item<double>() == 1);
  CHECK(x.nanmean().item<double>() == 1);
  for (const Tensor& y : {x.mean(), x.amax()}) {
    CHECK(grad(y, {x})[0].to(float64).sum().item<double>() == doctest::Approx(1).epsilon(0.01));
  }
}

TEST_CASE("int64 reductions are exact past 2^53") {
  const int64_t big = int64_t{1} << 60;
  const Tensor x = tensor(std::vector<int64_t>{big, big + 1, -big}, {.device = test_device()});
  CHECK(x.sum().item<int64_t>() == big + 1);
  CHECK(x.max().item<int64_t>() == big + 1);
  CHECK(x.argmax().item<int64_t>() == 1);
  CHECK(x.cumsum(0).to_vector<int64_t>() == std::vector<int64_t>{big, 2 * big + 1, big + 1});
}
