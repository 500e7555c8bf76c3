// Finds a formula's row kernel, and holds those for machines that have no vectors.

#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/math/formulas.h>
#include <spool/tensor/dispatch.h>

#include <array>
#include <cstring>
#include <utility>

namespace spool::detail::cpu {
namespace {

template <class F, class T, size_t... K>
void run_scalar_row(std::byte* out, const RowInput* in, int64_t count, Traffic /*traffic*/) {
  const RowInput inputs[] = {in[K]...};
  for (int64_t i = 0; i < count; ++i) {
    const auto result = F::template apply<T>(
        reinterpret_cast<const std::conditional_t<F::takes_mask && K == 0, bool, T>*>(
            inputs[K].data)[i & inputs[K].mask]...);
    std::memcpy(out + i * sizeof result, &result, sizeof result);
  }
}

template <class F, class T, size_t... K>
constexpr RowKernel scalar_kernel(std::index_sequence<K...> /*inputs*/) {
  if constexpr (formula::accepts<F, T>) {
    return {run_scalar_row<F, T, K...>};
  } else {
    return {};
  }
}

template <class T, class... F>
RowKernel find_scalar_kernel(int id, formula::List<F...> /*all*/) {
  static constexpr RowKernel kernels[] = {
      scalar_kernel<F, T>(std::make_index_sequence<F::arity>())...};
  return kernels[id];
}

std::array<const RowKernel*, dtype_count> find_tables() {
  std::array<const RowKernel*, dtype_count> tables = {};
  for (const DTypeTraits& each : dtype_table) {
    const RowKernel*& table = tables[static_cast<int>(each.dtype)];
    if (FloatAndDouble::contains(each.dtype)) table = float_kernels(each.dtype);
    if (HalfTypes::contains(each.dtype)) table = half_kernels(each.dtype);
    if (IntegerTypes::contains(each.dtype)) table = integer_kernels(each.dtype);
  }
  return tables;
}

/// The formula that does to bytes of 0 and 1 what `id` does to bools, or -1.
int for_bools(int id) {
  using namespace formula;
  const auto is_one_of = [id]<class... F>(List<F...>) { return ((id == formula::id<F>) || ...); };
  if (id == formula::id<Add>) return formula::id<Or>;
  if (id == formula::id<Not>) return formula::id<IsZero>;
  return is_one_of(List<And, Or, Xor, Mul, Maximum, Minimum, Clamp, Sign, Square, Where>()) ? id
                                                                                            : -1;
}

}  // namespace

RowKernel vector_kernel(int formula, DType dtype) {
  static const auto tables = find_tables();
  if (dtype == bool_) {
    formula = for_bools(formula);
    dtype = uint8;
  } else if (formula == formula::id<formula::Where> && is_floating_point(dtype)) {
    dtype = is_half(dtype) ? int16 : dtype == float32 ? int32 : int64;
  }
  const RowKernel* table = tables[static_cast<int>(dtype)];
  return table != nullptr && formula >= 0 ? table[formula] : RowKernel();
}

RowKernel row_kernel(int formula, DType compute) {
  const RowKernel vector = vector_kernel(formula, compute);
  if (vector.run != nullptr) return vector;
  return dispatch<ComputeTypes>("elementwise op", compute, [&]<class T>() {
    return find_scalar_kernel<T>(formula, formula::All());
  });
}

}  // namespace spool::detail::cpu
