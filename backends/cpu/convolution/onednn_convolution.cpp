// Runs a convolution on oneDNN: each of spool's threads takes a share, with primitives that were
// made for one thread.

#include <spool/backends/cpu/convolution/convolution.h>
#include <spool/backends/cpu/convolution/convolution_split.h>
#include <spool/backends/cpu/onednn.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/fork.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <vector>

namespace spool::detail::cpu {
namespace {

using Pass = kernel::Convolution::Pass;
using Layout = dnnl::memory::format_tag;

using Type = dnnl::memory::data_type;

/// The address of an element of an operand.
std::byte* element_at(const View& operand, int64_t index) {
  return operand.data + index * element_size(operand.dtype);
}

dnnl::memory memory_at(const dnnl::memory::desc& layout, void* data) {
  return {layout, onednn::engine(), data};
}

/// Some channels of a block's pixels. oneDNN's fast kernels take only dense operands, so unless
/// these are all the channels, `data` is a copy.
class DenseSlice {
 public:
  DenseSlice(const View& operand, int64_t first_pixel, int64_t images, Extent size,
             Channels channels)
      : stride_(operand.shape[1] * element_size(operand.dtype)),
        length_(channels.count * element_size(operand.dtype)),
        pixels_(images * size[0] * size[1]),
        source_(element_at(operand, first_pixel * operand.shape[1] + channels.first)),
        copy_(is_copy() ? pixels_ * length_ : 0) {}

  std::byte* data() const { return is_copy() ? copy_.data() : source_; }
  void load() const {
    if (is_copy()) copy_runs(copy_.data(), length_, source_, stride_, pixels_, length_);
  }
  void store() const {
    if (is_copy()) copy_runs(source_, stride_, copy_.data(), length_, pixels_, length_);
  }

 private:
  bool is_copy() const { return length_ != stride_; }

  // In bytes.
  int64_t stride_;
  int64_t length_;
  int64_t pixels_;
  std::byte* source_;
  Scratch<std::byte> copy_;
};

/// Where a weight and its bias are, or their gradients.
struct Weights {
  static Weights of(const ConvolutionCall& call) {
    return {call.weight->data, call.bias != nullptr ? call.bias->as<float>() : nullptr};
  }

  Weights slice(const ConvolutionCall& call, const Share& share) const {
    const int64_t area = call.kernel.height.size * call.kernel.width.size;
    const int64_t column = call.kernel.groups == 1 ? share.x.first : 0;
    const int64_t first = (share.y.first * call.weight->shape[1] + column) * area;
    return {weight + first * element_size(call.weight->dtype),
            bias != nullptr ? bias + share.y.first : nullptr};
  }

  std::byte* weight;
  /// May be null.
  float* bias;
};

/// Room for a term of the weight's and the bias's gradients, on some output channels.
class Term {
 public:
  Term(const ConvolutionCall& call, int64_t channels)
      : row_(call.weight->numel / call.weight->shape[0]),
        memory_(channels * (row_ + 1)),
        weights_{reinterpret_cast<std::byte*>(memory_.data()),
                 call.bias != nullptr ? &memory_[channels * row_] : nullptr} {}

  Weights weights() const { return weights_; }

  /// Adds the channels from `begin` to `end`.
  void add_to(Weights total, int64_t begin, int64_t end) const {
    add(reinterpret_cast<float*>(total.weight), memory_.data(), begin * row_, end * row_);
    if (total.bias != nullptr) add(total.bias, weights_.bias, begin, end);
  }

 private:
  static void add(float* total, const float* term, int64_t begin, int64_t end) {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) total[i] += term[i];
  }

  int64_t row_;
  Scratch<float> memory_;
  Weights weights_;
};

/// A primitive, and the working memory that it asks for.
class Primitive {
 public:
  Primitive() = default;
  explicit Primitive(const dnnl::primitive_desc_base& plan)
      : primitive_(plan.get()), scratchpad_(plan.scratchpad_desc()) {}

