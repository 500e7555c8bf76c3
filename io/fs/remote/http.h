#pragma once

// HTTP through libcurl, which is loaded on first use. No redirect is followed here.

#include <spool/io/fs/source.h>

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace spool::detail::io {

/// Empty if the variable is not set.
std::string environment(const char* name);
/// The value of a setting that must be a positive whole number, or `otherwise` if it is empty.
int positive_setting(const char* name, const std::string& value, int otherwise);
/// 32 random hex digits, to tell one save from any other on any machine.
std::string unique_id();

struct HttpOptions {
  /// From SPOOL_REMOTE_ATTEMPTS and SPOOL_REMOTE_TIMEOUT.
  static HttpOptions from_environment();

  int attempts = 8;
  /// How long a request may go without moving a byte.
  int timeout_seconds = 30;
  /// A file of certificates to trust in place of the system's.
  std::string ca_bundle = {};
};

/// What AWS Signature Version 4 signs a request to S3 with.
struct SigningKey {
  std::string id;
  std::string secret;
  std::string region;
};

struct Request {
  std::string method = "GET";
  std::string url = {};
  std::vector<std::string> headers = {};
  const RandomAccessSource* body = nullptr;
  /// If not empty, takes the body of a 2xx reply.
  std::span<char> target = {};
  std::optional<SigningKey> signing_key = {};
};

struct Reply {
  /// Empty if there is none. `name` is in lower case.
  std::string header(const std::string& name) const;
  bool ok() const { return failure.empty() && status / 100 == 2; }
  /// For a message: the failure or the status, and the number of attempts.
  std::string summary() const;

  /// 0 unless all the headers arrived.
  int status = 0;
  std::map<std::string, std::string> headers;
  std::string body;
  /// The bytes put in the request's target. A download that broke off after some is still `ok`,
  /// so that the caller asks only for the rest.
  int64_t received = 0;
  /// The body had more bytes than the target.
  bool overflowed = false;

  /// Why there is no whole reply.
  std::string failure;
  bool timed_out = false;
  /// Another attempt may succeed.
  bool transient = false;
  /// This attempt or an earlier one may have taken effect, although no reply says so.
  bool in_doubt = false;
  int attempts = 1;
};

/// Threads may share a client. Its connections end with it, so none is reused after a fork.
class HttpClient {
 public:
  /// `name` is the prefix of error messages.
  HttpClient(std::string name, HttpOptions options);
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  /// One attempt.
  Reply send(const Request& request) const;
  /// Repeats `attempt`, with exponential backoff, while its reply is transient. Returns the last.
  Reply retry(const std::function<Reply()>& attempt) const;

 private:
  void* take_handle() const;

  std::string name_;
  HttpOptions options_;
  mutable std::mutex mutex_;
  /// libcurl's handles, each with its open connections.
  mutable std::vector<void*> idle_;
};

}  // namespace spool::detail::io
