#pragma once

#include <stdexcept>

namespace spool {

/// Everything that spool throws. The message names the op or file, the values and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device could not supply the memory. Nothing was changed, and the program can go on.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace spool
