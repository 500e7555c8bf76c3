// kernel::Scan and kernel::Compact, on CUB's warp and block scans. Its device-wide scan takes only
// one packed line, and its floating sums vary from run to run.

#include <spool/backends/cuda/kernels/lines.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/indexing.h>
#include <spool/backends/kernels/reduce.h>

namespace spool::detail::gpu {
namespace {

constexpr int scan_width = 4;

/// Scans each part of each line, accumulating in W. Where lines are cut, a first pass only finds
/// each part's total, and in the second each part starts from the totals of those before it.
template <class T, class W, class Sink>
struct ScanKernel {
  MiddleAxis axis;
  Divider lines;
  int64_t part_length;
  bool multiplies;
  bool backwards;
  const T* in;
  Sink sink;
  W* totals;
  bool only_totals;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const auto merge = [&](W a, W b) { return multiplies ? Times{}(a, b) : Plus{}(a, b); };
    const W identity = multiplies ? 1 : 0;
    const Divider::Result place = lines(index);
    const int64_t step = backwards ? -axis.step() : axis.step();
    const int64_t start =
        axis.start_of(place.remainder) + (backwards ? (axis.length() - 1) * axis.step() : 0);
    const int64_t begin = place.quotient * part_length;

    PerLane<W> shares;
    W carry = identity;
    if (totals != nullptr && !only_totals) {
      for (const int lane : group.lanes()) {
        shares[lane] = identity;
        walk(
            {lane, place.quotient, group.size()},
            [&](int64_t part) { return totals[part * lines.divisor() + place.remainder]; },
            [&](int64_t, W total) { shares[lane] = merge(shares[lane], total); });
      }
      carry = group.combine(shares, merge);
    }

    // A short last part iterates as often as the others, to reach the same barriers.
    for (int64_t tile = begin; tile < begin + part_length; tile += scan_width * group.size()) {
      const auto position = [&](int lane) { return tile + lane * scan_width; };
      const auto offset = [&](int lane) { return start + position(lane) * step; };
      const auto count = [&](int lane) {
        return pack_count<scan_width>(axis.length() - position(lane));
      };
      PerLane<Pack<T, scan_width>> packs;
      for (const int lane : group.lanes()) {
        shares[lane] = identity;
        if (count(lane) == 0) continue;
        packs[lane] = load_pack<scan_width>(in + offset(lane), step, count(lane));
        SPOOL_UNROLL
        for (int i = 0; i < scan_width; ++i) {
          if (i < count(lane)) shares[lane] = merge(shares[lane], convert<W>(packs[lane][i]));
        }
      }
      const W total = group.scan(shares, identity, merge);
      for (const int lane : group.lanes()) {
        if (only_totals || count(lane) == 0) continue;
        Pack<W, scan_width> running;
        W value = merge(carry, shares[lane]);
        SPOOL_UNROLL
        for (int i = 0; i < scan_width; ++i) {
          running[i] = value = merge(value, convert<W>(packs[lane][i]));
        }
        sink(offset(lane), step, count(lane), packs[lane], running);
      }
      carry = merge(carry, total);
    }
    if (only_totals && group.is_leader()) totals[index] = carry;
  }
};

template <class W, class T, class Sink>
void scan_lines(OpContext& context, const MiddleAxis& axis, const kernel::Scan& scan, const T* in,
                const Sink& sink) {
  const Lines& lines = axis.lines();
  const GroupLayout layout = layout_for(lines);
  const Parts parts = parts_for(lines, layout, context.resident_threads());
  const int64_t groups = lines.count * parts.count;
  W* totals = parts.count > 1 ? context.scratch<W>(groups) : nullptr;
  ScanKernel<T, W, Sink> pass = {axis,
                                 Divider(lines.count),
                                 parts.length,
                                 scan.kind == kernel::Scan::Kind::prod,
                                 scan.backwards,
                                 in,
                                 sink,
                                 totals,
                                 true};
  if (totals != nullptr) launch_groups(context, groups, layout, pass);
  pass.only_totals = false;
  launch_groups(context, groups, layout, pass);
}

template <class T>
struct StoreRunning {
  T* out;

  template <class W>
  SPOOL_DEVICE void operator()(int64_t at, int64_t step, int count, const Pack<T, scan_width>&,
                               const Pack<W, scan_width>& running) const {
    store_pack(out + at, step, count, convert_pack<T>(running));
  }
};

/// The running count of a mask's trues says where each chosen element goes.
template <class T>
struct StoreChosen {
  T* out;
  /// Null where the positions are wanted.
  const T* values;
  /// Another thread may have changed the mask since its trues were counted.
  int64_t capacity;

  SPOOL_DEVICE void operator()(int64_t at, int64_t, int count,
                               const Pack<uint8_t, scan_width>& mask,
                               const Pack<int64_t, scan_width>& running) const {
    Pack<T, scan_width> pack{};
    if (values != nullptr) pack = load_pack<scan_width>(values + at, 1, count);
    SPOOL_UNROLL
    for (int i = 0; i < scan_width; ++i) {
      if (mask[i] == 0 || running[i] > capacity) continue;
      if constexpr (std::is_integral_v<T>) {
        out[running[i] - 1] = values != nullptr ? pack[i] : static_cast<T>(at + i);
      } else {
        out[running[i] - 1] = pack[i];
      }
    }
  }
};

}  // namespace

void run(OpContext& context, const kernel::Scan& scan, const Operands& operands) {
  const View& in = operands.in();
  int64_t inner = 1;
  for (int64_t axis = scan.axis + 1; axis < in.ndim(); ++axis) inner *= in.shape[axis];
  const int64_t length = in.shape[scan.axis];
  const MiddleAxis axis(in.numel / length / inner, length, inner);
  dispatch<UnionOf<FloatingTypes, TypeSet<int64_t>>>(operands.op, in.dtype, [&]<class T>() {
    scan_lines<std::conditional_t<std::is_integral_v<T>, int64_t, double>>(
        context, axis, scan, in.as<const T>(), StoreRunning<T>{operands.out().as<T>()});
  });
}

void run(OpContext& context, const kernel::Compact& /*compact*/, const Operands& operands) {
  const View& mask = operands.in();
  const View& out = operands.out();
  dispatch_bits(out.dtype, [&]<class T>() {
    scan_lines<int64_t>(context, MiddleAxis(1, mask.numel, 1), {}, mask.as<const uint8_t>(),
                        StoreChosen<T>{out.as<T>(), input_or_null<T>(operands, 1), out.numel});
  });
}

const Registration<kernel::Scan, run> scan_registration;
const Registration<kernel::Compact, run> compact_registration;

}  // namespace spool::detail::gpu
