#pragma once

#include <spool/tensor/ref.h>

#include <stdexcept>
#include <string>

namespace spool {
namespace detail {

/// What is known of where an error came from; see Note [Error locations].
class ErrorContext : public RefCounted {
 public:
  virtual const char* message() const noexcept = 0;
  virtual const char* message_with_location() const noexcept = 0;

 protected:
  ~ErrorContext() = default;
};

struct ErrorAccess;

/// Null if there is no memory for it. It is weak because a GPU plugin does not link to libspool.
extern "C" [[gnu::weak, gnu::visibility("default")]] ErrorContext* spool_capture_error_context(
    const char* message) noexcept;

}  // namespace detail

/// Everything that spool throws. The message names the op or file, the values and the remedy.
class Error : public std::runtime_error {
 public:
  // Inlined, so that the first captured frame is that of the code which throws.
  [[gnu::always_inline]] explicit Error(const char* message) : std::runtime_error(message) {
    if (detail::spool_capture_error_context == nullptr) return;
    context_ = Context::adopt(detail::spool_capture_error_context(message));
  }
  [[gnu::always_inline]] explicit Error(const std::string& message) : Error(message.c_str()) {}

  /// The message, and then the file and line in your program that called spool, or the function if
  /// the program was built without -g. An Error that your own code makes gets no location.
  const char* what() const noexcept override {
    return context_ ? context_->message_with_location() : std::runtime_error::what();
  }
  /// The message alone, to show to those who have no source.
  const char* message() const noexcept {
    return context_ ? context_->message() : std::runtime_error::what();
  }

 private:
  friend struct detail::ErrorAccess;
  using Context = detail::Ref<detail::ErrorContext>;
  Context context_;
};

/// A device could not supply the memory. Nothing was changed, and the program can go on.
class OutOfMemory : public Error {
 public:
  [[gnu::always_inline]] explicit OutOfMemory(const char* message) : Error(message) {}
  [[gnu::always_inline]] explicit OutOfMemory(const std::string& message) : Error(message) {}
};

}  // namespace spool
