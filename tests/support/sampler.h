#pragma once

#include <initializer_list>

#include "tests/support/array.h"

namespace spool::test {

/// Draws the sizes and options of one random call.
class Sampler : public Random {
 public:
  /// The call's operands are to have at most about `most_elements` each.
  Sampler(uint64_t seed, int64_t most_elements);

  /// About how many elements the largest operand of this call should have.
  int64_t elements() const { return elements_; }

  int64_t most_elements() const { return most_elements_; }

  bool chance(double probability) { return uniform(0, 1) < probability; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }

  /// From `low` to `high`, or `low` if that is larger. Each order of magnitude is as likely as any
  /// other, and sizes at or beside the end of a vector or tile are favoured.
  int64_t size(int64_t low, int64_t high);
  /// `rank` sizes with a product of about `count`, or else `elements()`.
  Shape shape(int64_t rank, int64_t count);
  Shape shape(int64_t rank) { return shape(rank, elements_); }
  /// One of 1 to 4 axes.
  Shape shape() { return shape(integer(1, 4)); }
  /// A shape that broadcasts to `shape`.
  Shape broadcast_from(Shape shape);
  /// An axis, counted from either end.
  int64_t dim(int64_t rank) { return integer(-rank, rank - 1); }
  /// The numbers below `count`, in a random order.
  std::vector<int64_t> permutation(int64_t count);

 private:
  int64_t most_elements_;
  int64_t elements_;
};

}  // namespace spool::test
