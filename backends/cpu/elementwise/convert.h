#pragma once

#include <spool/tensor/dtype.h>

#include <cstdint>

namespace spool::detail::cpu {

/// Converts `count` packed elements, which must not overlap the target unless the dtypes are equal.
using Converter = void (*)(void* target, const void* source, int64_t count);
Converter converter(DType to, DType from);

/// Converts `count` elements, with strides in elements. It is how a kernel written for one compute
/// type stages a strided or narrow operand through a tile.
void convert(DType to, void* target, int64_t target_stride, DType from, const void* source,
             int64_t source_stride, int64_t count);

}  // namespace spool::detail::cpu
