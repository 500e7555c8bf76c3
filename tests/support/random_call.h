#pragma once

#include <string>
#include <vector>

#include "tests/support/row_data.h"

namespace spool::test {

/// One call of a row's op, with a random dtype, layouts, thread count, form and backward pass.
///
/// Its result is compared with the row's reference. Its gradients are compared with those of a
/// recorded float64 pass over contiguous operands on one thread, where fused ops use their composed
/// rules. In a float64 call that pass is itself compared with the slope of the reference.
class RandomCall {
 public:
  RandomCall(const Row& row, Sample sample, Sampler& sampler);

  std::string description() const;
  /// Makes the call. Empty if all is well.
  std::string find_problem();

 private:
  enum class Form { plain, temporaries, in_place, out };
  enum class Pass { fresh, onto_existing_gradients, through_two_uses, recorded };

  std::string check_without_gradients(const Arrays& inputs, const Array& expected);
  std::string check_with_gradients(const Arrays& inputs, const Array& expected);
  int64_t largest_input() const;
  /// At most how many equal terms a sum has.
  int64_t equal_terms() const { return values_ == Values::repeating ? largest_input() : 0; }
  Tensors operands(const Arrays& inputs) const;
  Tensor call(Tensors operands, const Array& expected) const;
  std::string check_result(const Tensor& result, const Array& expected) const;
  Arrays float64_gradients(const Arrays& inputs, const Array& seed) const;
  std::string check_slope(const Arrays& inputs, const Array& result, const Array& seed,
                          const Arrays& gradients);

  const Row& row_;
  Sample sample_;
  Sampler& sampler_;
  DType dtype_;
  Values values_;
  int threads_;
  Form form_ = Form::plain;
  Pass pass_;
  std::vector<Layout> layouts_;
  /// Of the seed, the `_out` form's target and the existing gradients.
  Layout result_layout_;
  /// The inputs that require grad.
  std::vector<size_t> variables_;
};

}  // namespace spool::test
