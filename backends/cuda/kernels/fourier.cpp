// kernel::Fourier. cuFFT transforms lines that lie end to end, and a kernel on each side of it does
// the rest where there is any: strides, the scale, conjugates and edges.

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/cuda/vendor/fft_call.h>
#include <spool/backends/kernels/fourier.h>

namespace spool::detail::gpu {
namespace {

/// Moves one element of a line to or from the array that cuFFT uses.
template <class T>
struct MoveFourierElement {
  /// The offsets in `to` and of the line in `from`, and the position in the line.
  Indexer<3> indexer;
  T* to;
  const T* from;
  int64_t from_step;
  int64_t length;
  bool is_real;
  /// The source is half of a Hermitian spectrum.
  bool is_hermitian;
  T scale;
  T imaginary_sign;
  T edge_scale;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const Offsets<3> at = indexer(i);
    const bool is_mirrored = is_hermitian && 2 * at[2] > length;
    const int64_t source = at[1] + (is_mirrored ? length - at[2] : at[2]) * from_step;
    if (is_real) {
      to[at[0]] = from[source] * scale;
      return;
    }
    const bool is_edge = is_hermitian && (at[2] == 0 || 2 * at[2] == length);
    const T sign = is_mirrored ? -imaginary_sign : imaginary_sign;
    to[2 * at[0]] = from[2 * source] * (is_edge ? scale * edge_scale : scale);
    to[2 * at[0] + 1] = is_edge ? 0 : from[2 * source + 1] * scale * sign;
  }
};

/// Lines like those of `view` but of `size` elements, which lie end to end.
View packed_lines(const View& view, int64_t axis, int64_t size) {
  View packed = view;
  packed.shape[axis] = size;
  packed.strides[axis] = 1;
  packed.numel = size;
  for (int64_t other = view.ndim() - 1; other >= 0; --other) {
    if (other == axis) continue;
    packed.strides[other] = packed.numel;
    packed.numel *= view.shape[other];
  }
  return packed;
}

/// Whether cuFFT can use the memory of `view` for `packed`.
bool serves_as_packed(const View& view, const View& packed) {
  for (int64_t axis = 0; axis < view.ndim(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != packed.strides[axis]) return false;
  }
  const int64_t alignment = 2 * element_size(real_dtype(view.dtype));
  return view.shape == packed.shape && reinterpret_cast<uintptr_t>(view.data) % alignment == 0;
}

void move_fourier_lines(OpContext& context, const kernel::Fourier& fourier, const View& to,
                        const View& from, bool has_real_side, double scale, bool conjugates) {
  Axes<3> axes;
  for (int64_t axis = to.ndim() - 1; axis >= 0; --axis) {
    const bool is_along = axis == fourier.axis;
    axes.push(to.shape[axis],
              {to.strides[axis], is_along ? 0 : from.strides[axis], is_along ? 1 : 0});
  }
  const bool is_real = !is_complex(to.dtype);
  dispatch<FloatAndDouble>(context.op(), real_dtype(to.dtype), [&]<class T>() {
    launch_threads(context, to.numel,
                   MoveFourierElement<T>{Indexer<3>(context, axes), to.as<T>(), from.as<T>(),
                                         from.strides[fourier.axis], fourier.length, is_real,
                                         has_real_side && !is_real, static_cast<T>(scale),
                                         static_cast<T>(conjugates ? -1 : 1),
                                         static_cast<T>(fourier.edge_scale)});
  });
}

}  // namespace

void run(OpContext& context, const kernel::Fourier& fourier, const Operands& operands) {
  using Kind = FftProblem::Kind;
  const View& in = operands.in();
  const View& out = operands.out();
  const Kind kind = !is_complex(in.dtype)    ? Kind::from_real
                    : !is_complex(out.dtype) ? Kind::to_real
                                             : Kind::complex;
  const bool inverse = kind == Kind::complex ? fourier.inverse : kind == Kind::to_real;
  const bool conjugates = inverse != fourier.inverse;
  const auto scratch_for = [&](const View& view) {
    return context.scratch<std::byte>(view.numel * element_size(view.dtype));
  };

  View source = packed_lines(in, fourier.axis, in.shape[fourier.axis]);
  if (kind == Kind::to_real || !serves_as_packed(in, source)) {
    source.data = scratch_for(source);
    move_fourier_lines(context, fourier, source, in, kind == Kind::to_real, 1, conjugates);
  }
  const int64_t size = kind == Kind::from_real ? fourier.length / 2 + 1 : fourier.length;
  View result = packed_lines(out, fourier.axis, size);
  if (!serves_as_packed(out, result)) result.data = scratch_for(result);

  const bool is_double = real_dtype(out.dtype) == float64;
  platform::fft(
      context,
      {{kind, is_double, fourier.length, result.numel / size}, inverse, source.data, result.data});
  if (result.data != out.data || fourier.scale != 1 || kind == Kind::from_real) {
    move_fourier_lines(context, fourier, out, result, kind == Kind::from_real, fourier.scale,
                       conjugates);
  }
}

const Registration<kernel::Fourier, run> fourier_registration;

}  // namespace spool::detail::gpu
