// kernel::ListMap and kernel::ListNorm, with a launch for each dtype. Elements are stored as S and
// computed as T.

#include <spool/backends/cuda/kernels/lines.h>
#include <spool/backends/cuda/kernels/optim/pack_list.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/lists.h>

#include <bit>
#include <cmath>
#include <limits>
#include <tuple>

namespace spool::detail::gpu {
namespace {

using ListMapKind = kernel::ListMap::Kind;
using Float32Or64 = MixedArray<double, FloatAndDouble>;

template <class S, class T = Widened<S>>
struct ListMapKernel {
  static constexpr int width = pack_width<S>;
  struct Pointers {
    S* out;
    const S* in;
  };
  using List = PackList<Pointers, 2, width>;

  List list;
  ListMapKind kind;
  double value;
  Float32Or64 given;

  SPOOL_DEVICE void operator()(int64_t tile, const ThreadGroup& group) const {
    const auto constant = static_cast<T>(given.get(0, value));
    // As it is whenever a norm needs no clipping.
    if (kind == ListMapKind::scale && constant == 1) return;
    const auto map = [&](T x) {
      if (kind == ListMapKind::scale) return x * constant;
      if (kind == ListMapKind::clamp)
        return x > constant ? constant : x < -constant ? -constant : x;
      return kind == ListMapKind::fill ? constant : x;
    };
    const typename List::Item item = list.item_of(tile);
    for (const int lane : group.lanes()) {
      list.each_pack(item, tile, lane, [&](const auto& place) {
        Stored<S, width> x = {};
        if (kind != ListMapKind::fill) x = load_chunk(item.payload.in, place[1]);
        store_chunk(item.payload.out, place[0], make_pack<width>([&](int i) { return map(x[i]); }));
      });
    }
  }
};

template <class T>
SPOOL_DEVICE_CALL T general_power(T base, T exponent) {
  return std::pow(base, exponent);
}

/// Sums the powers of magnitudes, each divided by a `unit`, so that float32 neither overflows nor
/// underflows. For an infinite p the `total` is the largest magnitude.
template <class T>
struct PowerSums {
  struct State {
    T unit;
    T total;
  };

  T p;

  SPOOL_DEVICE bool is_max() const { return p == math::infinity<T>; }
  SPOOL_DEVICE T power(T x) const { return p == 2 ? x * x : p == 1 ? x : general_power(x, p); }
  SPOOL_DEVICE static T larger(T a, T b) { return a > b || std::isnan(a) ? a : b; }

  template <int Width>
  SPOOL_DEVICE State of(const Pack<T, Width>& x) const {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr T least = std::numeric_limits<T>::min();
    T largest = 0;
    SPOOL_UNROLL
    for (int i = 0; i < Width; ++i) largest = larger(largest, std::abs(x[i]));
    if (is_max()) return {1, largest};
    const T bounded = std::fmin(std::fmax(largest, least), 1 / least);
    const T power_of_two =
        std::bit_cast<T>(std::bit_cast<Bits>(bounded) & std::bit_cast<Bits>(T{math::infinity<T>}));
    // A power of two rounds nothing, but leaves quotients of up to 2, whose high powers overflow.
    const T unit = p <= 2 ? power_of_two : bounded;
    const T scale = 1 / unit;
    T total = 0;
    SPOOL_UNROLL
    for (int i = 0; i < Width; ++i) total += power(std::abs(x[i]) * scale);
    return {unit, total};
  }

  SPOOL_DEVICE State merge(const State& a, const State& b) const {
    if (is_max()) return {1, larger(a.total, b.total)};
    if (a.unit == b.unit) return {a.unit, a.total + b.total};
    const State high = a.unit > b.unit ? State(a) : State(b);
    const State low = a.unit > b.unit ? State(b) : State(a);
    return {high.unit, high.total + low.total * power(low.unit / high.unit)};
  }
};

using TileNorm = PowerSums<double>::State;

template <class S, class T = Widened<S>>
struct TileNorms {
  using List = PackList<const S*, 1, pack_width<S>>;
  using State = typename PowerSums<T>::State;

