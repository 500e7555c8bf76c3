#pragma once

#include <spool/io/table/column.h>

namespace spool::detail::io {

/// Whether a column only tells the rows apart. `target` may be null. A column that `leads` is the
/// first of several features.
bool is_identifier(const Column& column, const Column* target, bool leads);

}  // namespace spool::detail::io
