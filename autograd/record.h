#pragma once

// How an op, spool's or a user's, puts its derivative on the tape:
//
//   Tensor cube(const Tensor& x) {
//     Tensor y = pow(x.detach(), 3);
//     return record("cube", y, {x}, saved(x),
//                   [](const Tensor& grad, const Tensor& x) { return grad * 3 * x * x; });
//   }
//
// A rule takes the result's gradient, optionally a `Wanted`, and then the saved tensors. It returns
// a Tensor for one input, or a std::vector<Tensor> with one for each. An undefined gradient means
// zero, and one of a broadcast shape or another dtype is summed and converted to fit its input.
//
// A rule must capture no Tensor: that would escape the check for overwritten values, lose higher
// derivatives, and could leak the graph. Written with ops, it can itself be differentiated.

#include <spool/autograd/grad_mode.h>
#include <spool/tensor/tensor.h>

#include <array>
#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

namespace spool {

namespace detail {

class Entry;
class Pass;
struct Window;

/// What a rule sees of the backward pass while its entry is replayed.
class Step {
 public:
  /// The gradient of an output, taken so that its buffer can be reused; zeros if none came.
  Tensor take_grad(size_t output = 0);
  std::vector<Tensor> take_grads();
  const Tensor& saved(size_t i) const { return saved_[i]; }
  bool needs_grad(size_t input) const;

  void add_grad(size_t input, Tensor grad);
  void add_grads(Tensor grad);
  void add_grads(std::vector<Tensor> grads);
  /// Adds `grad` to a part of an input's gradient, at a cost in proportion to that part. `window`
  /// lies in a tensor that has the input's shape and the given strides.
  void add_grad_to_window(size_t input, const Shape& strides, const Window& window,
                          const Tensor& grad);

 private:
  friend class Pass;
  Step(Pass& pass, Entry& entry, Tensor* grads, const Tensor* saved)
      : pass_(pass), entry_(entry), grads_(grads), saved_(saved) {}

  Pass& pass_;
  Entry& entry_;
  Tensor* grads_;
  const Tensor* saved_;
};

/// How to move, run and destroy a callable of `Step&`, which then lives inside its tape entry.
struct RuleType {
  size_t size;
  void (*move)(void* to, void* from);
  void (*run)(const void* rule, Step& step);
  void (*destroy)(void* rule);
};

template <class Rule>
inline constexpr RuleType rule_type = {
    sizeof(Rule), [](void* to, void* from) { new (to) Rule(std::move(*static_cast<Rule*>(from))); },
    [](const void* rule, Step& step) { (*static_cast<const Rule*>(rule))(step); },
    [](void* rule) { static_cast<Rule*>(rule)->~Rule(); }};

struct RuleRef {
  template <class Rule>
  requires std::is_invocable_v<const Rule&, Step&>
  explicit RuleRef(Rule& callable) : type(&rule_type<Rule>), rule(&callable) {
    static_assert(alignof(Rule) <= alignof(std::max_align_t));
  }
  const RuleType* type;
  void* rule;
};

Tensor record_one(const char* name, const Tensor& result, TensorList inputs, TensorList saved,
                  RuleRef rule);
std::vector<Tensor> record_many(const char* name, TensorList results, TensorList inputs,
                                TensorList saved, RuleRef rule);

template <size_t N>
struct Saved {
  std::array<TensorRef, N> refs;
  operator TensorList() const { return {refs.data(), N}; }
};

}  // namespace detail

/// Which inputs need a gradient in this pass: `wanted[0]` for the first.
class Wanted {
 public:
  explicit Wanted(const detail::Step& step) : step_(&step) {}
  bool operator[](size_t input) const { return step_->needs_grad(input); }

 private:
  const detail::Step* step_;
};

/// Whether an op on these tensors would be recorded. Undefined ones are ignored.
bool is_recording(TensorList inputs);

/// The tensors that a rule needs: inputs, results or others, and undefined ones too.
template <class... Tensors>
detail::Saved<sizeof...(Tensors)> saved(const Tensors&... tensors) {
  return {{detail::TensorRef(tensors)...}};
}

namespace detail {

template <class Rule, class Grad, size_t... I>
void run_rule(const Rule& rule, Step& step, Grad grad, std::index_sequence<I...>) {
  if constexpr (std::is_invocable_v<const Rule&, Grad, Wanted, decltype(step.saved(I))...>) {
    step.add_grads(rule(std::move(grad), Wanted(step), step.saved(I)...));
  } else {
    step.add_grads(rule(std::move(grad), step.saved(I)...));
  }
}

}  // namespace detail

/// Returns `result` as made from `inputs` by the op `name`, a string literal. Any history that
/// `result` had is replaced.
template <size_t N, class Rule>
[[nodiscard]] Tensor record(const char* name, const Tensor& result, TensorList inputs,
                            const detail::Saved<N>& values, Rule rule) {
  auto replay = [rule = std::move(rule)](detail::Step& step) {
    detail::run_rule(rule, step, step.take_grad(), std::make_index_sequence<N>());
  };
  return detail::record_one(name, result, inputs, values, detail::RuleRef(replay));
}

/// The same for an op with several results. The rule takes a std::vector<Tensor> of gradients, with
/// zeros for the results that were not used.
template <size_t N, class Rule>
[[nodiscard]] std::vector<Tensor> record_multiple(const char* name, TensorList results,
                                                  TensorList inputs, const detail::Saved<N>& values,
                                                  Rule rule) {
  auto replay = [rule = std::move(rule)](detail::Step& step) {
    detail::run_rule(rule, step, step.take_grads(), std::make_index_sequence<N>());
  };
  return detail::record_many(name, results, inputs, values, detail::RuleRef(replay));
}

}  // namespace spool