  List list;
  PowerSums<T> sums;
  TileNorm* tiles;

  SPOOL_DEVICE void operator()(int64_t tile, const ThreadGroup& group) const {
    const auto merge = [&](const State& a, const State& b) { return sums.merge(a, b); };
    const typename List::Item item = list.item_of(tile);
    PerLane<State> states;
    for (const int lane : group.lanes()) {
      State state{};
      list.each_pack(item, tile, lane, [&](const auto& place) {
        state = merge(state, sums.of(load_chunk(item.payload, place[0]).widened()));
      });
      states[lane] = state;
    }
    const State total = group.combine(states, merge);
    if (group.is_leader()) tiles[tile] = {total.unit, total.total};
  }
};

/// The tiles are few, and may be of any dtype, so they are merged in float64.
struct NormOfTiles {
  using State = TileNorm;

  PowerSums<double> sums;
  const State* tiles;
  Float32Or64 out;

  SPOOL_DEVICE State merge(const State& a, const State& b) const { return sums.merge(a, b); }
  SPOOL_DEVICE void absorb(State& state, int64_t /*line*/, Stride stride) const {
    walk(
        stride, [&](int64_t i) { return tiles[i]; },
        [&](int64_t, const State& tile) { state = merge(state, tile); });
  }
  SPOOL_DEVICE void finish(int64_t /*line*/, const State& state) const {
    const double root = sums.is_max() || sums.p == 1 ? state.total
                        : sums.p == 2                ? std::sqrt(state.total)
                                                     : general_power(state.total, 1 / sums.p);
    out.set(0, state.unit * root);
  }
};

template <class S>
typename TileNorms<S>::List::Builder inputs_of_type(OpContext& context, const Operands& operands) {
  typename TileNorms<S>::List::Builder list(context);
  for (size_t i = 0; i < operands.input_count; ++i) {
    const View& in = operands.in(i);
    if (in.dtype == dtype_of<S>) list.add(in.as<S>(), {&in});
  }
  return list;
}

template <class... Types>
void norm_of_types(OpContext& context, double p, const Operands& operands,
                   TypeSet<Types...> /*types*/) {
  std::tuple lists = {inputs_of_type<Types>(context, operands)...};
  const int64_t count = std::apply([](auto&... list) { return (list.tile_count() + ...); }, lists);
  auto* tiles = context.scratch<TileNorm>(count);
  TileNorm* next = tiles;
  for_each_floating_type([&]<class S>() {
    auto& list = std::get<typename TileNorms<S>::List::Builder>(lists);
    list.template launch<TileNorms<S>>(PowerSums<Widened<S>>{static_cast<Widened<S>>(p)}, next);
    next += list.tile_count();
  });
  reduce_lines(context, {1, count}, NormOfTiles{{p}, tiles, Float32Or64::output(operands, 0)});
}

}  // namespace

void run(OpContext& context, const kernel::ListMap& map, const Operands& operands) {
  const bool copies = map.kind == ListMapKind::copy;
  for_each_floating_type([&]<class S>() {
    typename ListMapKernel<S>::List::Builder list(context);
    for (size_t i = 0; i < operands.output_count; ++i) {
      const View& out = operands.out(i);
      const View& in = copies ? operands.in(i) : out;
      if (out.dtype == dtype_of<S>) list.add({out.as<S>(), in.as<S>()}, {&out, &in});
    }
    list.template launch<ListMapKernel<S>>(
        map.kind, map.value, copies ? Float32Or64() : Float32Or64::input(operands, 0));
  });
}

void run(OpContext& context, const kernel::ListNorm& norm, const Operands& operands) {
  norm_of_types(context, norm.p, operands, FloatingTypes());
}

const Registration<kernel::ListMap, run> list_map_registration;
const Registration<kernel::ListNorm, run> list_norm_registration;

}  // namespace spool::detail::gpu
