// A plain stand-in for cuFFT, which follows its conventions and refuses the arguments that it
// would.

#include <spool/backends/cuda/vendor/fft_call.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <vector>

namespace spool::detail::gpu {
namespace {

using FftLine = std::vector<std::complex<double>>;

/// The transform of every `step`th element from `first`. `roots` has those of the whole length.
FftLine mixed_radix(const FftLine& line, const FftLine& roots, size_t first, size_t step) {
  const size_t length = line.size() / step;
  if (length == 1) return {line[first]};
  size_t radix = 2;
  while (length % radix != 0) ++radix;
  FftLine bins(length);
  for (size_t r = 0; r < radix; ++r) {
    const FftLine part = mixed_radix(line, roots, first + r * step, step * radix);
    for (size_t k = 0; k < length; ++k)
      bins[k] += part[k % part.size()] * roots[r * k % length * step];
  }
  return bins;
}

template <class T>
void transform_fft_lines(OpContext& context, const FftCall& call) {
  using Kind = FftProblem::Kind;
  const Kind kind = call.problem.kind;
  const int64_t n = call.problem.length;
  const int64_t half = n / 2 + 1;
  FftLine roots(n);
  const double turn = (call.inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(n);
  for (int64_t k = 0; k < n; ++k) roots[k] = std::polar(1.0, turn * static_cast<double>(k));

  T* in = reinterpret_cast<T*>(call.in);
  T* out = reinterpret_cast<T*>(call.out);
  for (int64_t batch = 0; batch < call.problem.batch; ++batch) {
    FftLine line(n);
    for (int64_t k = 0; k < (kind == Kind::to_real ? half : n); ++k) {
      line[k].real(*in++);
      if (kind != Kind::from_real) line[k].imag(*in++);
    }
    if (kind == Kind::to_real) {
      if (line[0].imag() != 0 || (n % 2 == 0 && line[n / 2].imag() != 0)) {
        context.refuse("cuFFT leaves the result undefined for this input");
      }
      for (int64_t k = half; k < n; ++k) line[k] = std::conj(line[n - k]);
      std::fill(in - 2 * half, in, NAN);
    }
    line = mixed_radix(line, roots, 0, 1);
    for (int64_t k = 0; k < (kind == Kind::from_real ? half : n); ++k) {
      *out++ = static_cast<T>(line[k].real());
      if (kind != Kind::to_real) *out++ = static_cast<T>(line[k].imag());
    }
  }
}

}  // namespace

void platform::fft(OpContext& context, const FftCall& call) {
  const FftProblem& p = call.problem;
  const auto aligned = [&](const std::byte* data) {
    return reinterpret_cast<uintptr_t>(data) % (p.is_double ? 16 : 8) == 0;
  };
  const bool fits_kind =
      p.kind == FftProblem::Kind::complex ||
      (call.in != call.out && call.inverse == (p.kind == FftProblem::Kind::to_real));
  if (p.length < 1 || p.batch < 1 || !aligned(call.in) || !aligned(call.out) || !fits_kind) {
    context.refuse("cuFFT would refuse these arguments");
  }
  p.is_double ? transform_fft_lines<double>(context, call)
              : transform_fft_lines<float>(context, call);
}

}  // namespace spool::detail::gpu
