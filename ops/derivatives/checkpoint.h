#pragma once

// Gradient checkpointing, which saves memory by computing a function again in the backward pass.

#include <spool/ops/derivatives/derivatives.h>

#include <type_traits>
#include <utility>
#include <vector>

namespace spool {

namespace detail {
using Recomputable = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;
std::vector<Tensor> run_checkpointed(Recomputable function, const std::vector<Tensor>& inputs);

inline std::vector<Tensor> as_tensors(Tensor only) { return {std::move(only)}; }
inline std::vector<Tensor> as_tensors(std::vector<Tensor> many) { return many; }
}  // namespace detail

/// `function(inputs...)`, which gives a Tensor or a std::vector<Tensor>. The tape keeps the inputs
/// and nothing that the function makes: backward calls it again, with the same random draws and
/// Autocast. It is copied, and what it refers to must last until then, and be unchanged.
template <class Function, std::convertible_to<Tensor>... Tensors>
auto checkpoint(Function function, const Tensors&... inputs) {
  auto of_list = [function = std::move(function)](const std::vector<Tensor>& given) mutable {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return detail::as_tensors(function(given[I]...));
    }
    (std::index_sequence_for<Tensors...>());
  };
  std::vector<Tensor> results = detail::run_checkpointed(std::move(of_list), {Tensor(inputs)...});
  if constexpr (std::is_convertible_v<
                    std::invoke_result_t<Function&,
                                         std::conditional_t<true, const Tensor&, Tensors>...>,
                    Tensor>) {
    return results[0];
  } else {
    return results;
  }
}

/// Whether this thread is in a checkpointed function's second run, which should update no state.
bool is_recomputing();

}  // namespace spool
