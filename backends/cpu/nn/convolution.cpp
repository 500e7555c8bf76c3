// Chooses between oneDNN and the direct kernel.

#include <spool/backends/cpu/nn/convolution.h>
#include <spool/backends/cpu/threads/num_threads.h>

#include <algorithm>
#include <limits>

namespace spool::detail::cpu {
namespace {

using Pass = kernel::Convolution::Pass;

bool suits_onednn(const ConvolutionCall& call) {
  // Its generated code holds byte offsets in 32 bits.
  constexpr int64_t most_elements = std::numeric_limits<int32_t>::max() / sizeof(float);
  if (call.x->dtype != float32 ||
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

}  // namespace

void run(const kernel::Convolution& kernel, const Operands& operands) {
  const ConvolutionCall call = {convolution_operands(kernel, operands), kernel};
  if (suits_onednn(call)) {
    convolve_with_onednn(operands.op, call);
  } else {
    convolve_directly(operands.op, call);
  }
}

}  // namespace spool::detail::cpu
