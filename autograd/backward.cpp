#include <spool/autograd/autocast_state.h>
#include <spool/autograd/backward.h>
#include <spool/autograd/entry.h>
#include <spool/autograd/exposure.h>
#include <spool/autograd/gradient_guard.h>
#include <spool/autograd/gradient_sum.h>
#include <spool/autograd/history.h>
#include <spool/autograd/parts.h>
#include <spool/autograd/streaming_backward.h>
#include <spool/autograd/view_tracer.h>
#include <spool/runtime/nan_guard.h>
#include <spool/runtime/profiler/collector.h>
#include <spool/tensor/errors/context.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace spool {
namespace detail {

constinit thread_local std::optional<DType> narrow_dtype;

namespace {

/// An output of an entry. These sort into the order of replay: the latest entry first.
struct OutputKey {
  Entry* entry;
  int32_t output;

  bool operator<(const OutputKey& other) const {
    if (entry == other.entry) return output < other.output;
    if (entry->sequence() != other.entry->sequence()) {
      return entry->sequence() > other.entry->sequence();
    }
    return std::less<>()(entry, other.entry);
  }
};

/// Space for one entry's gradients or saved values, on the stack if there are few.
class TensorBuffer {
 public:
  explicit TensorBuffer(size_t count) : heap_(count > std::size(inline_) ? count : 0) {}
  Tensor* data() { return heap_.empty() ? inline_ : heap_.data(); }

 private:
  Tensor inline_[5];
  std::vector<Tensor> heap_;
};

Tensor run_hooks(const Output& output, Tensor grad) {
  const BackwardLabel label("hook");
  std::unique_lock lock(output.hooks->mutex);
  const std::vector hooks(output.hooks->list.begin(), output.hooks->list.end());
  lock.unlock();
  // A hook may write to its argument, which must not reach other gradients or the caller's seed.
  if (!hooks.empty() && !is_sole_owner(grad)) grad = grad.clone();
  for (const auto& hook : hooks) {
    Tensor replacement = (*hook)(grad);
    if (!replacement.defined()) continue;
    grad = rounded(fit_gradient("a hook", std::move(replacement), output), output.dtype);
  }
  return grad;
}

}  // namespace

/// One backward pass. Its state is its own, so passes may nest, and run on several threads at once.
class Pass {
 public:
  Pass(const char* op, std::optional<bool> retain_graph, bool create_graph)
      : op_(op),
        retains_(retain_graph.value_or(create_graph)),
        mode_(create_graph),
        guard_(launches_refuse_nan ? std::make_unique<GradientGuard>(op) : nullptr) {}

  void start_from(const Tensor& output, const Tensor& seed) {
    if (!output.defined()) fail("{}: the tensor is undefined; give the result of an op", op_);
    const TensorImpl& impl = current(output);
    if (!impl.entry) {
      fail(
          "{}: the tensor does not require grad, so it has no tape; call requires_grad_() on an "
          "input first, compute outside NoGrad, and take a gradient that is to be differentiated "
          "with create_graph",
          op_);
    }
    if (!seed.defined() && impl.numel != 1) {
      fail(
          "{}: a non-scalar tensor, here of shape {}, needs a seed gradient; pass one of that "
          "shape (to grad, in grad_outputs), or reduce the tensor to a scalar with sum() or mean()",
          op_, impl.shape);
    }
    if (is_complex(impl.dtype) && !seed.defined()) {
      fail(
          "{}: a {} tensor needs a seed gradient; pass one, or make the loss real, as with abs() "
          "or real()",
          op_, impl.dtype);
    }
    if (seed.defined() && seed.is_complex() && !is_complex(impl.dtype)) {
      fail("{}: the seed is {} but the tensor is {}; give a real seed", op_, seed.dtype(),
           impl.dtype);
    }
    if (seed.defined() && (impl_of(seed).shape != impl.shape || seed.device() != impl.device)) {
      fail("{}: the seed has shape {} on {}; give one of the output's shape {} on {}", op_,
           seed.shape(), seed.device(), impl.shape, impl.device);
    }
    const Output& target = impl.entry->outputs()[impl.output];
    const BackwardLabel label("seed");
    roots_.push_back(impl.entry);
    if (guard_) guard_->check_seed(seed);
    pending_[{impl.entry.get(), impl.output}].add(
        target, seed.defined() ? fit_gradient(op_, seed, target) : constant_gradient(target, 1));
  }

