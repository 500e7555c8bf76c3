// The ops of tests/fixtures/groups/fft.py.

#include "tests/ops/pytorch/replay.h"

using namespace spool;
using namespace spool::test;

namespace {

fft::Norm norm_named(const std::string& name) {
  using fft::Norm;
  return name == "ortho" ? Norm::ortho : name == "forward" ? Norm::forward : Norm::backward;
}

PadMode padding_named(const std::string& name) {
  if (name == "reflect" || name == "constant")
    return name == "reflect" ? PadMode::reflect : PadMode::constant;
  return name == "circular" ? PadMode::circular : PadMode::replicate;
}

Shape list_in(const Argument& given) { return given.is_none() ? Shape() : given.shape(); }

std::optional<bool> flag_in(const Argument& given) {
  return given.is_none() ? std::nullopt : std::optional(given.flag());
}

fft::FftOptions one_axis(const Arguments& a) {
  return {a[1].optional_integer(), I(2), norm_named(a[3].word)};
}

fft::FftnOptions several_axes(const Arguments& a) {
  return {list_in(a[1]), list_in(a[2]), norm_named(a[3].word)};
}

#define TRANSFORM(name)               \
  OP(name, fft::name(X, one_axis(a))) \
  OP(name##2, fft::name##2(X, several_axes(a))) OP(name##n, fft::name##n(X, several_axes(a)))
#define WINDOW(name) CALL(name, I(0), B(1), a[2].options())

// clang-format off
constexpr Replay replays[] = {
  TRANSFORM(fft) TRANSFORM(ifft) TRANSFORM(rfft) TRANSFORM(irfft) TRANSFORM(hfft) TRANSFORM(ihfft)
  OP(fftshift, fft::fftshift(X, list_in(a[1])))
  OP(ifftshift, fft::ifftshift(X, list_in(a[1])))
  OP(fftfreq, fft::fftfreq(I(0), R(1), a[2].options()))
  OP(rfftfreq, fft::rfftfreq(I(0), R(1), a[2].options()))
  WINDOW(hann_window) WINDOW(hamming_window) WINDOW(blackman_window) WINDOW(bartlett_window)
  CALL(kaiser_window, I(0), B(1), R(3), a[2].options())
  CALL(stft, X, I(1), {a[2].optional_integer(), a[3].optional_integer(), T(4), B(5),
                       padding_named(a[6].word), B(7), flag_in(a[8])})
  CALL(istft, X, I(1), {a[2].optional_integer(), a[3].optional_integer(), T(4), B(5), B(6),
                        flag_in(a[7]), a[8].optional_integer(), B(9)})
};
// clang-format on

}  // namespace

TEST_CASE("the Fourier transforms give PyTorch's answers") { check_fixtures("fft", replays); }
