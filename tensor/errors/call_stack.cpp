#include <backtrace.h>
#include <cxxabi.h>
#include <spool/tensor/errors/call_stack.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/fork.h>
#include <spool/tensor/platform.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

namespace spool::detail {
namespace {

using std::string_view;

/// One function at an address, of which inlining makes several. libbacktrace owns the strings.
struct Frame {
  string_view function;
  string_view file;
  int line;
};

string_view or_empty(const char* text) { return text != nullptr ? text : ""; }

bool contains(string_view text, string_view part) { return text.find(part) != string_view::npos; }

bool starts_with_any(string_view text, std::initializer_list<string_view> prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](string_view prefix) { return text.starts_with(prefix); });
}

bool is_mangled(string_view function) { return function.starts_with("_Z"); }

/// A mangled name from its outermost namespace on.
string_view outermost_scope(string_view function) {
  if (!is_mangled(function)) return {};
  return function.substr(std::min(function.find_first_not_of("ZNKVROL", 1), function.size()));
}

bool is_spool_name(string_view function) { return outermost_scope(function).starts_with("5spool"); }

/// A function of the standard library, of the compiler's runtime, or of one of spool's
/// dependencies.
bool is_system_name(string_view function) {
  return function.starts_with("__") || function == "_start" || function == "asan_thread_start" ||
         starts_with_any(outermost_scope(function),
                         {"S", "9__gnu_cxx", "6__asan", "3fmt", "3hwy", "4dnnl", "8nlohmann"});
}

/// A shared library that holds none of the user's code.
bool is_spool_or_system_library(string_view path) {
  const string_view name = path.substr(path.rfind('/') + 1);
  return starts_with_any(
             name, {"libspool.so", "libspool_cuda", "libspool_distributed.so", "libspool_image.so",
                    "libspool_tokenizer.so", "libc.so", "libstdc++.so", "libzip.so"}) ||
         (name.starts_with("lib") && starts_with_any(path, {"/lib", "/usr/lib"}));
}

bool starts_with_spool_folder(string_view path) {
  return starts_with_any(path, {"tensor/", "backends/", "runtime/", "autograd/", "ops/", "io/",
                                "nn/", "distributed/", "dlpack.h", "fmt.h"});
}

/// Some of libstdc++ is in include/TRIPLET/c++/, which clang names by a path through /usr/lib.
bool is_system_header(string_view file) {
  return file.starts_with("/usr/include/") || contains(file, "/include/c++/") ||
         contains(file, "-linux-gnu/c++/");
}

/// Every header is included as <spool/...>, wherever it is installed.
bool is_spool_header(string_view file) {
  constexpr string_view folder = "/spool/";
  const size_t found = file.rfind(folder);
  return file.ends_with(".h") && found != string_view::npos &&
         starts_with_spool_folder(file.substr(found + folder.size()));
}

/// The qualified name, without parameters.
std::string readable(string_view function) {
  // The compiler names a part or a copy of a function as in "main.cold".
  const std::string symbol(function.substr(0, function.find('.')));
  if (!is_mangled(symbol)) return symbol;
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  if (!demangled) return symbol;
  const string_view name = demangled.get();
  int depth = 0;
  for (size_t i = name.rfind(')'); i != string_view::npos; --i) {
    if (name[i] == ')') ++depth;
    if (name[i] == '(' && --depth == 0) return std::string(name.substr(0, i));
  }
  return std::string(name);
}

/// Absent debug information is no fault: the lookup then gives nothing.
void ignore_error(void* /*data*/, const char* /*message*/, int /*number*/) {}

/// The symbols and debug information of the process.
class Symbols {
 public:
  UserFrame find_user_frame(const CallStack& stack) {
    bool is_innermost = true;
    for (const uintptr_t address : stack.addresses()) {
      if (load_if_users(address)) {
        const std::vector<Frame> frames = frames_at(address);
        const string_view symbol = symbol_at(address);
        for (const Frame& frame : frames) {
          if (is_users(frame)) {
            return {true, is_innermost, format_message("at {}:{}", frame.file, frame.line)};
          }
          is_innermost = is_innermost && frame.file.ends_with("tensor/error.h");
        }
        // Split debug information has lines but no inlined calls, so it can hide the user's frame.
        const bool is_complete = !frames.empty() && !frames.back().function.empty();
        if (!is_complete && !is_spool_name(symbol) && !is_system_name(symbol)) {
          // Without a symbol, this may as well be a frame of a static spool.
          return {true, is_innermost, symbol.empty() ? "" : "from " + readable(symbol)};
        }
      }
      is_innermost = false;
    }
    return {};
  }

