// kernel::Map.

#include <spool/backends/cuda/kernels/evaluate.h>
#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/formula_traits.h>

namespace spool::detail::gpu {
namespace {

template <class Stored, class T, int Width>
SPOOL_DEVICE Pack<T, Width> load_as(const AnyArray& array, int64_t at, int64_t step, int count) {
  return convert_pack<T>(load_pack<Width>(array.as<Stored>() + at, step, count));
}

template <class Stored, class T, int Width>
SPOOL_DEVICE void store_as(const AnyArray& array, int64_t at, int64_t step, int count,
                           const Pack<T, Width>& pack) {
  store_pack(array.as<Stored>() + at, step, count, convert_pack<Stored>(pack));
}

/// Operands that are each bool or one of `Stored`, which have one size, move 16 bytes at a time.
template <class T, class... Stored>
struct Packed {
  using Value = T;
  static constexpr int width = std::max({pack_width<Stored>...});

  static bool takes(DType dtype) { return dtype == bool_ || ((dtype == dtype_of<Stored>) || ...); }

  SPOOL_DEVICE static Pack<T, width> load(const AnyArray& array, int64_t at, int64_t step,
                                          int count) {
    Pack<T, width> pack;
    const bool found = ((array.dtype == dtype_of<Stored> &&
                         (pack = load_as<Stored, T, width>(array, at, step, count), true)) ||
                        ...);
    return found ? pack : load_as<uint8_t, T, width>(array, at, step, count);
  }
  SPOOL_DEVICE static void store(const AnyArray& array, int64_t at, int64_t step, int count,
                                 const Pack<T, width>& pack) {
    const bool found = ((array.dtype == dtype_of<Stored> &&
                         (store_as<Stored>(array, at, step, count, pack), true)) ||
                        ...);
    if (!found) store_as<bool>(array, at, step, count, pack);
  }
};

/// Operands of any dtypes move one element at a time.
template <class T>
struct Converting {
  using Value = T;
  static constexpr int width = 1;

  static bool takes(DType /*dtype*/) { return true; }

  SPOOL_DEVICE static Pack<T, 1> load(const AnyArray& array, int64_t at, int64_t, int) {
    return {{array.get<T>(at)}};
  }
  SPOOL_DEVICE static void store(const AnyArray& array, int64_t at, int64_t, int,
                                 const Pack<T, 1>& pack) {
    array.set(at, pack[0]);
  }
};

template <class Access, int Slots>
struct MapKernel {
  using T = typename Access::Value;
  static constexpr int width = Access::width;

  PackGrid<Slots + 1, width> grid;
  int formula_id;
  bool divides;
  Reporter reporter;
  AnyArray out;
  AnyArray in[Slots] = {};
  T constants[Slots] = {};

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const auto place = grid(thread);
    if (place.count == 0) return;
    Pack<T, width> x[Slots];
    SPOOL_UNROLL
    for (int k = 0; k < Slots; ++k) {
      if (in[k].data != nullptr) {
        x[k] = Access::load(in[k], place.offsets[k + 1], grid.step(k + 1), place.count);
      } else {
        SPOOL_UNROLL
        for (int i = 0; i < width; ++i) x[k][i] = constants[k];
      }
    }
    if (std::is_integral_v<T> && divides) {
      bool by_zero = false;
      SPOOL_UNROLL
      for (int i = 0; i < width; ++i) by_zero |= i < place.count && x[1][i] == 0;
      if (by_zero) report(reporter, Fault::Kind::division);
    }
    evaluate<0, formula::All::size>(formula_id, x, formula::All{});
    Access::store(out, place.offsets[0], grid.step(0), place.count, x[0]);
  }
};

/// Returns false, having done nothing, if `Access` cannot reach some operand.
template <class Access, int Slots>
bool try_map(OpContext& context, const kernel::Map& map, const Operands& operands, bool divides) {
  using T = typename Access::Value;
  const View* views[Slots + 1] = {&operands.out()};
  for (int k = 0; k < Slots; ++k) views[k + 1] = operands.has_in(k) ? &operands.in(k) : nullptr;
  for (const View* view : views) {
    if (view != nullptr && !Access::takes(view->dtype)) return false;
  }
  MapKernel<Access, Slots> kernel = {{context, LoopPlan<Slots + 1>(operands.out().shape, views)},
                                     map.formula,
                                     divides,
                                     context.reporter(),
                                     AnyArray(operands.out())};
  for (int k = 0; k < Slots; ++k) {
    if (operands.has_in(k)) kernel.in[k] = AnyArray(operands.in(k));
    kernel.constants[k] = map.constants[k].template to<T>();
  }
  launch_grid(context, kernel);
  return true;
}

/// Uses the first kind of access that reaches every operand.
template <class... Accesses>
void map_with(OpContext& context, const kernel::Map& map, const Operands& operands) {
  const formula::Traits& traits = formula::traits_of(map.formula);
  static_cast<void>(((slots_for(traits.arity) == 2
                          ? try_map<Accesses, 2>(context, map, operands, traits.divides)
                          : try_map<Accesses, 4>(context, map, operands, traits.divides)) ||
                     ...));
}

}  // namespace

void run(OpContext& context, const kernel::Map& map, const Operands& operands) {
  if (map.compute == float32) {
    map_with<Packed<float, float>, Packed<float, Float16, BFloat16>, Converting<float>>(
        context, map, operands);
  } else if (map.compute == float64) {
    map_with<Packed<double, double>, Converting<double>>(context, map, operands);
  } else if (map.compute == int64) {
    map_with<Packed<int64_t, int64_t>, Converting<int64_t>>(context, map, operands);
  } else if (map.compute == int32) {
    map_with<Packed<int32_t, int32_t>, Packed<int32_t, int16_t>, Packed<int32_t, int8_t, uint8_t>,
             Converting<int32_t>>(context, map, operands);
  } else {
    require_dtype<TypeSet<bool>>(operands.op, map.compute);
    map_with<Packed<bool, uint8_t>, Converting<bool>>(context, map, operands);
  }
}

const Registration<kernel::Map, run> map_registration;

}  // namespace spool::detail::gpu
