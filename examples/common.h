#pragma once

// What the examples with published models share.

#include <spool/spool.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <string>

namespace sp = spool;
namespace nn = spool::nn;
using sp::Tensor;

/// Causal attention that keeps the keys and values of the tokens so far, so that a new token costs
/// one position's work.
class CachedAttention {
 public:
  /// The number of tokens so far.
  int64_t past() const { return past_; }

  /// From [heads, tokens, size] for some more tokens to [tokens, heads * size]. `k` and `v` may
  /// have fewer heads than `q`.
  Tensor operator()(const Tensor& q, const Tensor& k, const Tensor& v) {
    const int64_t total = past_ + q.size(1);
    sp::AttentionOptions options = {.is_causal = past_ == 0, .enable_gqa = true};
    if (past_ > 0 && q.size(1) > 1) {
      options.attn_mask = sp::arange(total) <= sp::arange(past_, total).unsqueeze(1);
    }
    const Tensor y =
        sp::scaled_dot_product_attention(q, append(keys_, k), append(values_, v), options);
    past_ = total;
    return y.transpose(0, 1).flatten(1);
  }

 private:
  /// Writes `x` after the past tokens of `cache`, which doubles when it is full, and returns all.
  Tensor append(Tensor& cache, const Tensor& x) const {
    if (past_ == 0) return cache = x;
    const int64_t total = past_ + x.size(1);
    if (cache.size(1) < total) cache = sp::pad(cache, {0, 0, 0, total});
    cache.narrow(1, past_, x.size(1)).copy_(x);
    return cache.narrow(1, 0, total);
  }

  Tensor keys_, values_;
  int64_t past_ = 0;
};

/// Runs from its construction.
class Stopwatch {
 public:
  /// Prints a line such as "95.5 tokens a second" to the standard error.
  void print_rate(int64_t count, const char* what) const {
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start_;
    std::cerr << static_cast<double>(count) / seconds.count() << ' ' << what << " a second\n";
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

inline std::string read_file(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw sp::Error("cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// The exit status of a program that is `body`, which runs without gradients. It prints an error,
/// or `usage` if the arguments do not fit it.
template <class Body>
int run_example(const char* usage, bool arguments_fit, const Body& body) {
  if (!arguments_fit) {
    std::cerr << "usage: " << usage << '\n';
    return 2;
  }
  try {
    const sp::NoGrad no_grad;
    body();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
