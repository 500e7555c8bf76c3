// What each elementwise op computes: its name, its Types and Flags, its parameters and its value.
// V is one number on a GPU and a vector on the CPU, and T is the type of a lane. Both sides of `?:`
// may be computed. The functions are the primitives of formulas.h, and those that
// formula_definitions.inc builds on them.

// clang-format off
SPOOL_FORMULA(Identity, numbers | signless | exact, (V x), x)
SPOOL_FORMULA(One, numbers | signless, (V /*x*/), number<V>(1))
SPOOL_FORMULA(Abs, numbers | exact, (V x), abs(x))
SPOOL_FORMULA(Neg, numbers | signless | exact, (V x), negate(x))
SPOOL_FORMULA(Sign, numbers | exact, (V x), sign(x))
SPOOL_FORMULA(Square, numbers | signless, (V x), square(x))
SPOOL_FORMULA(Cube, numbers | signless, (V x), times(square(x), x))
SPOOL_FORMULA(FourthPower, numbers | signless, (V x), square(square(x)))
SPOOL_FORMULA(Sqrt, floats, (V x), sqrt(x))
SPOOL_FORMULA(Rsqrt, floats, (V x), 1 / sqrt(x))
SPOOL_FORMULA(Reciprocal, floats, (V x), 1 / x)
SPOOL_FORMULA(InverseSquare, floats, (V x), square(1 / x))
SPOOL_FORMULA(Exp, floats, (V x), exp(x))
SPOOL_FORMULA(Tanh, floats, (V x), tanh(x))
SPOOL_FORMULA(Expm1, floats | costly, (V x), expm1(x))
SPOOL_FORMULA(Log, floats | costly, (V x), log(x))
SPOOL_FORMULA(Log1p, floats | costly, (V x), log1p(x))
SPOOL_FORMULA(Log2, floats | costly, (V x), log2(x))
SPOOL_FORMULA(Log10, floats | costly, (V x), log10(x))
SPOOL_FORMULA(Erf, floats | costly, (V x), erf(x))
SPOOL_FORMULA(Erfc, floats | costly, (V x), complementary_error(x))
SPOOL_FORMULA(Erfinv, floats | costly, (V x), inverse_error(x))
SPOOL_FORMULA(Lgamma, floats | costly, (V x), log_gamma(x))
SPOOL_FORMULA(Digamma, floats | costly, (V x), digamma(x))
SPOOL_FORMULA(Sin, floats | costly, (V x), sin(x))
SPOOL_FORMULA(Cos, floats | costly, (V x), cos(x))
SPOOL_FORMULA(Tan, floats | costly, (V x), tan(x))
SPOOL_FORMULA(Asin, floats | costly, (V x), asin(x))
SPOOL_FORMULA(Acos, floats | costly, (V x), acos(x))
SPOOL_FORMULA(Atan, floats | costly, (V x), atan(x))
SPOOL_FORMULA(Sinh, floats | costly, (V x), sinh(x))
SPOOL_FORMULA(Cosh, floats | costly, (V x), cosh(x))
SPOOL_FORMULA(Asinh, floats | costly, (V x), asinh(x))
SPOOL_FORMULA(Acosh, floats | costly, (V x), acosh(x))
SPOOL_FORMULA(Atanh, floats | costly, (V x), atanh(x))
SPOOL_FORMULA(Floor, numbers | signless | exact, (V x), round_down(x))
SPOOL_FORMULA(Ceil, numbers | signless | exact, (V x), round_upward(x))
SPOOL_FORMULA(Round, numbers | signless | exact, (V x), round_to_even(x))
SPOOL_FORMULA(Trunc, numbers | signless | exact, (V x), round_to_zero(x))
SPOOL_FORMULA(Sigmoid, floats, (V x), sigmoid(x))
SPOOL_FORMULA(Relu, numbers | exact, (V x), x < 0 ? V{} : x)
SPOOL_FORMULA(Silu, floats, (V x), x / (1 + exp(-x)))
SPOOL_FORMULA(Gelu, floats, (V x), x * normal_cdf(x))
SPOOL_FORMULA(GeluTanh, floats, (V x), x * sigmoid(x * gelu_factor(x, 1)))
SPOOL_FORMULA(Not, bits | signless, (V x), complement(x))