  void run(std::unordered_map<int, dnnl::memory> arguments) const {
    const Scratch<std::byte> scratch(static_cast<int64_t>(scratchpad_.get_size()));
    arguments.emplace(DNNL_ARG_SCRATCHPAD, memory_at(scratchpad_, scratch.data()));
    dnnl::stream stream(onednn::engine());
    primitive_.execute(stream, arguments);
    stream.wait();
  }

 private:
  dnnl::primitive primitive_;
  dnnl::memory::desc scratchpad_;
};

/// One pass over the blocks of one geometry and width of slice, ready to run on any thread.
class BlockPass {
 public:
  BlockPass(const ConvolutionCall& call, const Share& share, const ImageBlock::Geometry& geometry)
      : kernel_(call.kernel),
        geometry_(geometry),
        x_channels_(share.x.count),
        y_channels_(share.y.count) {
    const int64_t groups = std::max<int64_t>(1, kernel_.groups * y_channels_ / call.y->shape[1]);
    const kernel::Slide& down = kernel_.height;
    const kernel::Slide& across = kernel_.width;

    dnnl::memory::dims weight = {y_channels_ / groups, x_channels_ / groups, down.size,
                                 across.size};
    dnnl::memory::dims strides = {call.weight->numel / call.weight->shape[0],
                                  down.size * across.size, across.size, 1};
    if (groups > 1) {
      weight.insert(weight.begin(), groups);
      strides.insert(strides.begin(), call.weight->numel / kernel_.groups);
    }
    const Type type = call.x->dtype == bfloat16 ? Type::bf16 : Type::f32;
    const auto describe = [&](const dnnl::memory::dims& dims, Layout layout) {
      return dnnl::memory::desc(dims, type, layout);
    };
    plain_weight_ = {weight, type, strides};

    const Extent x_size = subsamples_x() ? geometry.y_size : geometry.x_size;
    const Extent y_size = geometry.y_size;
    const auto dims = [](const Extent& pair) { return dnnl::memory::dims{pair[0], pair[1]}; };
    shape_ = {describe({geometry.images, x_channels_, x_size[0], x_size[1]}, Layout::nhwc),
              describe(weight, Layout::any),
              call.bias != nullptr ? dnnl::memory::desc({y_channels_}, Type::f32, Layout::x)
                                   : dnnl::memory::desc(),
              describe({geometry.images, y_channels_, y_size[0], y_size[1]}, Layout::nhwc),
              dims(subsamples_x() ? Extent{1, 1} : Extent{down.stride, across.stride}),
              {down.dilation - 1, across.dilation - 1},
              dims(geometry.padding_before),
              dims(geometry.padding_after)};
    if (kernel_.pass == Pass::forward) {
      const auto plan = onednn::convolution_forward(shape_);
      adopt(plan, plan.weights_desc());
    } else if (kernel_.pass == Pass::backward_data) {
      const auto plan = onednn::convolution_backward_data(shape_);
      adopt(plan, plan.weights_desc());
    } else {
      const auto plan = onednn::convolution_backward_weights(shape_);
      adopt(plan, plan.diff_weights_desc());
    }
  }

  bool fits(const Share& share, const ImageBlock::Geometry& geometry) const {
    return geometry == geometry_ && share.x.count == x_channels_ && share.y.count == y_channels_;
  }

  /// `x` and `y` are dense, and the weight has the strides of the whole call's.
  void run(void* x, Weights weights, void* y) const {
    const bool for_weight = kernel_.pass == Pass::backward_weight;
    const Scratch<float> sampled =
        subsamples_x() ? subsample(static_cast<float*>(x)) : Scratch<float>(0);
    const Scratch<std::byte> blocked_bytes(static_cast<int64_t>(blocked_weight_.get_size()));
    const dnnl::memory plain = memory_at(plain_weight_, weights.weight);
    const dnnl::memory blocked = memory_at(blocked_weight_, blocked_bytes.data());
    std::unordered_map<int, dnnl::memory> arguments = {
        {kernel_.pass == Pass::backward_data ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
         memory_at(shape_.x, subsamples_x() ? sampled.data() : x)},
        {for_weight ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, blocked},
        {kernel_.pass == Pass::forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, memory_at(shape_.y, y)}};
    if (weights.bias != nullptr) {
      arguments.emplace(for_weight ? DNNL_ARG_DIFF_BIAS : DNNL_ARG_BIAS,
                        memory_at(shape_.bias, weights.bias));
    }
    if (!for_weight) reorder_.run({{DNNL_ARG_FROM, plain}, {DNNL_ARG_TO, blocked}});
    convolution_.run(std::move(arguments));
    if (for_weight) reorder_.run({{DNNL_ARG_FROM, blocked}, {DNNL_ARG_TO, plain}});
  }

