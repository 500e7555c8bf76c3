#include <spool/tensor/fail.h>
#include <spool/tensor/moved_from.h>

namespace spool::detail {

void refuse_moved_from(const char* type) {
  fail("{}: this object was moved from; use the one that it was moved to, or assign it a new value",
       type);
}

}  // namespace spool::detail