SPOOL_FORMULA(IsZero, numbers | predicate | signless, (V x), x == 0)
SPOOL_FORMULA(IsNan, numbers | predicate | signless | ignores_integers, (V x), x != x)
SPOOL_FORMULA(IsInf, numbers | predicate | signless | ignores_integers, (V x),
              x == x && !is_finite(x))
SPOOL_FORMULA(IsFinite, numbers | predicate | signless | ignores_integers, (V x),
              is_finite(x))

SPOOL_FORMULA(Add, numbers | signless, (V x, V y), wrapping(x) + wrapping(y))
SPOOL_FORMULA(Sub, numbers | signless, (V x, V y), wrapping(x) - wrapping(y))
SPOOL_FORMULA(Mul, numbers | signless, (V x, V y), times(x, y))
SPOOL_FORMULA(Div, floats, (V x, V y), x / y)
SPOOL_FORMULA(Pow, numbers | costly, (V x, V y), pow(x, y))
SPOOL_FORMULA(Maximum, numbers, (V x, V y), larger(x, y))
SPOOL_FORMULA(Minimum, numbers, (V x, V y), smaller(x, y))
SPOOL_FORMULA(Atan2, floats | costly, (V x, V y), atan2(x, y))
SPOOL_FORMULA(Hypot, floats | costly, (V x, V y), hypot(x, y))
SPOOL_FORMULA(LogAddExp, floats | costly, (V x, V y),
              max(x, y) + log1p(exp(x == y ? V{} : -abs(x - y))))
SPOOL_FORMULA(Xlogy, floats | costly, (V x, V y), times_log(x, y))
SPOOL_FORMULA(Logit, floats | costly, (V x, V margin), log_odds(x, margin))
SPOOL_FORMULA(CopySign, floats, (V x, V y), copysign(x, y))
SPOOL_FORMULA(And, bits | signless, (V x, V y), x & y)
SPOOL_FORMULA(Or, bits | signless, (V x, V y), x | y)
SPOOL_FORMULA(Xor, bits | signless, (V x, V y), x ^ y)
SPOOL_FORMULA(ShiftLeft, integers | signless, (V x, V y),
              is_shift(y) ? shift_left(x, low_bits(y)) : V{})
SPOOL_FORMULA(ShiftRight, integers, (V x, V y),
              is_shift(y) ? shift_right(x, low_bits(y)) : x < 0 ? complement(V{}) : V{})
SPOOL_FORMULA(LeakyRelu, floats, (V x, V slope), x > 0 ? x : x * slope)
SPOOL_FORMULA(Elu, floats | costly, (V x, V alpha), x > 0 ? x : alpha * expm1(x > 0 ? V{} : x))
SPOOL_FORMULA(Fmod, numbers | division | costly, (V x, V y), fmod(x, y))
SPOOL_FORMULA(Remainder, numbers | division | costly, (V x, V y), python_remainder(x, y))
SPOOL_FORMULA(FloorDivide, numbers | division | costly, (V x, V y), floor_divide(x, y))

SPOOL_FORMULA(Equal, numbers | predicate | signless, (V x, V y), x == y)
SPOOL_FORMULA(NotEqual, numbers | predicate | signless, (V x, V y), x != y)
SPOOL_FORMULA(Less, numbers | predicate, (V x, V y), x < y)
SPOOL_FORMULA(LessEqual, numbers | predicate, (V x, V y), x <= y)
SPOOL_FORMULA(Greater, numbers | predicate, (V x, V y), x > y)
SPOOL_FORMULA(GreaterEqual, numbers | predicate, (V x, V y), x >= y)
SPOOL_FORMULA(LogicalAnd, numbers | predicate | signless, (V x, V y), x != 0 && y != 0)
SPOOL_FORMULA(LogicalOr, numbers | predicate | signless, (V x, V y), x != 0 || y != 0)
SPOOL_FORMULA(LogicalXor, numbers | predicate | signless, (V x, V y), (x != 0) ^ (y != 0))
SPOOL_FORMULA(IsClose, floats | predicate | costly, (V x, V y, V rtol, V atol),
              x == y || (is_finite(x - y) && abs(x - y) <= atol + rtol * abs(y)))

SPOOL_FORMULA(Where, numbers | masked | signless, (V mask, V x, V y), mask != 0 ? x : y)
SPOOL_FORMULA(Clamp, numbers, (V x, V low, V high), smaller(larger(x, low), high))
SPOOL_FORMULA(Lerp, floats, (V x, V y, V t),
              abs(t) < T{0.5} ? x + t * (y - x) : y - (y - x) * (1 - t))
