#pragma once

// The interpreter of fused passes. A thread runs every step on one element.

#include <spool/backends/cuda/kernels/evaluate.h>
#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/kernels/fused.h>
#include <spool/backends/math/formula_traits.h>

#include <vector>

namespace spool::detail::gpu {

/// The steps and the operands of a pass, in device memory.
struct Program {
  static constexpr int max_operands = kernel::Fused::max_operands;

  struct Step {
    kernel::FusedStep op;
    /// Its dtype's traits, with no data.
    AnyArray result;
    int slots;
  };

  const Step* steps;
  int step_count;
  /// The outputs, and then the inputs.
  const AnyArray* operands;
  int output_count;
  const Indexer<max_operands>* indexer;
};

/// Positions count through `space` in the order of its memory.
inline Program upload_program(OpContext& context, const kernel::Fused& kernel, const View& space,
                              const Operands& operands) {
  constexpr int count = Program::max_operands;
  // The space goes first, to decide the order of the axes.
  const View* views[count + 1] = {&space};
  std::copy_n(operands.inputs, operands.input_count,
              std::copy_n(operands.outputs, operands.output_count, views + 1));
  const LoopPlan<count + 1> plan(space.shape, views);
  Axes<count> axes;
  for (int axis = 0; axis < plan.ndim; ++axis) {
    int64_t strides[count];
    std::copy_n(plan.strides[axis] + 1, count, strides);
    axes.push(plan.sizes[axis], strides);
  }
  const Indexer<count> indexer(context, axes);

  std::vector<AnyArray> arrays;
  for (int k = 1; k <= count && views[k] != nullptr; ++k) arrays.emplace_back(*views[k]);
  std::vector<Program::Step> steps;
  for (const kernel::FusedStep& step : kernel.steps) {
    View result;
    result.dtype = step.dtype;
    const bool casts = step.map.formula == kernel::FusedStep::cast;
    steps.push_back({step, AnyArray(result),
                     casts ? 0 : slots_for(formula::traits_of(step.map.formula).arity)});
  }
  return {context.upload(steps.data(), std::ssize(steps)), static_cast<int>(steps.size()),
          context.upload(arrays.data(), std::ssize(arrays)),
          static_cast<int>(operands.output_count), context.upload(&indexer, 1)};
}

/// One thread's values. Each step has a cell, which holds an element of its dtype.
class Interpreter {
 public:
  SPOOL_DEVICE Interpreter(const Program& program, int64_t position)
      : program_(program), offsets_((*program.indexer)(position)) {}

  SPOOL_DEVICE void run() {
    SPOOL_ROLLED
    for (int i = 0; i < program_.step_count; ++i) {
      const Program::Step& step = program_.steps[i];
      const DType compute = step.op.map.compute;
      if (step.slots == 0) {
        cast(cell(i), source(step.op.sources[0]));
      } else if (compute == float32) {
        apply<float>(step, cell(i));
      } else if (compute == float64) {
        apply<double>(step, cell(i));
      } else if (compute == int64) {
        apply<int64_t>(step, cell(i));
      } else if (compute == int32) {
        apply<int32_t>(step, cell(i));
      } else {
        apply<bool>(step, cell(i));
      }
    }
    // Only now, since an output may be an input.
    SPOOL_ROLLED
    for (int i = 0; i < program_.step_count; ++i) {
      const int output = program_.steps[i].op.output;
      if (output >= 0) copy_bytes(operand(output), cell(i));
    }
  }

  SPOOL_DEVICE AnyArray cell(int step) {
    AnyArray array = program_.steps[step].result;
    array.data = cells_[step];
    return array;
  }

 private:
  SPOOL_DEVICE AnyArray operand(int k) const {
    AnyArray array = program_.operands[k];
    array.data += offsets_[k] * array.size;
    return array;
  }

  SPOOL_DEVICE AnyArray source(const kernel::FusedStep::Source& source) {
    return source.kind == kernel::FusedStep::Source::Kind::step
               ? cell(source.index)
               : operand(program_.output_count + source.index);
  }

  /// A cell is only ever accessed as its own dtype.
  SPOOL_DEVICE static void copy_bytes(const AnyArray& to, const AnyArray& from) {
    dispatch(to.dtype, [&]<class T>() { *to.as<T>() = *from.as<T>(); });
  }

  SPOOL_DEVICE static void cast(const AnyArray& to, const AnyArray& from) {
    if (to.dtype == from.dtype) {
      copy_bytes(to, from);
    } else if (to.dtype == float32 || from.dtype == float32) {
      to.set(0, from.get<float>(0));
    } else if (from.is_floating) {
      to.set(0, from.get<double>(0));
    } else {
      to.set(0, from.get<int64_t>(0));
    }
  }

  template <class T>
  SPOOL_DEVICE void apply(const Program::Step& step, const AnyArray& result) {
    Pack<T, 1> x[kernel::Map::max_arity] = {};
    SPOOL_ROLLED
    for (int k = 0; k < step.slots; ++k) {
      const bool is_constant = step.op.sources[k].kind == kernel::FusedStep::Source::Kind::constant;
      x[k][0] = is_constant ? step.op.map.constants[k].template to<T>()
                            : source(step.op.sources[k]).template get<T>(0);
    }
    if (step.slots == 2) {
      Pack<T, 1> two[2] = {x[0], x[1]};
      evaluate<0, formula::All::size>(step.op.map.formula, two, formula::All{});
      x[0] = two[0];
    } else {
      evaluate<0, formula::All::size>(step.op.map.formula, x, formula::All{});
    }
    result.set(0, x[0][0]);
  }

  const Program& program_;
  Offsets<Program::max_operands> offsets_;
  alignas(max_real_size) std::byte cells_[kernel::Fused::max_steps][max_real_size];
};

/// A value in both of the types that hold any element exactly.
struct WideValue {
  double floating;
  int64_t integer;
};

/// Runs the steps at one position, and gives the last one's value.
SPOOL_DEVICE_CALL WideValue interpret(const Program& program, int64_t position) {
  Interpreter interpreter(program, position);
  interpreter.run();
  const AnyArray last = interpreter.cell(program.step_count - 1);
  return last.is_floating ? WideValue{last.get<double>(0), 0} : WideValue{0, last.get<int64_t>(0)};
}

template <class W>
SPOOL_DEVICE W run_program(const Program& program, int64_t position) {
  const WideValue value = interpret(program, position);
  if constexpr (std::is_integral_v<W>) {
    return value.integer;
  } else {
    return value.floating;
  }
}

}  // namespace spool::detail::gpu
