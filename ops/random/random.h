#pragma once

// Random tensors. One seed gives the same draws at any thread count and on any device. Each op has
// a form that takes a Generator; the others use `default_generator()`.

#include <spool/tensor/tensor.h>

#include <atomic>
#include <cstdint>

namespace spool {

class Generator;

namespace detail {
/// Reserves `count` blocks of the stream, and returns the first.
uint64_t take_blocks(Generator& generator, uint64_t count);
}  // namespace detail

/// A seed and a position in its stream. A copy continues independently from the same position.
/// Threads may draw from one generator at once.
class Generator {
 public:
  explicit Generator(uint64_t seed = 0) : seed_(seed) {}
  Generator(const Generator& other) noexcept { *this = other; }
  Generator& operator=(const Generator& other) noexcept;
  ~Generator() = default;

  /// Starts the stream of `seed` from its beginning.
  void manual_seed(uint64_t seed) { *this = Generator(seed); }
  uint64_t initial_seed() const { return seed_; }
  /// A small CPU tensor that can be saved with a checkpoint.
  Tensor get_state() const;
  /// Continues from where `get_state` was called.
  void set_state(const Tensor& state);

 private:
  friend uint64_t detail::take_blocks(Generator& generator, uint64_t count);

  std::atomic<uint64_t> seed_{0};
  std::atomic<uint64_t> position_{0};
};

/// The generator of the whole process. Until it is seeded, its draws differ from run to run.
Generator& default_generator();
/// Seeds the default generator.
void manual_seed(uint64_t seed);

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {});
Tensor rand(const Shape& shape, Generator& generator, const TensorOptions& options = {});
/// Normal with mean 0 and standard deviation 1.
Tensor randn(const Shape& shape, const TensorOptions& options = {});
Tensor randn(const Shape& shape, Generator& generator, const TensorOptions& options = {});
/// Normal with the given mean and standard deviation.
Tensor normal(double mean, double std, const Shape& shape, const TensorOptions& options = {});
Tensor normal(double mean, double std, const Shape& shape, Generator& generator,
              const TensorOptions& options = {});
/// Integers from `low` up to but not including `high`, int64 by default.
Tensor randint(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options = {});
Tensor randint(int64_t low, int64_t high, const Shape& shape, Generator& generator,
               const TensorOptions& options = {});
/// The same from 0.
Tensor randint(int64_t high, const Shape& shape);
// A template, so that the shape of `randint(0, 5, {})` is not taken for options.
Tensor randint(int64_t high, const Shape& shape, const std::same_as<TensorOptions> auto& options) {
  return randint(0, high, shape, options);
}

/// The integers from 0 to `n` - 1 in a random order, int64 by default.
Tensor randperm(int64_t n, const TensorOptions& options = {});
Tensor randperm(int64_t n, Generator& generator, const TensorOptions& options = {});

// These take the shape from `x`, and by default its dtype and device.
Tensor rand_like(const Tensor& x, const TensorOptions& options = {});
Tensor randn_like(const Tensor& x, const TensorOptions& options = {});
Tensor randint_like(const Tensor& x, int64_t low, int64_t high, const TensorOptions& options = {});

/// 1 with each element's probability, and otherwise 0.
Tensor bernoulli(const Tensor& probabilities, Generator& generator = default_generator());
/// `num_samples` int64 positions drawn in proportion to `weights`, a vector or a matrix of rows.
Tensor multinomial(const Tensor& weights, int64_t num_samples, Flag replacement = false,
                   Generator& generator = default_generator());
/// A Poisson count for each of `rates`, in their dtype.
Tensor poisson(const Tensor& rates, Generator& generator = default_generator());

// These overwrite `x`, and return it.
Tensor uniform_(const Tensor& x, double from = 0, double to = 1,
                Generator& generator = default_generator());
Tensor normal_(const Tensor& x, double mean = 0, double std = 1,
               Generator& generator = default_generator());
Tensor bernoulli_(const Tensor& x, double p = 0.5, Generator& generator = default_generator());

/// Zeroes each element with probability `p` and scales the rest by 1 / (1 - `p`). Unless
/// `training`, it returns `x` itself.
Tensor dropout(const Tensor& x, double p = 0.5, Flag training = true,
               Generator& generator = default_generator());

}  // namespace spool
