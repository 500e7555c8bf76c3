#include <spool/io/formats/torch/pickle.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <map>

namespace spool::detail::io {
namespace {

using Kind = Pickled::Kind;

constexpr uint64_t max_pickle_memory = 512 << 20;
/// Pointers on the stack and in a container, with the room that vectors keep for growth.
constexpr uint64_t opcode_cost = 16;
constexpr uint64_t memo_entry_cost = 64;
constexpr std::size_t max_line_length = 1000;

/// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  text_int = 'I',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8A,
  short_binunicode = 0x8C,
  binunicode8 = 0x8D,
  binbytes8 = 0x8E,
  empty_set = 0x8F,
  additems = 0x90,
  frozenset = 0x91,
  newobj_ex = 0x92,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
  bytearray8 = 0x96
};

/// The decimal digits of a little-endian integer in two's complement, of one byte or more.
std::string decimal(std::string_view bytes) {
  constexpr uint64_t base = 1'000'000'000;
  const bool is_negative = static_cast<int8_t>(bytes.back()) < 0;
  std::vector<uint64_t> groups{0};
  for (std::size_t i = bytes.size(); i-- > 0;) {
    const auto byte = static_cast<uint8_t>(bytes[i]);
    uint64_t carry = is_negative ? 255 - byte + (i == 0 ? 1 : 0) : byte;
    for (uint64_t& group : groups) {
      carry += group * 256;
      group = carry % base;
      carry /= base;
    }
    if (carry != 0) groups.push_back(carry);
  }
  std::string digits = fmt::format("{}{}", is_negative ? "-" : "", groups.back());
  for (std::size_t i = groups.size() - 1; i-- > 0;) digits += fmt::format("{:09}", groups[i]);
  return digits;
}

/// The pickle protocol's stack machine.
class Unpickler {
 public:
  Unpickler(Source& source, PickleBudget& budget) : source_(source), budget_(budget) {}

  Pickle run() {
    for (auto opcode = read<Opcode>(); opcode != Opcode::stop; opcode = read<Opcode>()) {
      budget_.spend(opcode_cost);
      step(opcode);
    }
    pickle_.root = pop();
    return std::move(pickle_);
  }

 private:
  using Items = std::vector<const Pickled*>;

  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto:
        if (const int version = read<uint8_t>(); version > 5) refuse_feature("protocol", version);
        return;
      case Opcode::frame:
        return source_.require(read<uint64_t>(), "the pickle");
      case Opcode::mark:
        return marks_.push_back(stack_.size());
      case Opcode::pop:
        return void(pop());
      case Opcode::pop_mark:
        return void(pop_to_mark());

      case Opcode::binput:
        return remember(read<uint8_t>());
      case Opcode::long_binput:
        return remember(read<uint32_t>());
      case Opcode::memoize:
        return remember(memo_.size());
      case Opcode::binget:
        return recall(read<uint8_t>());
      case Opcode::long_binget:
        return recall(read<uint32_t>());

      case Opcode::none:
        return push({.kind = Kind::constant, .text = "None"});
      case Opcode::newtrue:
        return push({.kind = Kind::constant, .text = "True"});
      case Opcode::newfalse:
        return push({.kind = Kind::constant, .text = "False"});
      case Opcode::binint:
        return push({Kind::integer, read<int32_t>()});
      case Opcode::binint1:
        return push({Kind::integer, read<uint8_t>()});
      case Opcode::binint2:
        return push({Kind::integer, read<uint16_t>()});
      case Opcode::long1: {
        const std::string bytes = read_bytes(read<uint8_t>());
        return push_integer(bytes.empty() ? "0" : decimal(bytes));
      }
      case Opcode::text_int: {  // Python 2's beyond 32 bits, and protocol 1's bools
        const std::string line = read_line();
        if (line != "00" && line != "01") return push_integer(line);
        return push({.kind = Kind::constant, .text = line == "01" ? "True" : "False"});
      }
      case Opcode::binfloat: {
        const auto value = std::bit_cast<double>(__builtin_bswap64(read<uint64_t>()));
        return push({.kind = Kind::constant, .text = python_float(value)});
      }

      case Opcode::short_binunicode:
      case Opcode::short_binstring:
        return push({.kind = Kind::text, .text = read_bytes(read<uint8_t>())});
      case Opcode::binunicode:
      case Opcode::binstring:
        return push({.kind = Kind::text, .text = read_bytes(read<uint32_t>())});
      case Opcode::binunicode8:
        return push({.kind = Kind::text, .text = read_bytes(read<uint64_t>())});
      case Opcode::short_binbytes:
        return push({.kind = Kind::bytes, .text = read_bytes(read<uint8_t>())});
      case Opcode::binbytes:
        return push({.kind = Kind::bytes, .text = read_bytes(read<uint32_t>())});
      case Opcode::binbytes8:
      case Opcode::bytearray8:
        return push({.kind = Kind::bytes, .text = read_bytes(read<uint64_t>())});

