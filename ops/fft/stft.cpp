// The short-time Fourier transform and its inverse.

#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/fft/fft.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>

namespace spool {
namespace {

using namespace detail;

/// How a signal is cut into frames.
struct Framing {
  const char* op;
  int64_t size;
  int64_t hop;
};

Tensor overlap_add(const Framing& framing, const Tensor& frames, int64_t length);

/// `unfold`, with a gradient that adds whole runs of samples at a time.
Tensor frames_of(const Framing& framing, const Tensor& signal) {
  const Tensor frames = unfold(detach(signal), -1, framing.size, framing.hop);
  return record(framing.op, alias(frames), {signal}, saved(),
                [framing, length = signal.size(-1)](const Tensor& grad) {
                  return overlap_add(framing, grad, length);
                });
}

/// The signal of `length` samples that `frames`, [..., frame, sample], add up to.
Tensor overlap_add(const Framing& framing, const Tensor& frames, int64_t length) {
  Shape shape = frames.shape();
  shape.erase(shape.size() - 1);
  shape.back() = length;
  const Tensor signal = zeros(shape, frames.options());
  const Tensor targets = unfold(signal, -1, framing.size, framing.hop);
  // Frames overlap, but the same hop of every frame does not.
  for (int64_t start = 0; start < framing.size; start += framing.hop) {
    const int64_t count = std::min(framing.hop, framing.size - start);
    narrow(targets, -1, start, count).add_(narrow(detach(frames), -1, start, count));
  }
  return record(framing.op, signal, {frames}, saved(),
                [framing](const Tensor& grad) { return clone(frames_of(framing, grad)); });
}

template <class Options>
Framing framing_of(const char* op, int64_t n_fft, const Options& options) {
  const int64_t hop = options.hop_length.value_or(n_fft / 4);
  const int64_t win_length = options.win_length.value_or(n_fft);
  if (hop < 1 || win_length < 1 || win_length > n_fft) {
    fail(
        "{}: n_fft is {}, hop_length {} and win_length {}; give positive lengths, and a win_length "
        "of at most n_fft",
        op, n_fft, hop, win_length);
  }
  if (options.window.defined() && options.window.shape() != Shape{win_length}) {
    fail(
        "{}: the window has shape {} and win_length is {}; give a vector, and its length as "
        "win_length",
        op, options.window.shape(), win_length);
  }
  return {op, n_fft, hop};
}

/// The window, centred among zeros in a frame. Without one, ones that suit `x`.
template <class Options>
Tensor window_of(const Tensor& x, int64_t n_fft, const Options& options) {
  const int64_t length = options.win_length.value_or(n_fft);
  const Tensor window = options.window.defined()
                            ? options.window
                            : ones({length}, {real_dtype(x.dtype()), x.device()});
  const int64_t margin = n_fft - length;
  const Tensor wide = to(window, promote_types(window.dtype(), float32));
  return margin == 0 ? wide : pad(wide, {margin / 2, margin - margin / 2});
}

fft::Norm norm_for(bool normalized) { return normalized ? fft::Norm::ortho : fft::Norm::backward; }

/// Refuses a sum of squared windows that is too small to divide by, at PyTorch's threshold.
void check_envelope(const Tensor& envelope, int64_t hop) {
  if (envelope.numel() == 0) return;
  const Tensor sizes = abs(detach(envelope));
  if (!(min(sizes).item<double>() < 1e-11)) return;
  fail(
      "istft: at a hop_length of {} the windows give sample {} no weight, so it cannot be "
      "recovered; use a shorter hop, center = true, or a window without zeros at its ends",
      hop, argmin(sizes).item<int64_t>());
}

}  // namespace

Tensor stft(const Tensor& x, int64_t n_fft, const StftOptions& options) {
  const CalledOp called("stft");
  const Framing framing = framing_of("stft", n_fft, options);
  const int64_t margin = options.center ? n_fft / 2 : 0;
  if (x.ndim() == 0 || x.size(-1) < n_fft - 2 * margin) {
    fail("stft: a signal of shape {} has no frame of {} samples; pad it, or give a smaller n_fft",
         x.shape(), n_fft);
  }
  const bool is_real =
      !x.is_complex() && !(options.window.defined() && options.window.is_complex());
  const bool onesided = options.onesided.value_or(is_real);
  if (onesided && !is_real) {
    fail("stft: a complex signal or window needs all {} bins; set onesided = false", n_fft);
  }

  Tensor signal = to(x, promote_types(x.dtype(), float32));
  if (margin > 0) signal = pad(signal, {margin, margin}, options.pad_mode);
  Tensor frames = frames_of(framing, signal);
  if (options.window.defined() || options.win_length)
    frames = frames * window_of(x, n_fft, options);
  return mT((onesided ? fft::rfft : fft::fft)(frames, {.norm = norm_for(options.normalized)}));
}

Tensor istft(const Tensor& x, int64_t n_fft, const IstftOptions& options) {
  const CalledOp called("istft");
  const Framing framing = framing_of("istft", n_fft, options);
  if (!x.is_complex() || x.ndim() < 2 || x.size(-1) == 0) {
    fail("istft: the input is {} of shape {}; give complex [..., bin, frame], as stft returns",
         x.dtype(), x.shape());
  }
  const bool onesided = options.onesided.value_or(x.size(-2) != n_fft);
  if (const int64_t bins = onesided ? n_fft / 2 + 1 : n_fft; x.size(-2) != bins) {
    fail(
        "istft: the input has {} bins where an n_fft of {} needs {}; give the n_fft and onesided "
        "of stft",
        x.size(-2), n_fft, bins);
  }
  if (options.return_complex && onesided) {
    fail("istft: return_complex needs all {} bins; call stft with onesided = false", n_fft);
  }
  const Tensor window = window_of(x, n_fft, options);
  if (window.is_complex() && !options.return_complex) {
    fail("istft: the window is {}, so the signal is complex; set return_complex", window.dtype());
  }
  if (const int64_t win_length = options.win_length.value_or(n_fft); framing.hop > win_length) {
    fail("istft: a hop_length of {} leaves gaps between windows of {}; use a shorter hop",
         framing.hop, win_length);
  }
  if (options.length.value_or(1) < 1) {
    fail("istft: the length is {}; give a positive one", *options.length);
  }

  const int64_t count = x.size(-1);
  const int64_t covered = n_fft + framing.hop * (count - 1);
  const int64_t margin = options.center ? n_fft / 2 : 0;
  const int64_t length = options.length.value_or(covered - 2 * margin);
  const int64_t kept = std::min(length, covered - margin);
  const auto sum_of = [&](const Tensor& frames) {
    return narrow(overlap_add(framing, frames, covered), -1, margin, kept);
  };
  const Tensor envelope = sum_of(expand(window * window, {count, n_fft}));
  check_envelope(envelope, framing.hop);

  const auto invert = options.return_complex ? fft::ifft : fft::irfft;
  const Tensor signal =
      sum_of(invert(mT(x), {.n = n_fft, .norm = norm_for(options.normalized)}) * window) / envelope;
  return kept == length ? signal : pad(signal, {0, length - kept});
}

}  // namespace spool
