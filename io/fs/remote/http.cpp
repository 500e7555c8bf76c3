#include <fcntl.h>
#include <spool/io/fs/remote/http.h>
#include <spool/io/fs/remote/libcurl.h>
#include <spool/io/fs/remote/url.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <random>
#include <thread>

namespace spool::detail::io {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// For a body that is not a file's contents.
constexpr std::size_t max_body_bytes = 1 << 20;

/// The state of one attempt, for libcurl's callbacks.
struct Transfer {
  const Request& request;
  std::chrono::seconds timeout;
  Reply reply = {};
  int announced_status = 0;
  int tries = 0;
  int64_t sent = 0;
  curl_off_t moved = 0;
  Clock::time_point moved_at = Clock::now();
  /// Exceptions may not pass through C.
  std::exception_ptr thrown = {};

  std::size_t take_header(char* data, std::size_t size) {
    std::string_view line(data, size);
    line = line.substr(0, line.find_first_of("\r\n"));
    if (line.starts_with("HTTP/")) {
      reply.headers.clear();
      announced_status =
          static_cast<int>(parse_count(line.substr(line.find(' ') + 1, 3)).value_or(0));
    } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      reply.headers[fold_case(line.substr(0, colon))] = trim(line.substr(colon + 1));
    } else if (line.empty() && announced_status >= 200) {
      reply.status = announced_status;
    }
    return size;
  }

  std::size_t take_body(char* data, std::size_t size) {
    const std::string_view bytes(data, size);
    std::size_t taken = 0;
    if (reply.status / 100 == 2 && !request.target.empty()) {
      const std::span<char> room = request.target.subspan(reply.received);
      taken = bytes.copy(room.data(), room.size());
      reply.received += static_cast<int64_t>(taken);
    } else {
      taken = std::min(size, max_body_bytes - reply.body.size());
      reply.body.append(bytes, 0, taken);
    }
    reply.overflowed = taken < size;
    return taken;
  }

  std::size_t give_body(char* data, std::size_t size) {
    if (request.body == nullptr) return 0;
    const int64_t got = request.body->read_at(sent, data, static_cast<int64_t>(size));
    sent += got;
    return got;
  }

  template <auto Method>
  static std::size_t call(char* data, std::size_t, std::size_t size, void* state) {
    auto& transfer = *static_cast<Transfer*>(state);
    try {
      return (transfer.*Method)(data, size);
    } catch (...) {
      transfer.thrown = std::current_exception();
      return CURL_READFUNC_ABORT;  // which stops the other two as well
    }
  }

  /// libcurl tries again by itself if a connection that it reused is closed without a reply.
  static int count_try(void* state, char*, char*, int, int) {
    ++static_cast<Transfer*>(state)->tries;
    return CURL_PREREQFUNC_OK;
  }

  static int seek(void* state, curl_off_t offset, int) {
    static_cast<Transfer*>(state)->sent = offset;
    return CURL_SEEKFUNC_OK;
  }

  /// libcurl's own limit is a byte a second, and S3 sends less while it joins an upload's parts.
  static int check_progress(void* state, curl_off_t, curl_off_t down, curl_off_t, curl_off_t up) {
    auto& transfer = *static_cast<Transfer*>(state);
    if (std::exchange(transfer.moved, down + up) != down + up) transfer.moved_at = Clock::now();
    return Clock::now() - transfer.moved_at >= transfer.timeout ? 1 : 0;
  }
};

int close_on_exec(void*, curl_socket_t socket, curlsocktype) {
  ::fcntl(socket, F_SETFD, FD_CLOEXEC);
  return CURL_SOCKOPT_OK;
}

bool is_among(int value, std::initializer_list<int> values) {
  return std::ranges::count(values, value) > 0;
}

/// Says in the reply how the attempt ended.
void classify(Transfer& transfer, CURLcode code, const std::string& reason) {
  Reply& reply = transfer.reply;
  if (reply.received > 0) return;
  if (reply.status >= 300 || (code == CURLE_OK && reply.status != 0)) {
    reply.transient = is_among(reply.status, {408, 429, 500, 502, 503, 504});
    reply.in_doubt = transfer.tries > 1 || is_among(reply.status, {500, 502, 504});
    return;
  }
  reply.in_doubt = transfer.tries > 0;
  reply.timed_out = is_among(code, {CURLE_ABORTED_BY_CALLBACK, CURLE_OPERATION_TIMEDOUT});
  const bool is_untrusted =
      is_among(code, {CURLE_PEER_FAILED_VERIFICATION, CURLE_SSL_CACERT_BADFILE});
  reply.failure = reply.timed_out
                      ? fmt::format("it timed out after {} s of silence (SPOOL_REMOTE_TIMEOUT)",
                                    transfer.timeout.count())
                  : code == CURLE_OK ? "the connection was cut"
                  : is_untrusted ? "the server's TLS certificate could not be verified: " + reason
                                 : reason;
  reply.transient = !is_untrusted && !is_among(code, {CURLE_URL_MALFORMAT, CURLE_WRITE_ERROR,
                                                      CURLE_UNSUPPORTED_PROTOCOL});
}

}  // namespace

