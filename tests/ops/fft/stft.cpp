#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>

#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;
using doctest::Contains;

namespace {

double distance(const Tensor& a, const Tensor& b) {
  REQUIRE(a.shape() == b.shape());
  return (a - b).abs().max().item<double>();
}

}  // namespace

TEST_CASE("stft: istft inverts it, whatever the options") {
  manual_seed(1);
  const TensorOptions options = {float64, test_device()};
  for (int bits = 0; bits < 32; ++bits) {
    CAPTURE(bits);
    const bool center = (bits & 1) != 0;
    const bool normalized = (bits & 2) != 0;
    const bool is_complex = (bits & 4) != 0;
    const int64_t n_fft = (bits & 8) != 0 ? 40 : 45;
    const int64_t hop = (bits & 16) != 0 ? 5 : 13;
    const int64_t win_length = center ? 31 : n_fft;
    const Tensor window = hamming_window(win_length, options);
    const Shape shape = {2, 1, n_fft + 9 * hop};
    const Tensor x =
        is_complex ? complex(randn(shape, options), randn(shape, options)) : randn(shape, options);
    const Tensor z =
        stft(x, n_fft, {hop, win_length, window, center, PadMode::reflect, normalized});
    CHECK(z.size(-2) == (is_complex ? n_fft : n_fft / 2 + 1));
    CHECK(distance(istft(z, n_fft,
                         {hop, win_length, window, center, normalized, {}, shape[2], is_complex}),
                   x) < 1e-12);
  }
}

TEST_CASE("stft: at the size of speech, a frame is an rfft and the round trip's gradient is 1") {
  manual_seed(2);
  const Tensor x = randn({2, 16000}, {.requires_grad = true});
  const Tensor window = fft::hann_window(400);
  const Tensor z = stft(x, 400, {.hop_length = 160, .window = window});
  REQUIRE(z.shape() == Shape{2, 201, 101});
  CHECK(distance(z.select(2, 7), fft::rfft(x.narrow(1, 7 * 160 - 200, 400) * window)) < 1e-4);

  const Tensor y = istft(z, 400, {.hop_length = 160, .window = window});
  CHECK(distance(y, x) < 1e-5);
  const Tensor v = randn_like(x);
  const Tensor first = grad(y.square().sum() / 2, {x}, {.create_graph = true})[0];
  CHECK(distance(first, x) < 1e-5);
  CHECK(distance(grad((first * v).sum(), {x})[0], v) < 1e-5);
}

TEST_CASE("stft: derivatives reach the signal and the window") {
  manual_seed(3);
  const TensorOptions options = {float64, test_device(), true};
  const Tensor window = hamming_window(4, options);
  const FunctionOfMany analyse = [](const std::vector<Tensor>& a) {
    return view_as_real(stft(a[0], 5, {2, 4, a[1]}));
  };
  const FunctionOfMany synthesise = [](const std::vector<Tensor>& a) {
    return istft(view_as_complex(a[0]), 5, {2, 4, a[1]});
  };
  const Tensor x = randn({7}, options);
  const Tensor pairs = randn({3, 3, 2}, options);
  CHECK(gradcheck(analyse, {x, window}));
  CHECK(gradgradcheck(analyse, {x, window}));
  CHECK(gradcheck(synthesise, {pairs, window}));
  CHECK(gradgradcheck(synthesise, {pairs, window}));
}

TEST_CASE("stft: it takes narrow dtypes and empty batches") {
  const Tensor x = arange(32, {int16, test_device()});
  const Tensor expected = stft(x.to(float32), 8, {.win_length = 6});
  for (const DType dtype : {int16, float16}) {
    CHECK(distance(stft(x.to(dtype), 8, {.win_length = 6}), expected) == 0);
  }
  const Tensor none = stft(zeros({0, 32}, {.device = test_device()}), 8);
  CHECK(none.shape() == Shape{0, 5, 17});
  CHECK(istft(none, 8).shape() == Shape{0, 32});
}

TEST_CASE("stft: what cannot be framed or recovered is an error") {
  const Tensor x = ones({32});
  const Tensor z = stft(x, 8);
  const Tensor hann = hann_window(8);
  CHECK_THROWS_WITH_AS(stft(x, 64, {.center = false}), Contains("has no frame of 64"), Error);
  CHECK_THROWS_WITH_AS(stft(x, 64), Contains("stft"), Error);
  CHECK_THROWS_WITH_AS(stft(x, 3), Contains("hop_length 0"), Error);
  CHECK_THROWS_WITH_AS(stft(x, 16, {.window = hann}), Contains("win_length is 16"), Error);
  CHECK_THROWS_WITH_AS(stft(z[0], 8, {.onesided = true}), Contains("needs all 8 bins"), Error);
  CHECK_THROWS_WITH_AS(istft(real(z), 8), Contains("give complex"), Error);
  CHECK_THROWS_WITH_AS(istft(z, 16), Contains("has 5 bins"), Error);
  CHECK_THROWS_WITH_AS(istft(z, 8, {.hop_length = 9}), Contains("leaves gaps"), Error);
  CHECK_THROWS_WITH_AS(istft(z, 8, {.hop_length = 8, .window = hann}),
                       Contains("sample 4 no weight"), Error);
}

TEST_CASE("windows: their defaults, coefficients, dtypes and limits") {
  CHECK(distance(hann_window(4), tensor({0.0, 0.5, 1.0, 0.5})) < 1e-7);
  CHECK(equal(hamming_window(9, false, 0.5, 0.5), hann_window(9, false)));
  CHECK(equal(kaiser_window(9), kaiser_window(10, false, 12).narrow(0, 0, 9)));
  CHECK(equal(blackman_window(9, {bfloat16}), blackman_window(9, {float64}).to(bfloat16)));
  CHECK(bartlett_window(9, {.requires_grad = true}).requires_grad());
  // This far out, I0(x) is nearly in proportion to exp(x) / sqrt(x). Point 8 has x = 0.8 * 700.
  const double steep = kaiser_window(11, false, 700, {float64})[8].item<double>();
  CHECK(std::abs(steep * std::exp(140) * std::sqrt(0.8) - 1) < 1e-4);
  CHECK_THROWS_WITH_AS(kaiser_window(9, true, NAN), Contains("kaiser_window: beta is nan"), Error);
  CHECK_THROWS_WITH_AS(hann_window(9, {int32}), Contains("hann_window: int32"), Error);
}