 private:
  void adopt(const dnnl::primitive_desc& plan, const dnnl::memory::desc& blocked_weight) {
    convolution_ = Primitive(plan);
    blocked_weight_ = blocked_weight;
    const bool for_weight = kernel_.pass == Pass::backward_weight;
    reorder_ = Primitive(dnnl::reorder::primitive_desc(
        onednn::engine(), for_weight ? blocked_weight_ : plain_weight_, onednn::engine(),
        for_weight ? plain_weight_ : blocked_weight_, onednn::own_scratchpad()));
  }

  /// For the gradient of a strided 1 x 1 weight, oneDNN gathers the pixels of x that are used, and
  /// writes past its scratchpad if they have few channels. So it gets them already gathered.
  bool subsamples_x() const {
    return kernel_.pass == Pass::backward_weight && kernel_.height.size == 1 &&
           kernel_.width.size == 1 && std::max(kernel_.height.stride, kernel_.width.stride) > 1 &&
           geometry_.padding_before == Extent{} && geometry_.padding_after == Extent{};
  }

  Scratch<float> subsample(const float* x) const {
    const auto [x_rows, x_columns] = geometry_.x_size;
    const auto [rows, columns] = geometry_.y_size;
    Scratch<float> sampled(geometry_.images * rows * columns * x_channels_);
    for (int64_t row = 0; row < geometry_.images * rows; ++row) {
      const int64_t x_row = row / rows * x_rows + row % rows * kernel_.height.stride;
      copy_runs(&sampled[row * columns * x_channels_], x_channels_,
                x + x_row * x_columns * x_channels_, kernel_.width.stride * x_channels_, columns,
                x_channels_);
    }
    return sampled;
  }

  kernel::Convolution kernel_;
  ImageBlock::Geometry geometry_;
  int64_t x_channels_;
  int64_t y_channels_;
  onednn::ConvolutionShape shape_;
  dnnl::memory::desc plain_weight_;
  dnnl::memory::desc blocked_weight_;
  Primitive convolution_;
  Primitive reorder_;
};

/// The shares of one pass at one shape and thread count, with their primitives.
class Plan {
 public:
  Plan(const ConvolutionCall& call, int threads) : shares_(split_convolution(call, threads)) {
    const NoOpenMP one_thread;
    for (const Share& share : shares_) {
      for (const ImageBlock& block : share.blocks) {
        if (pass_for(share, block) != nullptr) continue;
        passes_.emplace_back(call, share, block.geometry);
      }
    }
  }

  void run(const ConvolutionCall& call) const {
    if (call.kernel.pass == Pass::backward_weight) return sum_weight_gradient(call);
    for_each_share([&](const Share& share) {
      const Weights weights = Weights::of(call).slice(call, share);
      for (const ImageBlock& block : share.blocks) run_block(call, share, block, weights);
    });
  }

 private:
  const BlockPass* pass_for(const Share& share, const ImageBlock& block) const {
    const auto found = std::find_if(passes_.begin(), passes_.end(), [&](const BlockPass& pass) {
      return pass.fits(share, block.geometry);
    });
    return found != passes_.end() ? &*found : nullptr;
  }

  template <class Body>
  void for_each_share(const Body& body) const {
    parallel_for(std::ssize(shares_), 1, [&](int64_t begin, int64_t end) {
      const NoOpenMP one_thread;
      std::for_each(shares_.begin() + begin, shares_.begin() + end, body);
    });
  }

