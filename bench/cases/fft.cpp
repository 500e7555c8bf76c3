// The group fft. Complex results are viewed as pairs of reals.

#include "../harness.h"

namespace bench {
namespace {

using T = const Tensor&;

template <class Op>
Case of_reals(const char* name, const Sizes& shape, Op op, table::DType dtype = float32) {
  return {name, [=] { return [op, x = input(scaled(shape)).to(dtype)] { return op(x); }; }};
}

template <class Op>
Case of_complex(const char* name, const Sizes& shape, Op op, table::DType parts = float32) {
  return {name, [=] {
            const Tensor real = input(scaled(shape)).to(parts);
            return [op, z = lib::complex(real, input(scaled(shape)).to(parts))] { return op(z); };
          }};
}

const auto fft = [](T x) { return lib::view_as_real(lib::fft::fft(x)); };
const auto ifft = [](T x) { return lib::view_as_real(lib::fft::ifft(x)); };
const auto rfft = [](T x) { return lib::view_as_real(lib::fft::rfft(x)); };
const auto irfft = [](T x) { return lib::fft::irfft(x); };
const auto fftn = [](T x) { return lib::view_as_real(lib::fft::fftn(x)); };
const auto rfft2 = [](T x) { return lib::view_as_real(lib::fft::rfft2(x)); };
const auto down_columns = [](T x) {
  return lib::view_as_real(EITHER(spool::fft::fft(x, {.dim = 0}), torch::fft::fft(x, {}, 0)));
};

const Case cases[] = {
    of_complex("fft/one of 1024", {1024}, fft),
    of_complex("fft/one of 2^20", {1 << 20}, fft),
    of_complex("fft/one of 2^18 complex128", {1 << 18}, ifft, float64),
    of_complex("fft/one of the prime 100003", {100003}, fft),
    of_reals("fft/one of 441000 reals", {441000}, rfft),
    of_complex("fft/16384 of 16", {16384, 16}, fft),
    of_complex("fft/256 of 1024", {256, 1024}, fft),
    of_complex("fft/256 of 1000 complex128", {256, 1000}, fft, float64),
    of_complex("fft/128 of the prime 1009", {128, 1009}, fft),
    of_reals("fft/1000 of 400 reals", {1000, 400}, rfft),
    of_reals("fft/64 of 4096 reals float64", {64, 4096}, rfft, float64),
    of_complex("fft/256 of 2048 to reals", {256, 1025}, irfft),
    of_complex("fft/500 columns of 600", {600, 500}, down_columns),
    of_complex("fft/512 x 512", {512, 512}, fftn),
    of_reals("fft/12 images of 224 x 224", {12, 224, 224}, rfft2),
    of_complex("fft/64 x 64 x 64", {64, 64, 64}, fftn),
};

}  // namespace
}  // namespace bench
