// Chooses an algorithm by the shapes alone, so a packed weight that was kept changes no result.

#include <spool/backends/cpu/convolution/convolution.h>
#include <spool/backends/cpu/convolution/half_blocks.h>
#include <spool/backends/cpu/convolution/implicit_gemm.h>
#include <spool/backends/cpu/convolution/narrow_groups.h>
#include <spool/backends/cpu/convolution/winograd.h>
#include <spool/backends/cpu/onednn.h>
#include <spool/backends/cpu/threads/num_threads.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/packed_filters.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include <oneapi/dnnl/dnnl.h>

namespace spool::detail::cpu {
namespace {

using Pass = kernel::Convolution::Pass;

bool suits_onednn(const ConvolutionCall& call) {
  // Its generated code holds byte offsets in 32 bits.
  constexpr int64_t most_elements = std::numeric_limits<int32_t>::max() / sizeof(float);
  if (call.x->dtype == float64 ||
      std::max({call.x->numel, call.y->numel, call.weight->numel}) > most_elements) {
    return false;
  }
  // On AVX-512 it gets a weight's gradient wrong if a padded window is both strided and dilated.
  const auto has_both = [](const kernel::Slide& slide) {
    return slide.stride > 1 && slide.dilation > 1;
  };
  if (call.kernel.pass == Pass::backward_weight &&
      (has_both(call.kernel.height) || has_both(call.kernel.width))) {
    return false;
  }
  // Below this the work takes far less time than making a primitive for a new shape.
  constexpr int64_t fewest_vector_products = 1 << 17;
  constexpr int64_t lanes = 16;
  const int64_t channels = call.x->shape[1];
  const int64_t outputs = call.y->shape[1];
  const int64_t groups = call.kernel.groups;
  const int64_t vectors = call.y->numel / outputs * groups * ((outputs / groups - 1) / lanes + 1);
  if (vectors * (call.weight->numel / outputs) < fewest_vector_products) return false;

  // It leaves most lanes idle on few channels. The direct kernel then wins, if there are enough
  // images to share among the threads.
  if (groups > 1 || channels >= lanes / 2 || call.x->shape[0] < get_num_threads()) return true;
  return call.kernel.pass == Pass::backward_weight ||
         (call.kernel.pass == Pass::forward && outputs > 2 * lanes);
}

/// Of implicit GEMM and the sizes of Winograd tile, that with the fewest estimated cycles.
Algorithm cheapest_product(const ConvolutionCall& call, const Panels& panels) {
  const auto is_dense = [](const kernel::Slide& slide, int64_t size) {
    return slide.size == size && slide.stride == 1 && slide.dilation == 1;
  };
  Algorithm best = Algorithm::implicit_gemm;
  // Few channels would also make the energies that Winograd's results are judged by too erratic.
  if (panels.groups > 1 || panels.channels < 8 || !is_dense(call.kernel.width, 3)) return best;

  const Shape& target = (call.kernel.pass == Pass::backward_data ? call.x : call.y)->shape;
  const int64_t source_vectors = ceil_div(panels.channels, float_lanes());
  const int64_t target_vectors = ceil_div(panels.columns, float_lanes());
  const auto filters = static_cast<double>(panels.channels * target_vectors);
  // Cycles for each vector that is multiplied or transformed, and for the bookkeeping of a tile.
  constexpr double product = 0.5;
  constexpr double pixel_transform = 5;
  constexpr double filter_transform = 5;
  constexpr double each_tile = 50;
  double least =
      static_cast<double>(target[0] * target[2] * target[3] * panels.taps) * filters * product;
  for (const Algorithm algorithm :
       {Algorithm::winograd_1x4, Algorithm::winograd_2x2, Algorithm::winograd_4x4}) {
    const WinogradSteps& steps = winograd_steps(algorithm);
    if (!is_dense(call.kernel.height, steps.source_height - steps.height + 1)) continue;
    const auto tiles = static_cast<double>(target[0] * ceil_div(target[2], steps.height) *
                                           ceil_div(target[3], steps.width));
    const double each_point =
        filters * (filter_transform + tiles * product * 1.15) +
        tiles * static_cast<double>(source_vectors + target_vectors) * pixel_transform;
    const double cycles = static_cast<double>(steps.points()) * each_point + tiles * each_tile;
    if (cycles >= least) continue;
    least = cycles;
    best = algorithm;
  }
  return best;
}

/// Whether the algorithms that pack the weight are tuned for this processor, and worth setting up.
bool suits_packing(const ConvolutionCall& call) {
  // They keep a table for each tap and phase.
  constexpr int64_t most_taps = 1024;
  constexpr int64_t fewest_products = 1 << 15;
  const kernel::Convolution& kernel = call.kernel;
  return call.x->dtype == float32 &&
         call.weight->numel >= fewest_products / (call.y->numel / call.y->shape[1]) &&
         kernel.height.size * kernel.width.size <= most_taps &&
         kernel.height.stride * kernel.width.stride <= most_taps &&
         float_lanes() >= fewest_packing_lanes;
}

/// With few channels on both sides a table of windows costs as much as the products that it serves.
bool is_too_narrow(const ConvolutionCall& call, const Panels& panels) {
  const int64_t lanes = float_lanes();
  const bool has_phases = call.kernel.pass == Pass::backward_data && call.kernel.width.stride > 1;
  return panels.columns < lanes / 2 || (panels.channels < 8 && panels.columns <= 2 * lanes) ||
         (has_phases && panels.channels <= 32 && panels.columns <= lanes);
}

PackedFilters packed_filters_of(const ConvolutionCall& call, Algorithm algorithm) {
  if (call.kernel.pass == Pass::backward_weight || algorithm == Algorithm::direct ||
      algorithm == Algorithm::onednn) {
    return {};
  }
  if (algorithm == Algorithm::narrow_groups) {
    return {{call.kernel, kernel::PackFilters::Layout::across_groups},
            narrow_groups_size(call.weight->shape)};
  }
  return {{call.kernel, kernel::PackFilters::Layout::panels},
          Panels(call.kernel, call.weight->shape).size()};
}

void pack(const kernel::PackFilters& kernel, const View& weight, float* packed) {
  if (kernel.layout == kernel::PackFilters::Layout::panels) {
    pack_panels(kernel.convolution, weight, packed);
  } else {
    pack_narrow_groups(kernel.convolution, weight, packed);
  }
}

/// Whether the processor multiplies this pass's halves as they are.
bool stays_bfloat16(const ConvolutionCall& call) {
  if (call.x->dtype != bfloat16 || call.kernel.pass != Pass::forward) return false;
  const int64_t channels = call.x->shape[1];
  const int64_t outputs = call.y->shape[1];
  // The instructions take pairs of channels, and oneDNN pads an odd count with a weight of 0, which
  // turns an infinity beside it into NaN.
  if (channels % 2 != 0) return false;
  // oneDNN reorders the weight at every call, which takes many pixels to pay for.
  return call.kernel.groups == 1 && std::min(channels, outputs) >= 16 &&
         call.y->numel / outputs >= 512 && suits_onednn(call) &&
         onednn::has_bfloat16_instructions();
}

/// Runs the algorithm, and then whatever it leaves out of the epilogue.
void run_algorithm(const char* op, ConvolutionCall call, Algorithm algorithm) {
  if (algorithm == Algorithm::narrow_groups) return convolve_narrow_groups(call);
  if (algorithm == Algorithm::implicit_gemm) return convolve_by_implicit_gemm(call);
  const bool is_transposed = call.kernel.pass == Pass::backward_data;
  const View* late_bias = nullptr;
  if (algorithm == Algorithm::direct || algorithm == Algorithm::onednn) {
    if (is_transposed) late_bias = std::exchange(call.bias, nullptr);
    algorithm == Algorithm::direct ? convolve_directly(op, call) : convolve_with_onednn(op, call);
  } else {
    convolve_by_winograd(call, algorithm);
  }
  if (late_bias == nullptr && !call.rectifies) return;
  const Images target(is_transposed ? *call.x : *call.y);
  const int64_t pixels = target.count * target.height * target.width;
  parallel_for(pixels, grain_for(target.channels), [&](int64_t begin, int64_t end) {
    finish_pixels(target.data + begin * target.channels, end - begin, target.channels,
                  late_bias != nullptr ? late_bias->as<float>() : nullptr, call.rectifies);
  });
}

void convolve(ConvolutionCall call, const Operands& operands) {
  if (stays_bfloat16(call)) {
    const WideCopy bias(call.bias);
    bias.load();
    call.bias = bias.view();
    return convolve_with_onednn(operands.op, call);
  }
  const Algorithm algorithm = choose_algorithm(call);
  const PackedFilters form = packed_filters_of(call, algorithm);
  if (operands.has_in(3)) call.packed = operands.in(3).as<float>();
  std::optional<Scratch<float>> packed;
  const auto convolve_wide = [&](ConvolutionCall wide) {
    if (wide.packed == nullptr && form.size > 0) {
      if (!packed) pack(form.kernel, *wide.weight, packed.emplace(form.size).data());
      wide.packed = packed->data();
    }
    run_algorithm(operands.op, wide, algorithm);
  };
  is_half(call.x->dtype) ? HalfBlocks(call).run(algorithm, convolve_wide) : convolve_wide(call);
  if (call.kernel.pass == Pass::backward_weight) remove_padding_terms(call);
}

}  // namespace

Algorithm choose_algorithm(const ConvolutionCall& call) {
  if (stays_bfloat16(call)) return Algorithm::onednn;
  if (is_half(call.x->dtype)) {
    const HalfBlocks::Part part = HalfBlocks(call).first();
    return choose_algorithm({{&part.x, call.weight, &part.y, nullptr}, part.kernel});
  }
  if (suits_packing(call)) {
    const Panels panels(call.kernel, call.weight->shape);
    const int64_t lanes = float_lanes();
    if (panels.groups > 1 && panels.channels == panels.columns && panels.columns < lanes &&
        lanes % panels.columns == 0 && call.y->shape[1] >= lanes) {
      return Algorithm::narrow_groups;
    }
    if (!is_too_narrow(call, panels)) return cheapest_product(call, panels);
  }
  return suits_onednn(call) ? Algorithm::onednn : Algorithm::direct;
}

PackedFilters packed_filters_for(const kernel::Convolution& kernel, const View& x,
                                 const View& weight, const View& y) {
  const ConvolutionCall call = {{&x, &weight, &y, nullptr}, kernel};
  return packed_filters_of(call, choose_algorithm(call));
}

void run(const kernel::PackFilters& kernel, const Operands& operands) {
  // Padding that no product reads is an output too, which the NaN guard looks at.
  std::fill_n(operands.out().as<float>(), operands.out().numel, 0.0F);
  pack(kernel, operands.in(), operands.out().as<float>());
}

void run(const kernel::Convolution& kernel, const Operands& operands) {
  convolve({convolution_operands(kernel, operands), kernel}, operands);
}

void run(const kernel::FusedConvolution& kernel, const Operands& operands) {
  ConvolutionCall call = {convolution_operands(kernel, operands), kernel, nullptr,
                          kernel.rectifies};
  if (operands.has_in(2)) call.bias = &operands.in(2);
  convolve(call, operands);
}

}  // namespace spool::detail::cpu
