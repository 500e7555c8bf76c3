#pragma once

// Recurrent layers. The input is [L, N, input_size], or [N, L, input_size] with `batch_first`, or
// [L, input_size] alone. With D directions, the output has D * hidden_size features for each step,
// and a state is [num_layers * D, N, hidden_size]. An undefined state means zeros.

#include <spool/nn/visitor.h>

#include <vector>

namespace spool::nn {

enum class RNNNonlinearity { tanh, relu };

struct RNNOptions {
  int64_t num_layers = 1;
  /// For RNN only.
  RNNNonlinearity nonlinearity = RNNNonlinearity::tanh;
  bool bias = true;
  bool batch_first = false;
  /// Applied between the layers while training.
  double dropout = 0;
  bool bidirectional = false;
};

/// The weights of one layer in one direction.
struct RNNWeights {
  Tensor weight_ih;
  Tensor weight_hh;
  Tensor bias_ih;
  Tensor bias_hh;
};

struct RNNResult {
  Tensor output;
  Tensor state;
};

struct LSTMState {
  Tensor h = {};
  Tensor c = {};
};

struct LSTMResult {
  Tensor output;
  LSTMState state;
};

}  // namespace spool::nn

namespace spool::detail {

class Recurrent {
 public:
  void visit(nn::Visitor& v);

  /// Layer by layer, the forward direction first.
  std::vector<nn::RNNWeights> weights;
  bool training = true;

 protected:
  /// From the inputs of all steps and the first state, the h after each step and the last c.
  using Cell = nn::LSTMState (*)(const nn::RNNWeights&, const Tensor& input, const nn::LSTMState&);

  Recurrent(const char* name, int64_t gates, int64_t input_size, int64_t hidden_size,
            const nn::RNNOptions& options);
  nn::LSTMResult run(Cell cell, bool with_c, const Tensor& x, const nn::LSTMState& state) const;

  nn::RNNOptions options_;

 private:
  int64_t directions() const { return options_.bidirectional ? 2 : 1; }
  Tensor first_state(const Tensor& given, const Tensor& steps, bool batched) const;

  const char* name_;
  int64_t input_size_;
  int64_t hidden_size_;
};

}  // namespace spool::detail

namespace spool::nn {

/// An Elman network: h = tanh(W_ih x + b_ih + W_hh h + b_hh).
struct RNN : detail::Recurrent {
  RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options = {});
  RNNResult operator()(const Tensor& x, const Tensor& state = {}) const;
};

/// Gated recurrent units, with the gates in the order reset, update, new.
struct GRU : detail::Recurrent {
  GRU(int64_t input_size, int64_t hidden_size, const RNNOptions& options = {});
  RNNResult operator()(const Tensor& x, const Tensor& state = {}) const;
};

/// Long short-term memory, with the gates in the order input, forget, cell, output.
struct LSTM : detail::Recurrent {
  LSTM(int64_t input_size, int64_t hidden_size, const RNNOptions& options = {});
  LSTMResult operator()(const Tensor& x, const LSTMState& state = {}) const;
};

}  // namespace spool::nn