  /// Makes the pass collect these gradients, and replay only the entries that lead to them.
  void restrict_to(TensorList inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TensorImpl& impl = current(inputs[i]);
      if (!impl.entry) {
        fail("{}: input {} does not require grad; call requires_grad_() on it before using it", op_,
             i);
      }
      collected_[{impl.entry.get(), impl.output}];
      leads_to_input_[impl.entry.get()] = true;
      if (impl.entry->kind() == Entry::Kind::view) tracer().stop_at(*impl.entry);
    }
    is_restricted_ = true;
    mark_paths();
  }

  const Tensor& collected(const Tensor& input) {
    return collected_.at({impl_of(input).entry.get(), impl_of(input).output});
  }
  void release_collected() { collected_.clear(); }
  bool reaches(const Tensor& input) const {
    return reached_.contains({impl_of(input).entry.get(), impl_of(input).output});
  }

  /// Replays the entries whose sequence numbers are `last` or above.
  void run(uint64_t last = 0) {
    while (!pending_.empty() && pending_.begin()->first.entry->sequence() >= last) {
      Entry& entry = *pending_.begin()->first.entry;
      TensorBuffer grads(entry.outputs().size());
      while (!pending_.empty() && pending_.begin()->first.entry == &entry) {
        const auto next = pending_.begin();
        grads.data()[next->first.output] = finish_gradient(next->first, next->second);
        pending_.erase(next);
      }
      const auto edges = entry.edges();
      if (std::any_of(edges.begin(), edges.end(),
                      [&](const Edge& edge) { return needs_grad(edge); })) {
        replay(entry, grads.data());
      }
    }
  }

  /// Takes a leaf's gradient out of the pass. It is undefined if there is none.
  Tensor take_leaf_gradient(Entry& leaf) {
    const auto found = pending_.extract({&leaf, 0});
    return found ? complete(found.key(), found.mapped(), false) : Tensor();
  }

  bool needs_grad(const Edge& edge) const {
    return edge.entry && (!is_restricted_ || leads_to_input_.at(edge.entry.get()));
  }

  void add_grad(const Entry& source, const Edge& edge, Tensor&& grad) {
    const Output& output = edge.target();
    if (!fits(grad, output)) grad = fit_gradient(source.name(), std::move(grad), output);
    if (guard_) guard_->check_rule_result(grad);
    sum_for(edge).add(output, std::move(grad));
  }

  void add_grad_to_window(const Edge& edge, const Shape& strides, const Window& window,
                          const Tensor& grad) {
    if (edge.entry->kind() != Entry::Kind::view ||
        is_complex(edge.target().dtype) != grad.is_complex()) {
      return sum_for(edge).add_to_window(edge.target(), strides, window, grad);
    }
    const Part part = tracer().to_source({&edge, strides, window});
    sum_for(*part.edge).add_to_window(part.edge->target(), part.strides, part.window, grad);
  }

  static const Edge& edge_of(const Step& step, size_t input) { return step.entry_.edges()[input]; }

  static Tensor gradient_so_far(Step& step, size_t input) {
    Pass& pass = step.pass_;
    const Edge& edge = edge_of(step, input);
    const Shape& shape = edge.target().shape;
    const Tensor* total = pass.total_for(edge);
    const Shape strides = total != nullptr ? dense_strides_like(shape, impl_of(*total).strides)
                                           : contiguous_strides(shape);
    Part part{&edge, strides, {shape, strides}};
    if (edge.entry->kind() == Entry::Kind::view) part = pass.tracer().to_source(std::move(part));
    return view_window(pass.sum_for(*part.edge).writable(part.edge->target(), part.strides),
                       part.window);
  }

  static const Tensor* private_gradient_so_far(Step& step, size_t input) {
    const Edge& edge = edge_of(step, input);
    if (grad_enabled || step.pass_.guard_ || is_half(edge.target().dtype)) return nullptr;
    const Tensor* total = step.pass_.total_for(edge);
    return total != nullptr && is_sole_owner(*total) ? total : nullptr;
  }

 private:
  GradientSum& sum_for(const Edge& edge) { return pending_[{edge.entry.get(), edge.output}]; }

  /// Null if the target of `edge` has no gradient yet.
  const Tensor* total_for(const Edge& edge) const {
    const auto found = pending_.find(OutputKey{edge.entry.get(), edge.output});
    return found != pending_.end() ? &found->second.so_far() : nullptr;
  }