SPOOL_FORMULA(Softplus, floats | costly, (V x, V beta, V limit),
              x * beta > limit ? x : log1p(exp(x * beta)) / beta)
SPOOL_FORMULA(Polygamma, floats | costly, (V x, V n, V scale), polygamma(x, n, scale))
SPOOL_FORMULA(NanToNum, floats, (V x, V nan, V high, V low),
              is_finite(x) ? x : x > 0 ? high : x < 0 ? low : nan)

// Losses of an input x and a target y.
SPOOL_FORMULA(SquaredError, floats | costly, (V x, V y), square(x - y))
SPOOL_FORMULA(AbsoluteError, floats | costly, (V x, V y), abs(x - y))
SPOOL_FORMULA(Huber, floats | costly, (V x, V y, V delta), huber(x - y, delta))
SPOOL_FORMULA(LogisticLoss, floats | costly, (V x, V y, V weight), logistic_loss(x, y, weight))

// Derivatives in one kernel, for the ops that train networks: on tensors too small to be fused, a
// rule would take a launch for each of its steps. After the gradient g come the op's operands, and
// then its result.
SPOOL_FORMULA(AbsGrad, floats, (V g, V x), g * sign(x))
SPOOL_FORMULA(SquareGrad, floats, (V g, V x), g * x * 2)
SPOOL_FORMULA(SqrtGrad, floats, (V g, V result), g / (2 * result))
SPOOL_FORMULA(RsqrtGrad, floats, (V g, V result), g * T{-0.5} * (square(result) * result))
SPOOL_FORMULA(ReluGrad, floats, (V g, V result), result <= 0 ? V{} : g)
SPOOL_FORMULA(SigmoidGrad, floats, (V g, V result), g * (1 - result) * result)
SPOOL_FORMULA(TanhGrad, floats, (V g, V result), g * mul_add(-result, result, number<V>(1)))
SPOOL_FORMULA(SiluGrad, floats, (V g, V x), g * gated_slope(x, x, number<V>(1)))
SPOOL_FORMULA(GeluGrad, floats, (V g, V x), g * mul_add(x, normal_pdf(x), normal_cdf(x)))
SPOOL_FORMULA(GeluTanhGrad, floats, (V g, V x),
              g * gated_slope(x, x * gelu_factor(x, 1), gelu_factor(x, 3)))
SPOOL_FORMULA(LeakyReluGrad, floats, (V g, V x, V slope), x > 0 ? g : g * slope)
SPOOL_FORMULA(EluGrad, floats | costly, (V g, V x, V alpha), x > 0 ? g : g * alpha * exp(x))
SPOOL_FORMULA(SoftplusGrad, floats | costly, (V g, V x, V beta, V limit),
              x * beta > limit ? g : g * sigmoid(x * beta))
SPOOL_FORMULA(DivisorGrad, floats, (V g, V x, V y), -g * (x / y / y))
SPOOL_FORMULA(FmodDivisorGrad, floats | costly, (V g, V x, V y), -g * fmod_quotient(x, y))
SPOOL_FORMULA(MaximumGrad, floats, (V g, V x, V y), x < y ? V{} : x == y ? g * T{0.5} : g)
SPOOL_FORMULA(MinimumGrad, floats, (V g, V x, V y), x > y ? V{} : x == y ? g * T{0.5} : g)
SPOOL_FORMULA(ClampMinGrad, floats, (V g, V x, V low), x > low ? g : V{})
SPOOL_FORMULA(ClampMaxGrad, floats, (V g, V x, V high), x < high ? g : V{})
SPOOL_FORMULA(ClampGrad, floats, (V g, V x, V low, V high), x > low && x < high ? g : V{})
SPOOL_FORMULA(SquaredErrorGrad, floats | costly, (V g, V x, V y), g * (x - y) * 2)
SPOOL_FORMULA(AbsoluteErrorGrad, floats | costly, (V g, V x, V y), g * sign(x - y))
SPOOL_FORMULA(HuberGrad, floats | costly, (V g, V x, V y, V delta),
              g * smaller(larger(x - y, -delta), delta))
SPOOL_FORMULA(LogisticLossGrad, floats | costly, (V g, V x, V y, V weight),
              g * logistic_loss_slope(x, y, weight))
// clang-format on
