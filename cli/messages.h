#pragma once

// Text for the terminal.

#include <spool/spool.h>

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace spool::cli {

/// With every control character but the line end escaped, so that a file cannot steer the terminal.
std::string printable(std::string_view text);

/// Prints the library's warnings.
void print_notes(std::FILE* stream, const std::vector<std::string>& warnings);

/// A table in aligned columns. Unlike `to_string`, it leaves out no row and cuts no cell.
std::string aligned(const Table& table);

/// Such as "1 row" or "2 rows".
std::string count_of(int64_t count, std::string_view noun);

}  // namespace spool::cli