  ViewTracer& tracer() { return tracer_ ? *tracer_ : tracer_.emplace(); }

  void mark_paths() {
    std::vector<Entry*> order;
    std::unordered_set<Entry*> seen;
    const auto visit = [&](Entry* entry) {
      if (seen.insert(entry).second) order.push_back(entry);
    };
    for (const auto& [key, sum] : pending_) {
      visit(key.entry);
      reached_.insert(key);
    }
    for (size_t next = 0; next < order.size(); ++next) {
      for (const Edge& edge : order[next]->edges()) {
        if (!edge.entry) continue;
        visit(edge.entry.get());
        const OutputKey key{edge.entry.get(), edge.output};
        if (collected_.contains(key)) reached_.insert(key);
      }
    }
    std::sort(order.begin(), order.end(),
              [](Entry* a, Entry* b) { return a->sequence() < b->sequence(); });
    for (Entry* entry : order) {
      bool leads = false;
      for (const Edge& edge : entry->edges()) leads |= needs_grad(edge);
      leads_to_input_[entry] |= leads;
    }
  }

  /// Takes an output's whole gradient through its hooks.
  Tensor complete(const OutputKey& key, GradientSum& sum, bool may_stay_wide) {
    const Output& output = key.entry->outputs()[key.output];
    const bool has_hooks = static_cast<bool>(output.hooks);
    Tensor grad = may_stay_wide && !has_hooks ? sum.take_unrounded() : sum.take_rounded(output);
    if (guard_) guard_->check_sum(*key.entry, grad, output.dtype);
    if (!has_hooks) return grad;
    grad = run_hooks(output, std::move(grad));
    if (guard_) guard_->check_hooked(*key.entry, grad);
    return grad;
  }

  /// Runs the hooks on an output's complete gradient, adds it to `grad()`, and returns it for the
  /// entry's rule.
  Tensor finish_gradient(const OutputKey& key, GradientSum& sum) {
    const Output& output = key.entry->outputs()[key.output];
    const bool only_moves = key.entry->kind() != Entry::Kind::op;
    if (!output.hooks && !output.slot && !is_restricted_ && !guard_) {
      return only_moves ? sum.take_unrounded() : sum.take_rounded(output);
    }
    GradSlot* const slot = is_restricted_ ? nullptr : output.slot.get();
    Tensor grad = complete(key, sum, only_moves || slot != nullptr);
    if (is_restricted_) {
      if (const auto found = collected_.find(key); found != collected_.end()) {
        found->second = rounded(grad, output.dtype);
      }
    }
    if (slot == nullptr) return grad;

    const BackwardLabel label("accumulate_grad");
    if (const auto refusal = slot->accumulate_error.lock()) throw Error(*refusal);
    accumulate_grad(*slot, key.entry->is_leaf() ? std::exchange(grad, {}) : grad);
    if (guard_) guard_->check_accumulated(*key.entry, *slot);
    if (only_moves || !grad.defined()) return grad;
    return rounded(std::move(grad), output.dtype);
  }

  void replay(Entry& entry, Tensor* grads) {
    const BackwardLabel label(entry.name());
    if (guard_) guard_->begin_step(entry);
    TensorBuffer saved(entry.saved().size());
    entry.unpack(saved.data(), retains_, grad_enabled, exposure_);
    Step step(*this, entry, grads, saved.data());
    try {
      entry.replay(step);
    } catch (OutOfMemory& error) {
      add_note(error, format_message("; in the derivative of {}", entry.origin().op));
      throw;
    }
  }

  const char* op_;
  bool retains_;
  GradMode mode_;
  /// A rule works in the dtypes that its op had.
  NoAutocast no_autocast_;
  /// Null outside DetectNan.
  std::unique_ptr<GradientGuard> guard_;
  ExposureCheck exposure_;
  std::optional<ViewTracer> tracer_;
  /// A hook may drop the caller's last handle to the graph.
  std::vector<Ref<Entry>, pool::StdAllocator<Ref<Entry>>> roots_;
  /// Leaves sort last, so an error on the way leaves every `grad()` of theirs as it was.
  std::map<OutputKey, GradientSum, std::less<>,
           pool::StdAllocator<std::pair<const OutputKey, GradientSum>>>
      pending_;

  bool is_restricted_ = false;
  std::map<OutputKey, Tensor> collected_;
  std::set<OutputKey> reached_;
  std::unordered_map<const Entry*, bool> leads_to_input_;
};

