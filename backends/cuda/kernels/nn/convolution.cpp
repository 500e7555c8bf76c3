// kernel::Convolution, which is mostly cuDNN's work.

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/kernels/steps.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/cuda/vendor/convolution_call.h>
#include <spool/backends/math/formulas.h>

namespace spool::detail::gpu {
namespace {

/// Convolves fresh copies of the operands, in this dtype and layout. False if cuDNN declines.
bool convolve_copies(OpContext& context, ConvolutionCall call, DType dtype, bool channels_last) {
  using Pass = kernel::Convolution::Pass;
  const Device device = Device::cuda(context.device());
  View result;
  View result_copy;
  const auto replace = [&](std::byte*& data, const std::array<int, 4>& sizes, Pass writer) {
    const int64_t channels = sizes[1];
    const int64_t pixels = int64_t{sizes[2]} * sizes[3];
    const int64_t numel = sizes[0] * channels * pixels;
    const Shape shape = {sizes[0], channels, pixels};
    const Shape last = {channels * pixels, 1, channels};
    const Shape first = {channels * pixels, pixels, 1};
    const View original = {data, shape, last, numel, device, call.problem.dtype};
    data = context.scratch<std::byte>(numel * element_size(dtype));
    const View copy = {data, shape, channels_last ? last : first, numel, device, dtype};
    const bool is_result = call.problem.pass == writer;
    if (!is_result || call.accumulate) run_step(context, kernel::Copy{}, copy, {&original});
    if (!is_result) return;
    result = original;
    result_copy = copy;
  };
  replace(call.x, call.problem.x, Pass::backward_data);
  replace(call.weight, call.problem.weight, Pass::backward_weight);
  replace(call.y, call.problem.y, Pass::forward);
  call.problem.dtype = dtype;
  call.problem.channels_last = channels_last;
  if (!platform::convolve(context, call)) return false;
  run_step(context, kernel::Copy{}, result, {&result_copy});
  return true;
}

void convolve(OpContext& context, const ConvolutionCall& call) {
  const DType dtype = call.problem.dtype;
  if (is_aligned(call) ? platform::convolve(context, call)
                       : convolve_copies(context, call, dtype, true)) {
    return;
  }
  // cuDNN has the most algorithms for channels-first float32, and takes float64 in no other layout.
  if (convolve_copies(context, call, compute_type(dtype), false)) return;
  context.refuse(
      "cuDNN has no repeatable algorithm for these shapes; try a smaller batch, or the CPU");
}

}  // namespace

void run(OpContext& context, const kernel::Convolution& convolution, const Operands& operands) {
  using Pass = kernel::Convolution::Pass;
  const ConvolutionOperands views = convolution_operands(convolution, operands);

  // cuDNN counts elements in an int, so a larger batch goes to it in pieces.
  const int64_t images = views.x->shape[0];
  const int64_t piece = INT32_MAX / (std::max(views.x->numel, views.y->numel) / images);
  if (piece == 0 || views.weight->numel > INT32_MAX) {
    context.refuse("on a GPU, the weight and each image must have fewer than 2^31 elements");
  }
  for (int64_t first = 0; first < images; first += piece) {
    convolve(context, convolution_call(convolution, views, first, std::min(piece, images - first)));
  }

  const int64_t channels = views.y->shape[1];
  const View pixels = as_matrix(*views.y, views.y->numel / channels, channels);
  if (views.bias == nullptr) return;
  if (convolution.pass == Pass::forward) {
    run_step(context, kernel::Map{formula::id<formula::Add>, compute_type(pixels.dtype)}, pixels,
             {&pixels, views.bias});
  } else {
    run_step(context, kernel::Reduce{}, *views.bias, {&pixels});
  }
}

const Registration<kernel::Convolution, run> convolution_registration(is_floating_point);

}  // namespace spool::detail::gpu
