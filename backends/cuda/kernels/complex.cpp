// kernel::ComplexMap and kernel::ComplexCumprod.

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/math/complex_cumprod.h>
#include <spool/backends/math/complex_formulas.h>

#include <utility>

namespace spool::detail::gpu {
namespace {

template <class T>
struct ComplexMapKernel {
  using Z = formula::on_complex::Pair<T>;
  static constexpr int slots = kernel::Map::max_arity;

  PackGrid<slots + 1, 1> grid;
  int formula_id;
  AnyArray out;
  AnyArray in[slots] = {};
  Z constants[slots] = {};

  template <class Part>
  SPOOL_DEVICE static Z load_parts(const Part* parts) {
    return {static_cast<T>(parts[0]), static_cast<T>(parts[1])};
  }

  SPOOL_DEVICE static Z load(const AnyArray& array, int64_t i) {
    if (array.dtype == complex64) return load_parts(array.as<float>() + 2 * i);
    if (array.dtype == complex128) return load_parts(array.as<double>() + 2 * i);
    return {array.get<T>(i), 0};
  }

  template <class F, size_t... K>
  SPOOL_DEVICE static Z apply(const Z* z, std::index_sequence<K...> /*inputs*/) {
    return F::template apply<T>(z[K]...);
  }

  template <class... F>
  SPOOL_DEVICE Z apply_chosen(const Z* z, formula::List<F...> /*all*/) const {
    Z result = {};
    static_cast<void>(((formula_id == F::id &&
                        (result = apply<F>(z, std::make_index_sequence<F::arity>()), true)) ||
                       ...));
    return result;
  }

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const auto place = grid(thread);
    if (place.count == 0) return;
    Z z[slots];
    SPOOL_UNROLL
    for (int k = 0; k < slots; ++k) {
      z[k] = in[k].data != nullptr ? load(in[k], place.offsets[k + 1]) : constants[k];
    }
    const Z result = apply_chosen(z, formula::on_complex::All{});
    if (out.dtype == complex64 || out.dtype == complex128) {
      out.as<Z>()[place.offsets[0]] = result;
    } else {
      out.set(place.offsets[0], result.re);
    }
  }
};

}  // namespace

void run(OpContext& context, const kernel::ComplexMap& map, const Operands& operands) {
  constexpr int slots = kernel::Map::max_arity;
  const View* views[slots + 1] = {&operands.out()};
  std::copy_n(operands.inputs, operands.input_count, views + 1);
  dispatch<ComplexTypes>(operands.op, map.compute, [&]<class Z>() {
    ComplexMapKernel<RealOf<Z>> kernel = {{context, LoopPlan<slots + 1>(views[0]->shape, views)},
                                          map.formula,
                                          AnyArray(operands.out())};
    for (int k = 0; k < slots; ++k) {
      if (operands.has_in(k)) kernel.in[k] = AnyArray(operands.in(k));
      const Z constant = map.constants[k].template to<Z>();
      kernel.constants[k] = {constant.re, constant.im};
    }
    launch_grid(context, kernel);
  });
}

void run(OpContext& context, const kernel::ComplexCumprod& cumprod, const Operands& operands) {
  dispatch<ComplexTypes>(operands.op, operands.in().dtype, [&]<class Z>() {
    const math::CumprodLines<Z> lines(cumprod, operands);
    launch_threads(context, lines.count, lines);
  });
}

const Registration<kernel::ComplexMap, run> complex_map_registration;
const Registration<kernel::ComplexCumprod, run> complex_cumprod_registration;

}  // namespace spool::detail::gpu