std::string environment(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

int positive_setting(const char* name, const std::string& value, int otherwise) {
  if (value.empty()) return otherwise;
  const int64_t number = parse_count(value).value_or(0);
  if (number == 0) fail("{} is {}; set it to a positive whole number", name, shown(value));
  return static_cast<int>(std::min<int64_t>(number, 1'000'000));
}

std::string unique_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

HttpOptions HttpOptions::from_environment() {
  HttpOptions options;
  const auto read = [](const char* name, int& value) {
    value = positive_setting(name, environment(name), value);
  };
  read("SPOOL_REMOTE_ATTEMPTS", options.attempts);
  read("SPOOL_REMOTE_TIMEOUT", options.timeout_seconds);
  return options;
}

std::string Reply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

std::string Reply::summary() const {
  return (attempts > 1 ? fmt::format("on the last of {} attempts, ", attempts) : "") +
         (failure.empty() ? fmt::format("the server answered {}", status) : failure);
}

HttpClient::HttpClient(std::string name, HttpOptions options)
    : name_(std::move(name)), options_(std::move(options)) {}

HttpClient::~HttpClient() {
  for (void* handle : idle_) Libcurl::load(name_).easy_cleanup(handle);
}

void* HttpClient::take_handle() const {
  const std::lock_guard lock(mutex_);
  void* const handle = idle_.empty() ? Libcurl::load(name_).easy_init() : idle_.back();
  if (handle == nullptr) throw std::bad_alloc();
  if (!idle_.empty()) idle_.pop_back();
  return handle;
}

Reply HttpClient::send(const Request& request) const {
  const Libcurl& curl = Libcurl::load(name_);
  Transfer transfer{request, std::chrono::seconds(options_.timeout_seconds)};
  char detail[CURL_ERROR_SIZE] = "";
  std::unique_ptr<curl_slist, decltype(curl.slist_free_all)> headers(nullptr, curl.slist_free_all);
  std::unique_ptr<void, decltype(curl.easy_cleanup)> handle(take_handle(), curl.easy_cleanup);
  const auto set = [&](CURLoption option, auto value) {
    if (const CURLcode code = curl.easy_setopt(handle.get(), option, value); code != CURLE_OK) {
      fail("{}: libcurl refused option {}: {}; install a full build of it", name_,
           static_cast<int>(option), curl.easy_strerror(code));
    }
  };
  const auto add_header = [&](const char* line) {
    curl_slist* const list = curl.slist_append(headers.get(), line);
    if (list == nullptr) throw std::bad_alloc();
    if (!headers) headers.reset(list);
  };

  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PATH_AS_IS, 1L);  // a key may have a .. part
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  if (request.method == "HEAD") set(CURLOPT_NOBODY, 1L);
  if (request.method == "PUT" || request.method == "POST") {
    set(CURLOPT_POST, 1L);
    set(CURLOPT_POSTFIELDSIZE_LARGE, curl_off_t{request.body ? *request.body->size() : 0});
    add_header("Content-Type: application/octet-stream");
  }
  for (const std::string& line : request.headers) add_header(line.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_USERAGENT, "spool");
  if (const auto& key = request.signing_key) {
    set(CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", key->region).c_str());
    set(CURLOPT_USERNAME, key->id.c_str());
    set(CURLOPT_PASSWORD, key->secret.c_str());
  }
  if (!options_.ca_bundle.empty()) {
    set(CURLOPT_CAINFO, options_.ca_bundle.c_str());
    set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }

  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_CONNECTTIMEOUT, long{options_.timeout_seconds});
  set(CURLOPT_EXPECT_100_TIMEOUT_MS, 250L);  // for a server that never says to go on
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  set(CURLOPT_ERRORBUFFER, detail);
  set(CURLOPT_SOCKOPTFUNCTION, close_on_exec);
  set(CURLOPT_HEADERFUNCTION, &Transfer::call<&Transfer::take_header>);
  set(CURLOPT_WRITEFUNCTION, &Transfer::call<&Transfer::take_body>);
  set(CURLOPT_READFUNCTION, &Transfer::call<&Transfer::give_body>);
  set(CURLOPT_PREREQFUNCTION, &Transfer::count_try);
  set(CURLOPT_SEEKFUNCTION, &Transfer::seek);
  set(CURLOPT_XFERINFOFUNCTION, &Transfer::check_progress);
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA,
                                  CURLOPT_PREREQDATA, CURLOPT_SEEKDATA, CURLOPT_XFERINFODATA}) {
    set(option, &transfer);
  }

  const CURLcode code = curl.easy_perform(handle.get());
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  // libcurl quotes a malformed proxy URL, with its password.
  const bool can_quote = *detail != '\0' && std::ranges::count(detail, '@') == 0;
  classify(transfer, code, can_quote ? one_line(detail, 200) : curl.easy_strerror(code));

  curl.easy_reset(handle.get());
  const std::lock_guard lock(mutex_);
  idle_.push_back(handle.get());
  static_cast<void>(handle.release());
  return std::move(transfer.reply);
}

Reply HttpClient::retry(const std::function<Reply()>& attempt) const {
  // Each costs a long wait, so they get fewer attempts than other failures.
  constexpr int max_timeouts = 2;
  int timeouts = 0;
  bool in_doubt = false;
  std::chrono::milliseconds backoff = 50ms;
  for (int count = 1;; ++count) {
    Reply reply = attempt();
    reply.attempts = count;
    reply.in_doubt = in_doubt = in_doubt || reply.in_doubt;
    timeouts += reply.timed_out;
    if (!reply.transient || count == options_.attempts || timeouts == max_timeouts) return reply;
    // Jitter keeps the ranks of a job from coming back all at once.
    std::this_thread::sleep_for(backoff * (50 + std::random_device()() % 51) / 100);
    backoff = std::min(2 * backoff, 20'000ms);
  }
}

}  // namespace spool::detail::io
