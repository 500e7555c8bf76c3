// Chooses between oneDNN and the direct kernel, and keeps oneDNN's primitives for reuse.

#include <spool/backends/cpu/convolution.h>
#include <spool/backends/cpu/kernels.h>
#include <spool/backends/cpu/onednn.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/runtime.h>

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <mutex>
#include <vector>

namespace spool::detail::cpu {
namespace {

using Pass = kernel::Convolution::Pass;
using Layout = dnnl::memory::format_tag;

dnnl::memory::desc describe(const dnnl::memory::dims& dims, Layout layout) {
  return {dims, dnnl::memory::data_type::f32, layout};
}

/// One pass at one shape, ready to run on any thread.
class Prepared {
 public:
  explicit Prepared(const ConvolutionCall& call) : pass_(call.kernel.pass) {
    const kernel::Slide& down = call.kernel.height;
    const kernel::Slide& across = call.kernel.width;
    const int64_t groups = call.kernel.groups;
    dnnl::memory::dims weight = call.weight->shape;
    if (groups > 1) {
      weight[0] /= groups;
      weight.insert(weight.begin(), groups);
    }
    plain_weight_ = describe(weight, groups > 1 ? Layout::goihw : Layout::oihw);
    shape_ = {describe(call.x->shape, Layout::nhwc),
              describe(weight, Layout::any),
              call.bias != nullptr ? describe(call.bias->shape, Layout::x) : dnnl::memory::desc(),
              describe(call.y->shape, Layout::nhwc),
              {down.stride, across.stride},
              {down.dilation - 1, across.dilation - 1},
              {down.padding, across.padding}};
    if (pass_ == Pass::forward) {
      const auto plan = onednn::convolution_forward(shape_);
      adopt(plan, plan.weights_desc());
    } else if (pass_ == Pass::backward_data) {
      const auto plan = onednn::convolution_backward_data(shape_);
      adopt(plan, plan.weights_desc());
    } else {
      const auto plan = onednn::convolution_backward_weights(shape_);
      adopt(plan, plan.diff_weights_desc());
    }
  }

  void run(const ConvolutionCall& call) const {
    const Scratch<std::byte> blocked_bytes(static_cast<int64_t>(blocked_weight_.get_size()));
    const Scratch<std::byte> scratch_bytes(static_cast<int64_t>(scratchpad_.get_size()));
    const auto memory = [](const dnnl::memory::desc& layout, std::byte* data) {
      return dnnl::memory(layout, onednn::engine(), data);
    };
    const dnnl::memory plain = memory(plain_weight_, call.weight->data);
    const dnnl::memory blocked = memory(blocked_weight_, blocked_bytes.data());
    const bool for_weight = pass_ == Pass::backward_weight;
    std::unordered_map<int, dnnl::memory> arguments = {
        {pass_ == Pass::backward_data ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
         memory(shape_.x, call.x->data)},
        {for_weight ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, blocked},
        {pass_ == Pass::forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, memory(shape_.y, call.y->data)},
        {DNNL_ARG_SCRATCHPAD, memory(scratchpad_, scratch_bytes.data())}};
    if (call.bias != nullptr) {
      arguments.emplace(for_weight ? DNNL_ARG_DIFF_BIAS : DNNL_ARG_BIAS,
                        memory(shape_.bias, call.bias->data));
    }

    dnnl::stream stream(onednn::engine());
    const auto reorder = [&](const dnnl::memory& from, const dnnl::memory& to) {
      const Scratch<std::byte> bytes(static_cast<int64_t>(reorder_scratchpad_.get_size()));
      reorder_.execute(stream, {{DNNL_ARG_FROM, from},
                                {DNNL_ARG_TO, to},
                                {DNNL_ARG_SCRATCHPAD, memory(reorder_scratchpad_, bytes.data())}});
      stream.wait();
    };
    if (!for_weight) reorder(plain, blocked);
    convolution_.execute(stream, arguments);
    stream.wait();
    if (for_weight) reorder(blocked, plain);
  }

