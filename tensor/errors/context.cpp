#include <spool/tensor/errors/call_stack.h>
#include <spool/tensor/errors/context.h>
#include <spool/tensor/errors/origin.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/memory/pool.h>

#include <cstdlib>
#include <mutex>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

namespace spool::detail {
namespace {

constexpr std::string_view location_lead = "; called ";

struct Layer {
  std::string path;
  std::string type;
};

struct Facts {
  /// As it was thrown.
  std::string message;
  /// The op that the user called, if that is known.
  const char* op = nullptr;
  /// Whether the op had returned before the error was raised.
  bool is_deferred = false;
  /// Innermost first.
  std::vector<Layer> layers = {};
  std::vector<Ref<CallStack>> stacks = {};
};

/// Puts `op` in place of the op that `message` starts with, or before a message that names none.
std::string naming(const char* op, std::string_view message) {
  if (op == nullptr) return std::string(message);
  const size_t end =
      message.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
  if (end != std::string_view::npos && message.substr(end).starts_with(": ")) {
    message.remove_prefix(end + 2);
  }
  return format_message("{}: {}", op, message);
}

/// Immutable but for the cached text, so that copies of an Error on several threads can share it.
class Context final : public ErrorContext {
 public:
  explicit Context(Facts facts)
      : facts_(std::move(facts)), message_(naming(facts_.op, facts_.message)) {
    const char* lead = "; in Sequential";
    for (const Layer& layer : facts_.layers) {
      message_ += format_message("{} layer {} ({})", lead, layer.path, layer.type);
      lead = " of";
    }
  }

  const Facts& facts() const { return facts_; }
  const char* message() const noexcept override { return message_.c_str(); }

  const char* message_with_location() const noexcept override {
    try {
      const std::lock_guard lock(mutex_);
      if (full_text_.empty()) full_text_ = message_ + location();
      return full_text_.c_str();
    } catch (const std::exception&) {
      return message();
    }
  }

 private:
  void destroy() noexcept override { delete this; }

  std::string location() const {
    for (const Ref<CallStack>& stack : facts_.stacks) {
      const UserFrame frame = stack ? find_user_frame(*stack) : UserFrame();
      if (!frame.exists) continue;
      if (frame.is_innermost || frame.location.empty()) break;
      return std::string(location_lead) + frame.location;
    }
    return "";
  }

  Facts facts_;
  std::string message_;
  mutable std::mutex mutex_;
  mutable std::string full_text_;
};

/// Removes the location from a message that quotes what() of the Error being handled.
std::string without_quoted_location(std::string message) {
  if (message.find(location_lead) == std::string::npos || !std::current_exception()) return message;
  try {
    throw;
  } catch (const Error& handled) {
    const std::string_view quoted = handled.what();
    const size_t found = message.find(quoted);
    if (found != std::string::npos) message.replace(found, quoted.size(), handled.message());
    return message;
  } catch (...) {
    return message;
  }
}

}  // namespace

struct ErrorAccess {
  static Facts facts_of(const Error& error) {
    if (!error.context_) return {error.message()};
    return static_cast<const Context&>(*error.context_).facts();
  }
  static void set(Error& error, Facts facts) {
    error.context_ = Ref<ErrorContext>::adopt(new Context(std::move(facts)));
  }
};

namespace {

template <class Type, class Edit>
std::exception_ptr edited_copy(const Type& error, const Edit& edit) {
  Facts facts = ErrorAccess::facts_of(error);
  edit(facts);
  Type copy = error;
  ErrorAccess::set(copy, std::move(facts));
  return std::make_exception_ptr(copy);
}

/// The original stays as it is, since other threads may rethrow it too. A type that the user
/// derived would be sliced by a copy, and is passed through.
template <class Edit>
std::exception_ptr edited(const std::exception_ptr& error, const Edit& edit) noexcept {
  if (!error) return error;
  try {
    try {
      std::rethrow_exception(error);
    } catch (const OutOfMemory& caught) {
      return typeid(caught) == typeid(OutOfMemory) ? edited_copy(caught, edit) : error;
    } catch (const Error& caught) {
      return typeid(caught) == typeid(Error) ? edited_copy(caught, edit) : error;
    }
  } catch (...) {
    return error;
  }
}

}  // namespace

SPOOL_THREAD_LOCAL const char* called_op = nullptr;
SPOOL_THREAD_LOCAL int line_recording_scopes = 0;
const bool all_threads_record_lines = debug_is_requested();

bool debug_is_requested() {
  const char* value = std::getenv("SPOOL_DEBUG");
  return value != nullptr && std::string_view(value) == "1";
}

[[gnu::noinline]] ErrorContext* spool_capture_error_context(const char* message) noexcept {
  try {
    const bool is_deferred = std::string_view(message).ends_with(gpu_fault_ending);
    Facts facts{without_quoted_location(message), is_deferred ? nullptr : called_op, is_deferred};
    facts.stacks.push_back(CallStack::capture(__builtin_return_address(0)));
    return new Context(std::move(facts));
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

[[gnu::noinline]] Ref<CallStack> capture_stack() noexcept {
  return CallStack::capture(__builtin_return_address(0));
}

std::string call_sites(std::initializer_list<Origin> origins) {
  std::string text;
  bool all_recorded = true;
  for (const Origin& origin : origins) {
    all_recorded = all_recorded && origin.stack;
    const std::string location = origin.stack ? find_user_frame(*origin.stack).location : "";
    if (!location.empty()) text += format_message("; {} was called {}", origin.op, location);
  }
  if (all_recorded) return text;
  return text +
         "; to see the line of each op, set SPOOL_DEBUG=1 or run the forward pass inside a "
         "DetectNan scope";
}

std::exception_ptr with_origin(const std::exception_ptr& error, const Origin& origin) noexcept {
  return edited(error, [&](Facts& facts) {
    if (!facts.is_deferred) {
      facts.op = origin.op;
      if (!origin.stack)
        facts.message += "; it was queued earlier, and SPOOL_DEBUG=1 gives its line";
    }
    facts.is_deferred = true;
    // A thread that waits may run queued work itself, and is then not the one that asked for it.
    facts.stacks = {origin.stack};
  });
}

void rethrow_here(const std::exception_ptr& error) {
  const Ref<CallStack> here = capture_stack();
  std::rethrow_exception(edited(error, [&](Facts& facts) {
    if (facts.op == nullptr && !facts.is_deferred) facts.op = called_op;
    facts.stacks.push_back(here);
  }));
}

void add_note(Error& error, const std::string& note) {
  Facts facts = ErrorAccess::facts_of(error);
  facts.message += note;
  ErrorAccess::set(error, std::move(facts));
}

void add_layer(Error& error, const std::string& name, const std::string& type, bool is_sequential) {
  Facts facts = ErrorAccess::facts_of(error);
  // The layer that waited for a deferred error need not be the one that caused it.
  if (facts.is_deferred) return;
  if (is_sequential && !facts.layers.empty()) {
    facts.layers.back().path.insert(0, name + ".");
  } else {
    facts.layers.push_back({name, type});
  }
  ErrorAccess::set(error, std::move(facts));
}

}  // namespace spool::detail
