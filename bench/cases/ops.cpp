// The groups that time one op or one expression: small, large and gemm.

#include "../harness.h"

namespace bench {
namespace {

/// States that a step reads this share of `x`.
Tensor operand(const Tensor& x, double share = 1) {
  stated_work.bytes_read += share * static_cast<double>(x.numel() * x.element_size());
  return x;
}

Tensor operand(const Sizes& shape) { return operand(input(scaled(shape))); }

template <class Op>
Case unary(const char* name, const Sizes& shape, Op op) {
  return {name, [=] { return [op, a = operand(shape)] { return op(a); }; }};
}

template <class Op>
Case binary(const char* name, const Sizes& left, const Sizes& right, Op op) {
  return {name, [=] {
            const Tensor a = operand(left);
            return [op, a, b = operand(right)] { return op(a, b); };
          }};
}

/// For a case whose second operand is made from the first.
template <class Derive, class Op>
Case derived(const char* name, const Sizes& shape, Derive derive, Op op, double share_read = 1) {
  return {name, [=] {
            const Tensor a = operand(input(scaled(shape)), share_read);
            return [op, a, b = operand(derive(a))] { return op(a, b); };
          }};
}

/// For a product whose right operand is square.
template <class Op>
Case multiplied(const char* name, const Sizes& left, const Sizes& right, Op op) {
  return {name, [=] {
            const Tensor a = operand(left);
            state_products(a.numel(), a.size(-1));
            return [op, a, b = operand(right)] { return op(a, b); };
          }};
}

using T = const Tensor&;
const Sizes tiny = {4, 4};
const Sizes square = {2048, 2048};
const Sizes short_rows = {2048 * 2048 / 10, 10};
const Sizes gemm = {1024, 1024};
/// n draws from n rows miss 1 / e of them.
constexpr double share_of_rows_drawn = 0.63;

const auto add = [](T a, T b) { return a + b; };
const auto product = [](T a, T b) { return lib::matmul(a, b); };
const auto positive = [](T a) { return a > 0; };
const auto any_row = [](T a) { return indices({a.size(0)}, a.size(0)); };

const Case cases[] = {
    binary("small/add", tiny, tiny, add),
    unary("small/times a scalar", tiny, [](T a) { return a * 2.5; }),
    unary("small/row view", tiny, [](T a) { return a[2]; }),
    unary("small/transpose", tiny, [](T a) { return a.transpose(0, 1); }),
    unary("small/sum", tiny, [](T a) { return a.sum(); }),
    binary("small/matmul", tiny, tiny, product),

    binary("large/add 64K", {1 << 16}, {1 << 16}, add),
    binary("large/add 4M", {1 << 22}, {1 << 22}, add),
    binary("large/add 16M", {1 << 24}, {1 << 24}, add),
    {"large/(a*b+c)*0.5-a",
     [] {
       const Tensor a = operand(square);
       const Tensor b = operand(square);
       return [a, b, c = operand(square)] { return (a * b + c) * 0.5 - a; };
     }},
    binary("large/row broadcast", square, {2048}, add),
    binary("large/add a transpose", square, square, [](T a, T b) { return a + b.t(); }),
    unary("large/copy a transpose", square, [](T a) { return a.t().contiguous(); }),
    unary("large/exp", square, [](T a) { return lib::exp(a); }),
    unary("large/tanh", square, [](T a) { return lib::tanh(a); }),
    binary("large/compare", square, square, [](T a, T b) { return a > b; }),
    {"large/where",
     [] {
       const Tensor mask = operand(input(scaled(square)) > 0);
       const Tensor a = operand(square);
       return [mask, a, b = operand(square)] { return lib::where(mask, a, b); };
     }},
    {"large/uint8 to float",
     [] {
       return [a = operand(indices(scaled(square), 256).to(uint8))] { return a.to(float32); };
     }},
    unary("large/sum", square, [](T a) { return a.sum(); }),
    unary("large/sum down", square, [](T a) { return a.sum(0); }),
    unary("large/sum across", square, [](T a) { return a.sum(1); }),
    unary("large/argmax", square, [](T a) { return a.argmax(1); }),
    unary("large/var", square, [](T a) { return a.var(Sizes{1}); }),
    unary("large/softmax", square, [](T a) { return a.softmax(1); }),
    binary("large/cat", square, square,
           [](T a, T b) {
             return lib::cat({a, b}, 1);
           }),
    derived(
        "large/index_select rows", square, any_row, [](T a, T i) { return a.index_select(0, i); },
        share_of_rows_drawn),
    derived("large/index_select columns", square, any_row,
            [](T a, T i) { return a.index_select(1, i); }),
    derived("large/mask select", square, positive,
            [](T a, T m) { return lib::masked_select(a, m); }),
    unary("large/cumsum down", square, [](T a) { return a.cumsum(0); }),
    unary("large/cumsum across", square, [](T a) { return a.cumsum(1); }),
    {"large/randn",
     [] {
       return [shape = scaled(square)] { return lib::randn(shape, table::options_for(float32)); };
     },
     Result::norm_only},
    unary("large/sum rows of 10", short_rows, [](T a) { return a.sum(1); }),
    unary("large/softmax rows of 10", short_rows, [](T a) { return a.softmax(1); }),
    // The values are distinct, since libtorch's default sort may put ties in any order.
    {"large/argsort 256K",
     [] {
       const Tensor scattered =
           placed(lib::remainder(lib::arange(sized(1 << 18)) * 2654435761, 1 << 24));
       return [a = operand(scattered.to(float32) / (1 << 23) - 1)] { return a.argsort(); };
     }},

    multiplied("gemm/1024", gemm, gemm, product),
    multiplied("gemm/1024 transposed", gemm, gemm, [](T a, T b) { return lib::matmul(a, b.t()); }),
    multiplied("gemm/vector times matrix", {1024}, gemm, product),
    multiplied("gemm/64 batches of 64", {64, 64, 64}, {64, 64, 64}, product),
    multiplied("gemm/64", {64, 64}, {64, 64}, product),
    {"gemm/1024 float64",
     [] {
       const Tensor a = operand(input(scaled(gemm)).to(float64));
       state_products(a.numel(), a.size(1));
       return [a, b = operand(input(scaled(gemm)).to(float64))] { return lib::matmul(a, b); };
     }},
};

}  // namespace

void add_large_products() {
  const Sizes large = {4096, 4096};
  multiplied("gemm/4096", large, large, product);
  multiplied("gemm/4096 transposed", large, large, [](T a, T b) { return lib::matmul(a, b.t()); });
  multiplied("gemm/32 batches of 512", {32, 512, 512}, {32, 512, 512}, product);
}

}  // namespace bench
