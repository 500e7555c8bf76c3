#pragma once

#include <spool/backends/math/convolution_operands.h>

#include <algorithm>
#include <cstdint>

namespace spool::detail::cpu {

struct ConvolutionCall : ConvolutionOperands {
  kernel::Convolution kernel;
  /// The weight, for an algorithm that packs it and a pass that reads it.
  const float* packed = nullptr;
  /// Asks for ReLU. Only implicit GEMM and narrow groups apply it themselves.
  bool rectifies = false;
};

enum class Algorithm : uint8_t {
  direct,
  onednn,
  narrow_groups,
  implicit_gemm,
  // By the height and width of a tile.
  winograd_1x4,
  winograd_2x2,
  winograd_4x4
};

Algorithm choose_algorithm(const ConvolutionCall& call);

/// Copies `count` runs of `length`, each a stride after the last.
template <class T>
void copy_runs(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t count,
               int64_t length) {
  for (int64_t i = 0; i < count; ++i) {
    std::copy_n(from + i * from_stride, length, to + i * to_stride);
  }
}

/// Follows backward_weight, and takes out each NaN that only the padding made.
void remove_padding_terms(const ConvolutionCall& call);

/// For float32 and float64. It has nothing to set up, and suits few channels.
void convolve_directly(const char* op, const ConvolutionCall& call);

/// For float32, and for a forward pass in bfloat16. Each new shape costs milliseconds to set up.
/// `op` is named in errors.
void convolve_with_onednn(const char* op, const ConvolutionCall& call);

/// For float32, with one group and a dense window of 3 x 3 or 1 x 3 that moves by one pixel.
void convolve_by_winograd(const ConvolutionCall& call, Algorithm algorithm);

/// For float32, where a group has as many inputs as outputs, a vector holds whole groups, and the
/// channels fill one.
void convolve_narrow_groups(const ConvolutionCall& call);
int64_t narrow_groups_size(const Shape& weight);
void pack_narrow_groups(const kernel::Convolution& kernel, const View& weight, float* packed);

}  // namespace spool::detail::cpu
