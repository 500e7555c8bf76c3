// ops/fft/. A complex result is viewed as pairs of reals. bench/cases/fft.cpp has more lengths.

const Input fft_bins = {{n, n / 2 + 1}};
const Input fft_audio = {{batch, is_small ? 2 * n : 32 * n}};
const Input fft_frames = {{batch, n / 2 + 1, is_small ? 3 : 64}};
const Input fft_window = constant({{n}, {0.5, 1}});

// On the CPU, libtorch transforms no halves, and it leaves some results to be conjugated later.
#define PAIRS(z) view_as_real(EITHER(z, (z).resolve_conj()))
OP("fft", PAIRS(lib::fft::fft(a)), matrix).is(wide_dtypes);
OP("fft2", PAIRS(lib::fft::fft2(a)), matrix).is(wide_dtypes);
OP("fftn", PAIRS(lib::fft::fftn(a)), cube).is(wide_dtypes);
OP("ifft", PAIRS(lib::fft::ifft(a)), matrix).is(wide_dtypes);
OP("ifft2", PAIRS(lib::fft::ifft2(a)), images).is(wide_dtypes);
OP("ifftn", PAIRS(lib::fft::ifftn(a)), cube).is(wide_dtypes);
OP("rfft", PAIRS(lib::fft::rfft(a)), matrix).is(wide_dtypes);
OP("rfft2", PAIRS(lib::fft::rfft2(a)), images).is(wide_dtypes);
OP("rfftn", PAIRS(lib::fft::rfftn(a)), cube).is(wide_dtypes);
OP("ihfft", PAIRS(lib::fft::ihfft(a)), matrix).is(wide_dtypes);
OP("ihfft2", PAIRS(lib::fft::ihfft2(a)), matrix).is(wide_dtypes);
// torch::fft's ihfftn and hfftn default to two axes, unlike ATen's and Python's.
OP("ihfftn", PAIRS(EITHER(lib::fft::ihfftn(a), fft_ihfftn(a))), cube).is(wide_dtypes);
OP("rfft of one signal", PAIRS(lib::fft::rfft(a)), long_vector).is(wide_dtypes);
#undef PAIRS
OP("irfft", lib::fft::irfft(a), fft_bins).is(wide_dtypes);
OP("irfft2", lib::fft::irfft2(a), fft_bins).is(wide_dtypes);
OP("irfftn", lib::fft::irfftn(a), fft_frames).is(wide_dtypes);
OP("hfft", lib::fft::hfft(a), fft_bins).is(wide_dtypes);
OP("hfft2", lib::fft::hfft2(a), fft_bins).is(wide_dtypes);
OP("hfftn", EITHER(lib::fft::hfftn(a), fft_hfftn(a)), fft_frames).is(wide_dtypes);

OP("fftshift", lib::fft::fftshift(a), matrix);
OP("ifftshift", lib::fft::ifftshift(a), matrix);
OP("fftfreq", lib::fft::fftfreq(n * n, 0.5, like)).is(wide_dtypes);
OP("rfftfreq", lib::fft::rfftfreq(2 * n * n, 0.5, like)).is(wide_dtypes);

OP("stft", view_as_real(EITHER(stft(a, n, {.window = b, .center = false, .onesided = true}), stft(a, n, {}, {}, b, false, true, true))), fft_audio, fft_window).is(wide_dtypes);
OP("istft", EITHER(istft(complex(a, b), n, {.window = c}), istft(lib::complex(a, b), n, {}, {}, c)), fft_frames, fft_frames, fft_window).is(wide_dtypes);

OP("hann_window", hann_window(4 * n, like)).is(wide_dtypes);
OP("hamming_window", hamming_window(4 * n, like)).is(wide_dtypes);
OP("blackman_window", blackman_window(4 * n, like)).is(wide_dtypes);
OP("bartlett_window", bartlett_window(4 * n, like)).is(wide_dtypes);
OP("kaiser_window", kaiser_window(4 * n, like)).is(wide_dtypes);
