#pragma once

#include <spool/image.h>
#include <spool/spool.h>

#include <cmath>

#include "tests/io/support.h"
#include "tests/support/fixture_path.h"

/// What make_fixtures.py recorded.
inline const sp::TensorMap& fixtures() {
  static const sp::TensorMap map = sp::load(sp::test::fixture_path(IMAGE_FIXTURES));
  return map;
}

/// The same bytes on each call.
inline sp::Tensor noise(const sp::Shape& shape) {
  sp::Generator generator(1);
  return sp::randint(0, 256, shape, generator).to(sp::uint8);
}

inline void check_close(const sp::Tensor& got, const sp::Tensor& expected, double tolerance = 0) {
  REQUIRE(got.shape() == expected.shape());
  CHECK(got.dtype() == expected.dtype());
  CHECK((got.cpu().to(sp::float64) - expected).abs().max().item<double>() <= tolerance);
}

struct Refusal {
  const char* message;
  std::function<void()> action;
};

inline void check_refusals(std::initializer_list<Refusal> refusals) {
  for (const Refusal& each : refusals) check_mentions(error_of(each.action), {each.message});
}
