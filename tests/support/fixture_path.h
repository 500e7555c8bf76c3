#pragma once

#include <cstdlib>
#include <string>

namespace spool::test {

/// `path`, unless the tests were carried to another machine: then SPOOL_FIXTURES names the folder.
inline std::string fixture_path(const std::string& path) {
  const char* folder = std::getenv("SPOOL_FIXTURES");
  return folder != nullptr ? folder + path.substr(path.rfind('/')) : path;
}

}  // namespace spool::test
