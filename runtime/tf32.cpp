#include <spool/runtime/tf32.h>

#include <atomic>

namespace spool {
namespace {

std::atomic<bool> is_allowed{false};

}  // namespace

void set_allow_tf32(bool allow) { is_allowed.store(allow, std::memory_order_relaxed); }
bool allow_tf32() { return is_allowed.load(std::memory_order_relaxed); }

}  // namespace spool
