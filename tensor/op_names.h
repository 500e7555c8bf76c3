#pragma once

// Each op here is declared in several forms, with PyTorch's meaning. For `exp` they are:
//   exp(x)  x.exp()      a new tensor
//   exp_(x)  x.exp_()    overwrites x
//   exp_out(out, x)      writes into `out`, which must have the result's shape

// The ops are public, and these macros are not.

// clang-format off
#define SPOOL_UNARY_OPS(X)                                                     \
  X(abs) X(neg) X(sign) X(square) X(sqrt) X(rsqrt) X(reciprocal)               \
  X(exp) X(expm1) X(log) X(log1p) X(log2) X(log10) X(erf)                      \
  X(sin) X(cos) X(tan) X(asin) X(acos) X(atan)                                 \
  X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh)                           \
  X(erfc) X(erfinv) X(lgamma) X(digamma)                                       \
  X(floor) X(ceil) X(round) X(trunc)                                           \
  X(sigmoid) X(relu) X(silu)                                                   \
  X(isnan) X(isinf) X(isfinite) X(logical_not) X(bitwise_not)

// These broadcast, and either operand may be a number.
#define SPOOL_BINARY_OPS(X)                                                    \
  X(add) X(sub) X(mul) X(div) X(pow) X(remainder) X(fmod) X(floor_divide)      \
  X(maximum) X(minimum) X(atan2) X(hypot) X(logaddexp) X(copysign) X(xlogy)    \
  X(eq) X(ne) X(lt) X(le) X(gt) X(ge)                                          \
  X(logical_and) X(logical_or) X(logical_xor)                                  \
  X(bitwise_and) X(bitwise_or) X(bitwise_xor)                                  \
  X(bitwise_left_shift) X(bitwise_right_shift)
// clang-format on
