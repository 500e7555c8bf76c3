#pragma once

// Note [Weight cache]
// Inference passes the same weights call after call, so a packed, transformed or widened form of
// one can be kept on its storage. A form is valid for one view at one version of the storage. It is
// made at the second request, so a weight that changes between calls never has one, and neither has
// one whose gradient is being recorded, nor exposed memory, which can change without a new version.

#include <spool/tensor/tensor.h>

#include <cstdint>
#include <functional>
#include <string_view>

namespace spool::detail {

/// All the forms together take no more than this. Once it is reached no more are kept: a model goes
/// through its weights in a cycle, so each would be evicted before its next use.
inline constexpr int64_t weight_cache_limit = int64_t{256} << 20;

/// The limit for the weights of products. They are most of a language model, which decodes without
/// any form, and packing takes only about a tenth of a product's time.
inline constexpr int64_t packed_product_limit = int64_t{32} << 20;

struct WeightForm {
  /// A literal that no other kind of form has.
  std::string_view name;
  /// Whatever its values depend on, other than the weight's view.
  Shape options;
  int64_t bytes = 0;
  /// It is kept only if all the forms then take no more than this.
  int64_t limit = weight_cache_limit;
  /// It is made at the first request, and in training too. Whoever asks for it must forget it.
  bool is_temporary = false;

  bool operator==(const WeightForm&) const = default;
};

/// The form of `weight` that `make` gives, or an undefined tensor if it is not kept. `make` runs
/// without recording and returns new memory, which nobody may write to afterwards. An op should
/// give the same bits with and without the form. Safe from several threads.
Tensor cached_form(const Tensor& weight, const WeightForm& form,
                   const std::function<Tensor()>& make);

/// For a use of `weight` that has no need of its forms of this name. It frees them, and the next
/// request is a first one.
void forget_forms(const Tensor& weight, std::string_view name);
/// The same for every weight.
void forget_forms(std::string_view name);

int64_t weight_cache_bytes();
void empty_weight_cache();

}  // namespace spool::detail
