#pragma once

// Discrete Fourier transforms of any length, in O(n log n). Float64 and complex128 are transformed
// in double precision, and every other dtype in single.

#include <spool/ops/shape/shaping.h>
#include <spool/tensor/tensor.h>

#include <optional>

namespace spool {

// Windows of `length` points. A periodic one, the default, is the symmetric window of one more
// point without its last, which suits `stft`.

/// A raised cosine that falls to 0.
Tensor hann_window(int64_t length, const TensorOptions& options = {});
Tensor hann_window(int64_t length, Flag periodic, const TensorOptions& options = {});
/// `alpha` less `beta` times a cosine, by default 0.54 and 0.46.
Tensor hamming_window(int64_t length, const TensorOptions& options = {});
Tensor hamming_window(int64_t length, Flag periodic, const TensorOptions& options = {});
Tensor hamming_window(int64_t length, Flag periodic, double alpha, double beta = 0.46,
                      const TensorOptions& options = {});
/// A sum of two cosines, with lower side lobes than Hann's.
Tensor blackman_window(int64_t length, const TensorOptions& options = {});
Tensor blackman_window(int64_t length, Flag periodic, const TensorOptions& options = {});
/// A triangle.
Tensor bartlett_window(int64_t length, const TensorOptions& options = {});
Tensor bartlett_window(int64_t length, Flag periodic, const TensorOptions& options = {});
/// A window whose side lobes fall as `beta` grows: by default 12, and at most 700.
Tensor kaiser_window(int64_t length, const TensorOptions& options = {});
Tensor kaiser_window(int64_t length, Flag periodic, const TensorOptions& options = {});
Tensor kaiser_window(int64_t length, Flag periodic, double beta, const TensorOptions& options = {});

struct StftOptions {
  /// From one frame to the next: by default `n_fft` / 4.
  std::optional<int64_t> hop_length = {};
  /// The window's length, by default `n_fft`. A shorter window is centred in the frame.
  std::optional<int64_t> win_length = {};
  /// Without one, ones.
  Tensor window = {};
  /// Pads each end of the signal by `n_fft` / 2, so that frame t is centred on t * `hop_length`.
  bool center = true;
  PadMode pad_mode = PadMode::reflect;
  /// Divides by the square root of `n_fft`.
  bool normalized = false;
  /// Keeps only bins 0 to `n_fft` / 2. Unset, it does if the signal and the window are real.
  std::optional<bool> onesided = {};
};

/// The transforms of windowed frames of `n_fft` samples: from [..., time] to [..., bin, frame].
Tensor stft(const Tensor& x, int64_t n_fft, const StftOptions& options = {});

/// The first five are those that `stft` was given.
struct IstftOptions {
  std::optional<int64_t> hop_length = {};
  std::optional<int64_t> win_length = {};
  Tensor window = {};
  bool center = true;
  bool normalized = false;
  /// Unset, it is true unless there are `n_fft` bins.
  std::optional<bool> onesided = {};
  /// Trims the result to this many samples, or pads it with zeros.
  std::optional<int64_t> length = {};
  /// For a signal that was complex.
  bool return_complex = false;
};

/// The signal whose `stft` is nearest to `x`. Throws if the windows give some sample no weight.
Tensor istft(const Tensor& x, int64_t n_fft, const IstftOptions& options = {});

namespace fft {

/// Which direction is divided by the length. Under `ortho` both are, by its square root.
enum class Norm { backward, ortho, forward };

struct FftOptions {
  /// The signal's length. The input is trimmed or padded with zeros to fit it.
  std::optional<int64_t> n = {};
  int64_t dim = -1;
  Norm norm = Norm::backward;
};

struct FftnOptions {
  /// The signal's length along each of `dim`, where -1 means the default.
  Shape s = {};
  /// By default the last two axes in a 2 form; in an n form as many last ones as `s` has, or all.
  Dims dim = {};
  Norm norm = Norm::backward;
};

// Each transform has forms for one axis, for two and for any number. Of several axes, the last in
// `dim` is the one that is halved.

/// The complex spectrum of a real or complex signal.
Tensor fft(const Tensor& x, const FftOptions& options = {});
Tensor fft2(const Tensor& x, const FftnOptions& options = {});
Tensor fftn(const Tensor& x, const FftnOptions& options = {});
/// The inverse of `fft`.
Tensor ifft(const Tensor& x, const FftOptions& options = {});
Tensor ifft2(const Tensor& x, const FftnOptions& options = {});
Tensor ifftn(const Tensor& x, const FftnOptions& options = {});

/// Bins 0 to n / 2 of a real signal's spectrum, whose other bins are their conjugates.
Tensor rfft(const Tensor& x, const FftOptions& options = {});
Tensor rfft2(const Tensor& x, const FftnOptions& options = {});
Tensor rfftn(const Tensor& x, const FftnOptions& options = {});
/// The inverse of `rfft`. The length is 2 * (bins - 1) unless it is given, as an odd one must be.
Tensor irfft(const Tensor& x, const FftOptions& options = {});
Tensor irfft2(const Tensor& x, const FftnOptions& options = {});
Tensor irfftn(const Tensor& x, const FftnOptions& options = {});

/// The real spectrum of a Hermitian signal, from its first half. The length is as for `irfft`.
Tensor hfft(const Tensor& x, const FftOptions& options = {});
Tensor hfft2(const Tensor& x, const FftnOptions& options = {});
Tensor hfftn(const Tensor& x, const FftnOptions& options = {});
/// The inverse of `hfft`.
Tensor ihfft(const Tensor& x, const FftOptions& options = {});
Tensor ihfft2(const Tensor& x, const FftnOptions& options = {});
Tensor ihfftn(const Tensor& x, const FftnOptions& options = {});

/// Moves bin 0 to the middle of `dims`, or of every axis, so that frequencies ascend.
Tensor fftshift(const Tensor& x, const Dims& dims = {});
/// The inverse of `fftshift`.
Tensor ifftshift(const Tensor& x, const Dims& dims = {});

/// The frequency of each bin of `fft`, for `n` samples that lie `d` apart.
Tensor fftfreq(int64_t n, double d = 1, const TensorOptions& options = {});
Tensor fftfreq(int64_t n, const TensorOptions& options);
/// The same for `rfft`.
Tensor rfftfreq(int64_t n, double d = 1, const TensorOptions& options = {});
Tensor rfftfreq(int64_t n, const TensorOptions& options);

using spool::bartlett_window;
using spool::blackman_window;
using spool::hamming_window;
using spool::hann_window;
using spool::istft;
using spool::kaiser_window;
using spool::stft;

}  // namespace fft
}  // namespace spool
