#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/attention.h>
#include <spool/backends/kernels/convolution.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/kernels/indexing.h>
#include <spool/backends/kernels/matmul.h>
#include <spool/backends/kernels/normalization.h>
#include <spool/backends/kernels/optimizer.h>
#include <spool/backends/kernels/random.h>
#include <spool/backends/kernels/reduce.h>
#include <spool/backends/kernels/softmax.h>
#include <spool/backends/kernels/sort.h>
#include <spool/runtime/async/engine.h>
#include <spool/runtime/watched_launch.h>

#include <algorithm>
#include <type_traits>

namespace spool::detail {
namespace {

template <class Kernel, class... Families>
constexpr bool is_one_of = (std::is_same_v<Kernel, Families> || ...);

template <class Action>
void for_each_view(const Operands& operands, Action action) {
  for (size_t i = 0; i < operands.output_count; ++i) {
    if (operands.has_out(i)) action(operands.out(i));
  }
  for (size_t i = 0; i < operands.input_count; ++i) {
    if (operands.has_in(i)) action(operands.in(i));
  }
}

const View& first_output(const Operands& operands) {
  size_t i = 0;
  while (!operands.has_out(i)) ++i;
  return operands.out(i);
}

/// The most elements of one operand that a kernel touches. Indexing leaves most of a table alone.
template <class Kernel>
int64_t extent_of(const Operands& operands) {
  if constexpr (is_one_of<Kernel, kernel::Gather>) return operands.out().numel;
  if constexpr (is_one_of<Kernel, kernel::Scatter>) return operands.in().numel;
  int64_t largest = 0;
  for_each_view(operands, [&](const View& view) { largest = std::max(largest, view.numel); });
  return largest;
}

/// Roughly a kernel's time, in the elements that `parallel_for` counts. An error costs only speed.
template <class Kernel>
double cost_of(const Kernel& kernel, const Operands& operands) {
  const auto extent = static_cast<double>(extent_of<Kernel>(operands));
  if constexpr (is_one_of<Kernel, kernel::Matmul>) {
    // Only floating products are vectorised.
    const double slowness = is_floating_point(operands.out().dtype) ? 1 : 32;
    return slowness * kernel.batch * cpu::cost_of(kernel.m, kernel.n, kernel.k);
  } else if constexpr (is_one_of<Kernel, kernel::Convolution>) {
    const bool writes_weight = kernel.pass == kernel::Convolution::Pass::backward_weight;
    const View& weight = writes_weight ? operands.out() : operands.in(1);
    const int64_t taps = weight.numel / weight.shape[0];
    return extent * (1 + static_cast<double>(taps) / 16);
  } else if constexpr (is_one_of<Kernel, kernel::Attention>) {
    return extent * (1 + static_cast<double>(operands.in(1).shape[2]) / 16);
  } else if constexpr (is_one_of<Kernel, kernel::Sort, kernel::Search>) {
    return extent * 16;
  } else {
    return extent;
  }
}

/// A family that is not listed is taken to read its outputs, which is always safe.
template <class Kernel>
bool overwrites(const Kernel& launched) {
  using namespace kernel;
  if constexpr (requires { launched.accumulates; }) {
    if (launched.accumulates) return false;
  }
  return is_one_of<Kernel, Copy, Transfer, Map, Sequence, Random, Reduce, Scan, Gather, Matmul,
                   Softmax, LayerNorm, Convolution, Pooling>;
}

template <class Kernel>
size_t first_updated_output(const Kernel& launched) {
  using namespace kernel;
  if constexpr (requires { launched.accumulates; }) {
    if (launched.accumulates) return 0;
  }
  if constexpr (is_one_of<Kernel, BatchNorm>) {
    constexpr size_t running_mean = 3;
    if (launched.direction == Direction::forward) return running_mean;
  }
  return is_one_of<Kernel, Scatter, OptimizerStep> ? 0 : SIZE_MAX;
}

/// An element that a view broadcasts counts once.
int64_t bytes_touched(const Operands& operands, int64_t extent) {
  int64_t bytes = 0;
  for_each_view(operands, [&](const View& view) {
    int64_t count = std::min<int64_t>(view.numel, 1);
    for (int64_t axis = 0; axis < view.ndim(); ++axis) {
      if (view.strides[axis] != 0) count *= view.shape[axis];
    }
    bytes += std::min(count, extent) * element_size(view.dtype);
  });
  return bytes;
}

/// Starting a kernel on this backend recovers its type, and fills in what follows from that.
class Inspector final : public Backend {
 public:
  explicit Inspector(Launch& launch) : launch_(launch) {}

  Allocator& allocator() override { return launch_.backend->allocator(); }
  void wait() override { launch_.backend->wait(); }

#define SPOOL_INSPECT(Family) \
  void run(const kernel::Family& kernel, const Operands&) override { inspect(kernel); }
  SPOOL_KERNEL_FAMILIES(SPOOL_INSPECT)
  SPOOL_INSPECT(Transfer)
#undef SPOOL_INSPECT

 private:
  template <class Kernel>
  void inspect(const Kernel& kernel) {
    const Operands& operands = launch_.operands;
    launch_.kernel_size = sizeof(Kernel);
    launch_.on_gpu = is_one_of<Kernel, kernel::Transfer> || !first_output(operands).device.is_cpu();
    launch_.wants_team = cost_of(kernel, operands) >= 2 * cpu::parallel_grain;
    launch_.overwrites = overwrites(kernel);
    launch_.first_updated_output = first_updated_output(kernel);
    if (launch_.label.op == nullptr) return;
    launch_.issued = profile_clock();
    launch_.bytes = bytes_touched(operands, extent_of<Kernel>(operands));
  }

  Launch& launch_;
};

}  // namespace

std::atomic<int> launch_watchers{0};

void Launch::run() const {
  if (label.op == nullptr) return start(*backend, kernel, operands);
  // A GPU only queues a kernel, so its time shows only between two waits.
  backend->wait();
  const int64_t begin = profile_clock();
  start(*backend, kernel, operands);
  backend->wait();
  const View& output = first_output(operands);
  record_run({label, operands.op, issued, begin, profile_clock(), bytes, output.shape, output.dtype,
              output.device});
}

Launch inspect(KernelStarter start, Backend& backend, const void* kernel,
               const Operands& operands) {
  Launch launch = {.start = start,
                   .backend = &backend,
                   .kernel = kernel,
                   .operands = operands,
                   .label = take_label(operands.op)};
  Inspector inspector(launch);
  start(inspector, kernel, operands);
  return launch;
}

void start_watched(KernelStarter start, Backend& backend, const void* kernel,
                   const Operands& operands) {
  engine::issue(inspect(start, backend, kernel, operands));
}

}  // namespace spool::detail
