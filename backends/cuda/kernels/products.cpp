// kernel::Matmul and kernel::Convolution, which are mostly cuBLAS's and cuDNN's work.

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/cuda/vendor/library_calls.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/kernels/reduce.h>
#include <spool/backends/math/formulas.h>

#include <initializer_list>

namespace spool::detail::gpu {

// Defined in copy.cpp, map.cpp and reduce.cpp.
void run(OpContext& context, const kernel::Copy& copy, const Operands& operands);
void run(OpContext& context, const kernel::Map& map, const Operands& operands);
void run(OpContext& context, const kernel::Reduce& reduce, const Operands& operands);

namespace {

/// Queues another family's kernel as a step of this op.
template <class Kernel>
void run_step(OpContext& context, const Kernel& kernel, const View& out,
              std::initializer_list<const View*> inputs) {
  const View* outputs[] = {&out};
  run(context, kernel, {context.op(), outputs, 1, inputs.begin(), inputs.size()});
}

/// cuBLAS has no product of plain integers.
struct IntegerMatmul {
  kernel::Matmul product;
  Divider columns;
  Divider rows;
  AnyArray out, a, b, bias;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const Divider::Result column = columns(i);
    const Divider::Result row = rows(column.quotient);
    const int64_t left =
        row.quotient * product.a.batch_stride + row.remainder * product.a.row_stride();
    const int64_t right =
        row.quotient * product.b.batch_stride + column.remainder * product.b.column_stride();
    uint64_t sum = bias.data != nullptr ? bias.get<int64_t>(column.remainder) : 0;
    SPOOL_ROLLED
    for (int64_t k = 0; k < product.k; ++k) {
      sum += math::wrapping(a.get<int64_t>(left + k * product.a.column_stride())) *
             math::wrapping(b.get<int64_t>(right + k * product.b.row_stride()));
    }
    out.set(i, static_cast<int64_t>(sum));
  }
};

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
  context.refuse("cuDNN has no algorithm for these shapes; try a smaller batch, or the CPU");
}

}  // namespace

void run(OpContext& context, const kernel::Matmul& product, const Operands& operands) {
  const View out = as_matrix(operands.out(), product.batch * product.m, product.n);
  if (IntegerTypes::contains(out.dtype) || out.dtype == bool_) {
    launch_threads(context, out.numel,
                   IntegerMatmul{product, Divider(product.n), Divider(product.m), AnyArray(out),
                                 AnyArray(operands.in(0)), AnyArray(operands.in(1)),
                                 operands.has_in(2) ? AnyArray(operands.in(2)) : AnyArray()});
    return;
  }
  if (operands.has_in(2)) {
    const View bias = as_matrix(operands.in(2), 1, product.n);
    run_step(context, kernel::Copy{}, out, {&bias});
  }
  platform::gemm(context, gemm_call(product, operands));
}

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

const Registration<kernel::Matmul, run> matmul_registration;
const Registration<kernel::Convolution, run> convolution_registration(is_floating_point);

}  // namespace spool::detail::gpu
