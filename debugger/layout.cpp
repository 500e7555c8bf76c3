// Where a tensor's fields are, for spool-gdb.py. A program's debug info does not say: compilers
// describe a polymorphic class only beside its vtable, and a Release library has no debug info.
// This file is compiled with -fno-access-control.

#include <spool/tensor/memory/storage.h>
#include <spool/tensor/tensor_impl.h>

#include <cstddef>
#include <cstdint>

namespace spool::detail {

/// It holds no pointer, so the table is read from the library's file when a core file omits it.
struct LayoutField {
  char name[48];
  int64_t offset;
  int64_t size;
};

#define SPOOL_FIELD(name, Type, member) \
  { name, offsetof(Type, member), sizeof(Type::member) }

/// Ends with an empty name.
extern "C" constexpr LayoutField spool_debug_layout[] = {
    SPOOL_FIELD("tensor.data", TensorImpl, data),
    SPOOL_FIELD("tensor.shape", TensorImpl, shape),
    SPOOL_FIELD("tensor.strides", TensorImpl, strides),
    SPOOL_FIELD("tensor.numel", TensorImpl, numel),
    SPOOL_FIELD("tensor.dtype", TensorImpl, dtype),
    SPOOL_FIELD("tensor.device_type", TensorImpl, device.type_),
    SPOOL_FIELD("tensor.device_index", TensorImpl, device.index_),
    SPOOL_FIELD("tensor.owners", TensorImpl, owners_),
    SPOOL_FIELD("tensor.entry", TensorImpl, entry),
    SPOOL_FIELD("tensor.base", TensorImpl, base),
    SPOOL_FIELD("tensor.epoch", TensorImpl, epoch),
    SPOOL_FIELD("tensor.viewed_without_grad", TensorImpl, viewed_without_grad),
    SPOOL_FIELD("tensor.is_unread", TensorImpl, is_unread),
    SPOOL_FIELD("tensor.storage", TensorImpl, storage),
    SPOOL_FIELD("storage.flags", Storage, flags_),
    SPOOL_FIELD("storage.data", Storage, data_),
    SPOOL_FIELD("shape.size", Shape, size_),
    SPOOL_FIELD("shape.spilled", Shape, spilled_),
    SPOOL_FIELD("shape.inline", Shape, inline_),
    // These are values and not offsets.
    {"lazy", Storage::lazy, 0},
    {"lazy_origin", Storage::lazy_origin, 0},
    {"pending", Storage::pending, 0},
    {"max_ndim", max_ndim, 0},
    {"cpu", static_cast<int64_t>(DeviceType::cpu), 0},
    {"cuda", static_cast<int64_t>(DeviceType::cuda), 0},
    {}};

}  // namespace spool::detail