  void run_block(const ConvolutionCall& call, const Share& share, const ImageBlock& block,
                 Weights weights) const {
    const DenseSlice x(*call.x, block.x_pixel, block.geometry.images, block.geometry.x_size,
                       share.x);
    const DenseSlice y(*call.y, block.y_pixel, block.geometry.images, block.geometry.y_size,
                       share.y);
    const Pass pass = call.kernel.pass;
    if (pass != Pass::backward_data) x.load();
    if (pass != Pass::forward) y.load();
    pass_for(share, block)->run(x.data(), weights, y.data());
    if (pass == Pass::backward_data) x.store();
    if (pass == Pass::forward) y.store();
  }

  /// The first part, and the first block of each, is written where the others are then added.
  void sum_weight_gradient(const ConvolutionCall& call) const {
    const int64_t channels = call.y->shape[1];
    std::vector<Term> later_parts;
    while (std::ssize(later_parts) < shares_.back().part) later_parts.emplace_back(call, channels);
    for_each_share([&](const Share& share) {
      const Weights part =
          share.part == 0 ? Weights::of(call) : later_parts[share.part - 1].weights();
      const Weights total = part.slice(call, share);
      run_block(call, share, share.blocks[0], total);
      for (size_t i = 1; i < share.blocks.size(); ++i) {
        const Term term(call, share.y.count);
        run_block(call, share, share.blocks[i], term.weights());
        term.add_to(total, 0, share.y.count);
      }
    });
    if (later_parts.empty()) return;
    const int64_t cost = call.weight->numel / channels * std::ssize(later_parts);
    parallel_for(channels, grain_for(cost), [&](int64_t begin, int64_t end) {
      for (const Term& part : later_parts) part.add_to(Weights::of(call), begin, end);
    });
  }

  std::vector<Share> shares_;
  std::vector<BlockPass> passes_;
};

/// Also held while primitives are made, which takes oneDNN's own locks.
constinit std::mutex cache_mutex;
[[maybe_unused]] const int cache_survives_fork = hold_during_fork<cache_mutex>();

/// An LRU cache of plans.
class PlanCache {
 public:
  std::shared_ptr<const Plan> get(const ConvolutionCall& call, int threads) {
    const Key key = key_of(call, threads);
    const std::lock_guard lock(cache_mutex);
    auto entry = std::find_if(entries_.begin(), entries_.end(),
                              [&](const Entry& each) { return each.key == key; });
    if (entry == entries_.end()) {
      const Entry fresh = {key, std::make_shared<Plan>(call, threads)};
      if (entries_.size() == capacity) {
        entries_.erase(std::min_element(
            entries_.begin(), entries_.end(),
            [](const Entry& a, const Entry& b) { return a.last_use < b.last_use; }));
      }
      entry = entries_.insert(entries_.end(), fresh);
    }
    entry->last_use = ++uses_;
    return entry->plan;
  }

 private:
  static constexpr size_t capacity = 256;
  using Key = std::array<int64_t, 18>;
  struct Entry {
    Key key;
    std::shared_ptr<const Plan> plan;
    int64_t last_use = 0;
  };

  static Key key_of(const ConvolutionCall& call, int threads) {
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
            element_size(call.x->dtype),
            static_cast<int64_t>(call.kernel.pass),
            call.bias != nullptr ? 1 : 0,
            threads};
  }

  std::vector<Entry> entries_;
  int64_t uses_ = 0;
};

}  // namespace

void convolve_with_onednn(const char* op, const ConvolutionCall& call) {
  // Never destroyed, since another thread may still convolve while the process exits.
  static auto& cache = *new PlanCache;
  try {
    cache.get(call, available_threads())->run(call);
  } catch (const dnnl::error& error) {
    fail("{}: oneDNN failed on the images {} and the weight {}: {}", op, call.x->shape,
         call.weight->shape, error.what());
  }
}

}  // namespace spool::detail::cpu