Tensor Step::take_grad(size_t output) {
  if (grads_[output].defined()) return std::move(grads_[output]);
  return constant_gradient(entry_.outputs()[output], 0);
}

std::vector<Tensor> Step::take_grads() {
  std::vector<Tensor> grads;
  for (size_t i = 0; i < entry_.outputs().size(); ++i) grads.push_back(take_grad(i));
  return grads;
}

bool Step::needs_grad(size_t input) const {
  return input < entry_.edges().size() && pass_.needs_grad(entry_.edges()[input]);
}

void Step::add_grad(size_t input, Tensor grad) {
  if (grad.defined() && needs_grad(input))
    pass_.add_grad(entry_, entry_.edges()[input], std::move(grad));
}

void Step::add_grads(Tensor grad) {
  if (entry_.edges().size() == 1) return add_grad(0, std::move(grad));
  add_grads(std::vector<Tensor>{std::move(grad)});
}

void Step::add_grads(std::vector<Tensor> grads) {
  if (grads.size() != entry_.edges().size()) {
    fail(
        "backward: the rule of {} gave {} gradient(s) for {} input(s); return one for each, "
        "undefined where there is none",
        entry_.origin().op, grads.size(), entry_.edges().size());
  }
  for (size_t i = 0; i < grads.size(); ++i) add_grad(i, std::move(grads[i]));
}

void Step::add_grad_to_window(size_t input, const Shape& strides, const Window& window,
                              const Tensor& grad) {
  if (needs_grad(input)) pass_.add_grad_to_window(entry_.edges()[input], strides, window, grad);
}

const Shape& input_shape(const Step& step, size_t input) {
  return Pass::edge_of(step, input).target().shape;
}

Tensor gradient_so_far(Step& step, size_t input) { return Pass::gradient_so_far(step, input); }

const Tensor* private_gradient_so_far(Step& step, size_t input) {
  return Pass::private_gradient_so_far(step, input);
}

void streaming_backward(const Tensor& output, const Tensor& seed, bool retain_graph,
                        TensorList leaves, const GradientReceiver& receive) {
  Pass pass("backward", retain_graph, false);
  pass.start_from(output, seed);
  for (const FirstUse& use : first_uses(output, leaves)) {
    pass.run(use.sequence);
    receive(use.index, pass.take_leaf_gradient(*use.leaf));
  }
  pass.run();
}

}  // namespace detail

void backward(const Tensor& output, const Tensor& seed, const BackwardOptions& options) {
  detail::Pass pass("backward", options.retain_graph, options.create_graph);
  pass.start_from(output, seed);
  pass.run();
}

void Tensor::backward(const Tensor& seed, const BackwardOptions& options) const {
  spool::backward(*this, seed, options);
}

std::vector<Tensor> grad(const Tensor& output, TensorList inputs, const GradOptions& options) {
  return grad(TensorList({output}), inputs, options);
}

std::vector<Tensor> grad(TensorList outputs, TensorList inputs, const GradOptions& options) {
  const std::vector<Tensor>& seeds = options.grad_outputs;
  if (!seeds.empty() && seeds.size() != outputs.size()) {
    detail::fail("grad: there are {} grad_outputs for {} output(s); give one for each",
                 seeds.size(), outputs.size());
  }
  detail::Pass pass("grad", options.retain_graph, options.create_graph);
  for (size_t i = 0; i < outputs.size(); ++i) {
    pass.start_from(outputs[i], seeds.empty() ? Tensor() : seeds[i]);
  }
  pass.restrict_to(inputs);
  for (size_t i = 0; i < inputs.size() && !options.allow_unused; ++i) {
    if (pass.reaches(inputs[i])) continue;
    detail::fail(
        "grad: the output does not depend on input {}; set allow_unused to get an undefined "
        "gradient for it",
        i);
  }
  pass.run();

  std::vector<Tensor> grads;
  for (const Tensor& input : inputs) grads.push_back(pass.collected(input));
  pass.release_collected();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    if (grads[i].defined()) {
      // The caller may write to it, so it must not be a seed, a broadcast view or another result.
      // Of the results that share memory, the last is left as its sole owner.
      if (!detail::is_sole_owner(grads[i])) grads[i] = grads[i].clone();
      detail::unlink_view(grads[i]);
    } else if (pass.reaches(input)) {
      grads[i] = detail::constant_gradient({input.shape(), input.device(), input.dtype()}, 0);
    }
  }
  return grads;
}

}  // namespace spool
