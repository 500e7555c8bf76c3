#pragma once

// What the tests of remote files share: an HTTP server on 127.0.0.1, and a clean environment.

#include <tests/io/support.h>

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

using Fields = std::map<std::string, std::string>;

struct HttpRequest {
  /// Empty if there is none. `name` is in lower case.
  std::string header(const std::string& name) const;
  std::string parameter(const std::string& name) const;

  std::string method;
  /// The path and the query, as they were sent.
  std::string target;
  /// These two are decoded.
  std::string path;
  Fields query;
  Fields headers;
  std::string body;
};

struct HttpResponse {
  static HttpResponse cut() { return {.cut_after = 0}; }

  int status = 200;
  std::string body = {};
  Fields headers = {};
  /// Closes the connection after this many bytes, counted from the status line.
  std::size_t cut_after = std::string::npos;
  /// In place of closing it, keeps it open and silent.
  bool stalls = false;
};

class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  /// Handlers run one at a time.
  explicit HttpServer(Handler handler);
  ~HttpServer();

  /// 127.0.0.1 and the port.
  const std::string& address() const { return address_; }
  /// Those so far, without their bodies.
  std::vector<HttpRequest> requests() const;
  /// How many had `part` in their method and target, such as "GET /bucket".
  int count(const std::string& part) const;
  /// Answers the next `times` requests that have `part`, after letting `skip` of them pass.
  void intercept(const std::string& part, int times, Handler handler, int skip = 0);
  void intercept(const std::string& part, int times, const HttpResponse& response, int skip = 0);

 private:
  struct Interception {
    std::string part;
    int times;
    Handler handler;
    int skip;
  };

  void serve(int connection);
  HttpResponse answer(HttpRequest request);

  Handler handler_;
  int listener_;
  std::string address_;
  mutable std::mutex mutex_;
  std::vector<Interception> interceptions_;
  std::vector<HttpRequest> requests_;
  std::vector<int> connections_;
  std::vector<std::thread> threads_;
  std::thread acceptor_;
};

/// Hides the user's AWS, Hadoop and proxy settings and home folder, until it ends.
class CleanEnvironment {
 public:
  CleanEnvironment();
  ~CleanEnvironment();

  void set(const char* name, const std::string& value) const;

  const Folder home;

 private:
  Fields saved_;
};

inline constexpr std::size_t mebibyte = 1 << 20;
inline constexpr int always = 1'000'000;

/// Bytes in which a misplaced range shows.
std::string pattern(std::size_t size, unsigned seed = 0);
std::string read_file(const std::string& path);
void write_file(const std::string& path, const std::string& bytes);
/// Round-trips every kind of file that the library writes, under `folder`, which ends in a slash.
void check_every_function(const std::string& folder);
