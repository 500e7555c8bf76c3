// kernel::Copy and kernel::Sequence.

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/elementwise.h>

#include <bit>

namespace spool::detail::gpu {
namespace {

template <class To, class From>
struct CopyKernel {
  static constexpr int width = std::min(pack_width<To>, pack_width<From>);

  PackGrid<2, width> grid;
  To* out;
  /// Null for a fill.
  const From* in;
  From value = {};

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const auto place = grid(thread);
    if (place.count == 0) return;
    Pack<From, width> source;
    if (in != nullptr) {
      source = load_pack<width>(in + place.offsets[1], grid.step(1), place.count);
    } else {
      SPOOL_UNROLL
      for (int i = 0; i < width; ++i) source[i] = value;
    }
    store_pack(out + place.offsets[0], grid.step(0), place.count, convert_pack<To>(source));
  }
};

/// For the rarer pairs of dtypes. int64 or double holds any element exactly.
struct ConvertKernel {
  PackGrid<2, 1> grid;
  AnyArray out;
  AnyArray in;

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const auto place = grid(thread);
    if (place.count == 0) return;
    if (in.is_floating) {
      out.set(place.offsets[0], in.get<double>(place.offsets[1]));
    } else {
      out.set(place.offsets[0], in.get<int64_t>(place.offsets[1]));
    }
  }
};

struct SequenceKernel {
  kernel::Sequence sequence;
  AnyArray out;
  int64_t count;

  SPOOL_DEVICE void operator()(int64_t i) const {
    if (sequence.start.is_floating_point()) {
      out.set(i, kernel::sequence_value(sequence, i, count));
    } else {
      const uint64_t value = sequence.start.to<uint64_t>() + i * sequence.step.to<uint64_t>();
      out.set(i, static_cast<int64_t>(value));
    }
  }
};

/// The element of `dtype` for `value`, as an integer of its size.
template <class Bits>
Bits bits_of(const Scalar& value, DType dtype) {
  Bits bits = {};
  dispatch<AllTypes>("fill", dtype, [&]<class T>() {
    if constexpr (sizeof(T) == sizeof(Bits) && ComplexNumber<T>) {
      bits = std::bit_cast<Bits>(value.to<T>());
    } else if constexpr (sizeof(T) == sizeof(Bits)) {
      bits = std::bit_cast<Bits>(value.is_floating_point() ? math::convert<T>(value.to<double>())
                                                           : math::convert<T>(value.to<int64_t>()));
    }
  });
  return bits;
}

}  // namespace

void run(OpContext& context, const kernel::Copy& copy, const Operands& operands) {
  const View& out = operands.out();
  const View* in = operands.has_in(0) ? &operands.in() : nullptr;
  const View* views[] = {&out, in};
  const LoopPlan<2> plan(out.shape, views);
  const auto convert_packs = [&]<class To, class From>() {
    launch_grid(context, CopyKernel<To, From>{{context, plan}, out.as<To>(), in->as<From>()});
  };

  if (in == nullptr || in->dtype == out.dtype) {
    dispatch_bits(out.dtype, [&]<class T>() {
      launch_grid(context, CopyKernel<T, T>{{context, plan},
                                            out.as<T>(),
                                            input_or_null<T>(operands, 0),
                                            bits_of<T>(copy.value, out.dtype)});
    });
  } else if (out.dtype == float32) {
    dispatch(in->dtype, [&]<class T>() { convert_packs.template operator()<float, T>(); });
  } else if (in->dtype == float32 && out.dtype == float16) {
    convert_packs.operator()<Float16, float>();
  } else if (in->dtype == float32 && out.dtype == bfloat16) {
    convert_packs.operator()<BFloat16, float>();
  } else {
    require_dtype<RealTypes>(operands.op, in->dtype);
    launch_grid(context, ConvertKernel{{context, plan}, AnyArray(out), AnyArray(*in)});
  }
}

void run(OpContext& context, const kernel::Sequence& sequence, const Operands& operands) {
  const View& out = operands.out();
  launch_threads(context, out.numel, SequenceKernel{sequence, AnyArray(out), out.numel});
}

const Registration<kernel::Copy, run> copy_registration;
const Registration<kernel::Sequence, run> sequence_registration;

}  // namespace spool::detail::gpu