 private:
  /// Whether the user's code may be at `address`. If so, its file is ready for lookups.
  bool load_if_users(uintptr_t address) {
    const auto file = platform::loaded_file_at(address);
    if (!file || is_spool_or_system_library(file->path)) return false;
    // libbacktrace lists the loaded files once, and a state cannot be freed. So a new one is made
    // only for a file that has been loaded since.
    if (std::find(loaded_.begin(), loaded_.end(), *file) == loaded_.end()) load();
    return state_ != nullptr;
  }

  void load() {
    loaded_ = platform::loaded_files();
    state_ = backtrace_create_state(nullptr, 0, ignore_error, nullptr);
    if (state_ == nullptr) return;
    constexpr string_view this_file = "tensor/errors/call_stack.cpp";
    const std::vector<Frame> own = frames_at(reinterpret_cast<uintptr_t>(&ignore_error));
    if (!own.empty() && own.back().file.ends_with(this_file)) {
      source_root_ = own.back().file.substr(0, own.back().file.size() - this_file.size());
    }
  }

  /// Innermost first. Empty without debug information.
  std::vector<Frame> frames_at(uintptr_t address) const {
    std::vector<Frame> frames;
    const auto add = [](void* out, uintptr_t, const char* file, int line, const char* function) {
      if (file != nullptr && line > 0) {
        static_cast<std::vector<Frame>*>(out)->push_back({or_empty(function), file, line});
      }
      return 0;
    };
    backtrace_pcinfo(state_, address, add, ignore_error, &frames);
    return frames;
  }

  string_view symbol_at(uintptr_t address) const {
    string_view symbol;
    const auto set = [](void* out, uintptr_t, const char* name, uintptr_t, uintptr_t) {
      *static_cast<string_view*>(out) = or_empty(name);
    };
    backtrace_syminfo(state_, address, set, ignore_error, &symbol);
    return symbol;
  }

  bool is_users(const Frame& frame) const {
    if (is_system_name(frame.function) || is_system_header(frame.file)) return false;
    // A full name settles it, even in a project whose folders are named as spool's are. Lambdas and
    // functions with internal linkage have none.
    if (is_mangled(frame.function) && !is_spool_name(frame.function)) return true;
    if (is_spool_header(frame.file)) return false;
    return source_root_.empty() || !frame.file.starts_with(source_root_) ||
           !starts_with_spool_folder(frame.file.substr(source_root_.size()));
  }

  backtrace_state* state_ = nullptr;
  std::vector<platform::LoadedFile> loaded_;
  /// Where spool's sources were, if it was built with debug information.
  string_view source_root_;
};

std::mutex symbols_mutex;
[[maybe_unused]] const int fork_handlers = hold_during_fork<symbols_mutex>();

}  // namespace

Ref<CallStack> CallStack::capture(const void* return_address) noexcept {
  struct Walk {
    uintptr_t start;
    size_t count = 0;
    std::array<uintptr_t, 64> addresses = {};
  } walk{reinterpret_cast<uintptr_t>(return_address)};
  const auto visit = [](_Unwind_Context* context, void* data) {
    Walk& walk = *static_cast<Walk*>(data);
    const uintptr_t next = _Unwind_GetIP(context);
    if (next == 0 || (walk.count == 0 && next != walk.start)) return _URC_NO_REASON;
    // The instruction after a call may belong to the next line.
    walk.addresses[walk.count++] = next - 1;
    return walk.count < walk.addresses.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(visit, &walk);
  try {
    auto stack = Ref<CallStack>::adopt(new CallStack);
    stack->addresses_.assign(walk.addresses.data(), walk.addresses.data() + walk.count);
    return stack;
  } catch (const std::bad_alloc&) {
    return {};
  }
}

UserFrame find_user_frame(const CallStack& stack) {
  const std::lock_guard lock(symbols_mutex);
  // Never destroyed, since std::terminate and static destructors may call what().
  static auto* const symbols = new Symbols;
  return symbols->find_user_frame(stack);
}

}  // namespace spool::detail
