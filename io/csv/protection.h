#pragma once

// The apostrophe that keeps a spreadsheet from running a cell. Leading apostrophes are ignored in
// deciding on one, which makes it reversible.

#include <string>
#include <string_view>

namespace spool::detail::io {

/// Whether a spreadsheet would run the text.
bool is_formula(std::string_view text);

/// Whether an apostrophe before the text is protection in a file without `quoted_text`. Stored
/// files depend on this rule, which also covers numbers and markers, so it must not change.
bool may_be_protected(std::string_view text);
/// The same for a cell with its quotes, which must also start with the apostrophe.
bool is_protected(std::string_view cell);

/// A cell's text without its quotes and its protection.
std::string unprotected_content(std::string_view cell, bool has_quoted_text);

}  // namespace spool::detail::io