      case Opcode::empty_tuple:
      case Opcode::empty_list:
      case Opcode::empty_set:
        return push({Kind::sequence});
      case Opcode::empty_dict:
        return push({Kind::dict});
      case Opcode::tuple1:
        return push({.kind = Kind::sequence, .items = pop(1)});
      case Opcode::tuple2:
        return push({.kind = Kind::sequence, .items = pop(2)});
      case Opcode::tuple3:
        return push({.kind = Kind::sequence, .items = pop(3)});
      case Opcode::tuple:
      case Opcode::frozenset:
        return push({.kind = Kind::sequence, .items = pop_to_mark()});
      case Opcode::append:
        return extend(Kind::sequence, pop(1));
      case Opcode::appends:
      case Opcode::additems:
        return extend(Kind::sequence, pop_to_mark());
      case Opcode::setitem:
        return extend(Kind::dict, pop(2));
      case Opcode::setitems:
        return extend(Kind::dict, pop_to_mark());

      case Opcode::global: {
        const std::string module = read_line();
        return push_global(module, read_line());
      }
      case Opcode::stack_global: {
        const Items parts = pop(2);
        return push_global(parts[0]->text, parts[1]->text);
      }
      case Opcode::newobj_ex:
        pop();  // the keyword arguments
        [[fallthrough]];
      case Opcode::newobj:
      case Opcode::reduce: {
        const Items parts = pop(2);
        return push({.kind = Kind::call, .callee = parts[0], .arguments = parts[1]});
      }
      case Opcode::build: {
        const Pickled* const state = pop();
        top().state = state;
        return;
      }
      case Opcode::binpersid:
        return push({.kind = Kind::persistent_id, .arguments = pop()});
      default:
        refuse_feature("opcode", static_cast<int>(opcode));
    }
  }

  [[noreturn]] void refuse(std::string_view fault) const {
    fail("{}: the pickle {}; the file is damaged", source_.name(), fault);
  }
  [[noreturn]] void refuse_feature(std::string_view feature, int number) const {
    fail(
        "{}: the pickle has {} {}, which spool does not read; unless the file is damaged, save its "
        "state_dict() with a pickle_protocol from 2 to 5",
        source_.name(), feature, number);
  }

  template <class T>
  T read() {
    return source_.read_value<T>("the pickle");
  }
  std::string read_bytes(uint64_t count) {
    source_.require(count, "the pickle");
    budget_.spend(count);
    return source_.read_string(count, "the pickle");
  }
  std::string read_line() {
    std::string line;
    for (char next = read<char>(); next != '\n'; next = read<char>()) {
      if (line.size() == max_line_length) refuse("has a name without an end");
      line += next;
    }
    budget_.spend(line.size());
    return line;
  }

  void push(Pickled object) {
    budget_.spend(sizeof object);
    stack_.push_back(&pickle_.objects.emplace_back(std::move(object)));
  }
  void push_integer(const std::string& digits) {
    int64_t value = 0;
    const char* const last = digits.data() + digits.size();
    const auto [end, error] = std::from_chars(digits.data(), last, value);
    if (end != last || digits.empty()) refuse("has an integer that is not digits");
    budget_.spend(digits.size());
    push(error == std::errc() ? Pickled{Kind::integer, value} : Pickled{Kind::constant, 0, digits});
  }
  void push_global(std::string_view module, std::string_view name) {
    budget_.spend(module.size() + name.size());
    // Protocol 2 uses the names of Python 2.
    if (module == "__builtin__") module = "builtins";
    push({.kind = Kind::global, .text = fmt::format("{}.{}", module, name)});
  }

  /// What lies below the last mark is out of reach.
  void require_objects(std::size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) {
      refuse("takes more from its stack than is there");
    }
  }
  Pickled& top() {
    require_objects(1);
    return *stack_.back();
  }
  const Pickled* pop() {
    const Pickled* const object = &top();
    stack_.pop_back();
    return object;
  }
  Items pop(std::size_t count) {
    require_objects(count);
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  Items pop_to_mark() {
    if (marks_.empty()) refuse("ends a container that it did not start");
    Items items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }
  void extend(Kind kind, const Items& items) {
    Pickled& container = top();
    if ((container.kind != kind && container.kind != Kind::call) ||
        (kind == Kind::dict && items.size() % 2 != 0)) {
      refuse("adds items to an object that cannot hold them");
    }
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void remember(uint64_t index) {
    budget_.spend(memo_entry_cost);
    memo_[index] = &top();
  }
  void recall(uint64_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) refuse("refers to an object that it does not have");
    stack_.push_back(found->second);
  }

  Source& source_;
  PickleBudget& budget_;
  Pickle pickle_;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  // The file chooses the indices, which could make an array huge or a hash table slow.
  std::map<uint64_t, Pickled*> memo_;
};

}  // namespace

int64_t expansion_limit(int64_t file_size) {
  constexpr int64_t least = 16 << 20;
  constexpr int64_t factor = 128;
  return least + factor * std::min(file_size, (INT64_MAX - least) / factor);
}

PickleBudget::PickleBudget(const RandomAccessSource& file)
    : name_(file.name()),
      limit_(std::min<uint64_t>(expansion_limit(*file.size()), max_pickle_memory)) {}

void PickleBudget::spend(uint64_t bytes) {
  if (bytes > limit_ - spent_) {
    fail(
        "{}: its pickle expands to more than {} bytes, the limit for a file of this size; save "
        "fewer or less repeated objects, such as the state_dict() alone",
        name_, limit_);
  }
  spent_ += bytes;
}

Pickle read_pickle(Source& source, PickleBudget& budget) { return Unpickler(source, budget).run(); }

std::string python_float(double value) {
  if (std::isnan(value)) return "nan";  // whatever its sign
  const std::string text = fmt::format("{}", value);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

}  // namespace spool::detail::io