 private:
  void adopt(const dnnl::primitive_desc& plan, const dnnl::memory::desc& blocked_weight) {
    convolution_ = dnnl::primitive(plan);
    scratchpad_ = plan.scratchpad_desc();
    blocked_weight_ = blocked_weight;
    const bool for_weight = pass_ == Pass::backward_weight;
    const dnnl::reorder::primitive_desc reorder(
        onednn::engine(), for_weight ? blocked_weight_ : plain_weight_, onednn::engine(),
        for_weight ? plain_weight_ : blocked_weight_, onednn::own_scratchpad());
    reorder_ = dnnl::reorder(reorder);
    reorder_scratchpad_ = reorder.scratchpad_desc();
  }

  Pass pass_;
  onednn::ConvolutionShape shape_;
  dnnl::memory::desc plain_weight_;
  dnnl::memory::desc blocked_weight_;
  dnnl::memory::desc scratchpad_;
  dnnl::memory::desc reorder_scratchpad_;
  dnnl::primitive convolution_;
  dnnl::primitive reorder_;
};

/// The passes that were used last.
class PreparedCache {
 public:
  std::shared_ptr<const Prepared> get(const ConvolutionCall& call) {
    const Key key = key_of(call);
    const std::lock_guard lock(mutex_);
    auto entry = std::find_if(entries_.begin(), entries_.end(),
                              [&](const Entry& each) { return each.key == key; });
    if (entry == entries_.end()) {
      const Entry fresh = {key, std::make_shared<Prepared>(call)};
      if (entries_.size() == capacity) {
        entries_.erase(std::min_element(
            entries_.begin(), entries_.end(),
            [](const Entry& a, const Entry& b) { return a.last_use < b.last_use; }));
      }
      entry = entries_.insert(entries_.end(), fresh);
    }
    entry->last_use = ++uses_;
    return entry->prepared;
  }

 private:
  static constexpr size_t capacity = 256;
  using Key = std::array<int64_t, 17>;
  struct Entry {
    Key key;
    std::shared_ptr<const Prepared> prepared;
    int64_t last_use = 0;
  };

  static Key key_of(const ConvolutionCall& call) {
    const Shape& x = call.x->shape;
    const kernel::Slide& down = call.kernel.height;
    const kernel::Slide& across = call.kernel.width;
    return {x[0],
            x[1],
            x[2],
            x[3],
            call.y->shape[1],
            down.size,
            down.stride,
            down.padding,
            down.dilation,
            across.size,
            across.stride,
            across.padding,
            across.dilation,
            call.kernel.groups,
            static_cast<int64_t>(call.kernel.pass),
            call.bias != nullptr ? 1 : 0,
            get_num_threads()};
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
  int64_t uses_ = 0;
};

bool suits_onednn(const ConvolutionCall& call) {
  // Its generated code holds byte offsets in 32 bits.
  constexpr int64_t most_elements = std::numeric_limits<int32_t>::max() / sizeof(float);
  if (call.x->dtype != float32 ||
      std::max({call.x->numel, call.y->numel, call.weight->numel}) > most_elements) {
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
  const View* written = &operands.out();
  ConvolutionCall call = {kernel, &operands.in(0), &operands.in(1), written,
                          operands.has_in(2) ? &operands.in(2) : nullptr};
  if (kernel.pass == Pass::backward_data) {
    call = {kernel, written, &operands.in(1), &operands.in(0), nullptr};
  } else if (kernel.pass == Pass::backward_weight) {
    call = {kernel, &operands.in(1), written, &operands.in(0),
            operands.has_out(1) ? &operands.out(1) : nullptr};
  }
  if (!suits_onednn(call)) {
    convolve_directly(call);
    return;
  }
  // Never destroyed, since another thread may still convolve while the process exits.
  static auto& cache = *new PreparedCache;
  share_thread_count();
  try {
    cache.get(call)->run(call);
  } catch (const dnnl::error& error) {
    fail("{}: oneDNN failed on the images {} and the weight {}: {}", operands.op, call.x->shape,
         call.weight->shape, error.what());
  }
}

}  // namespace spool::detail::cpu
