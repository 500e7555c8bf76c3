#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <spool/io/fs/paths.h>
#include <spool/io/fs/remote/url.h>
#include <spool/spool.h>
#include <sys/socket.h>
#include <tests/io/fs/server.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <sstream>

using sp::detail::io::percent_decode;

namespace {

constexpr auto npos = std::string::npos;

std::string value_of(const Fields& fields, const std::string& name) {
  return fields.contains(name) ? fields.at(name) : "";
}

std::string lower(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

HttpRequest parse_head(const std::string& head) {
  HttpRequest request;
  std::istringstream lines(head);
  std::string line;
  lines >> request.method >> request.target >> line >> std::ws;
  while (std::getline(lines, line) && line != "\r") {
    const std::size_t colon = line.find(':');
    request.headers[lower(line.substr(0, colon))] = line.substr(colon + 2, line.size() - colon - 3);
  }
  std::istringstream target(request.target);
  std::getline(target, line, '?');
  request.path = percent_decode(line);
  while (std::getline(target, line, '&')) {
    std::ranges::replace(line, '+', ' ');
    request.query[line.substr(0, line.find('='))] = percent_decode(line.substr(line.find('=') + 1));
  }
  return request;
}

void send_all(int connection, std::string_view bytes) {
  for (ssize_t sent = 0; !bytes.empty(); bytes.remove_prefix(sent)) {
    sent = send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent <= 0) return;
  }
}

bool has_part(const HttpRequest& request, const std::string& part) {
  return (request.method + " " + request.target).find(part) != npos;
}

/// Removes the variables that bear on remote files, and returns them.
Fields take_settings() {
  Fields settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (name.starts_with("AWS_") || name.starts_with("HADOOP_") ||
        name.starts_with("SPOOL_REMOTE_") || lower(name).ends_with("_proxy") || name == "HOME" ||
        name == "TMPDIR") {
      settings[name] = std::getenv(name.c_str());
    }
  }
  for (const auto& [name, value] : settings) unsetenv(name.c_str());
  return settings;
}

}  // namespace

std::string HttpRequest::header(const std::string& name) const { return value_of(headers, name); }
std::string HttpRequest::parameter(const std::string& name) const { return value_of(query, name); }

HttpServer::HttpServer(Handler handler)
    : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  const int on = 1;
  setsockopt(listener_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  REQUIRE(bind(listener_, reinterpret_cast<sockaddr*>(&address), size) == 0);
  REQUIRE(listen(listener_, 64) == 0);
  getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &size);
  address_ = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  acceptor_ = std::thread([this] {
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0;) {
      connections_.push_back(connection);
      threads_.emplace_back([this, connection] {
        serve(connection);
        shutdown(connection, SHUT_RDWR);
      });
    }
  });
}

HttpServer::~HttpServer() {
  shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  close(listener_);
  for (const int connection : connections_) shutdown(connection, SHUT_RDWR);
  for (std::thread& thread : threads_) thread.join();
  for (const int connection : connections_) close(connection);
}

void HttpServer::serve(int connection) {
  while (true) {
    std::string head;
    for (char c = 0; !head.ends_with("\r\n\r\n"); head += c) {
      if (recv(connection, &c, 1, 0) != 1) return;
    }
    HttpRequest request = parse_head(head);
    if (!request.header("expect").empty()) send_all(connection, "HTTP/1.1 100 Continue\r\n\r\n");
    const ssize_t size = std::stol("0" + request.header("content-length"));
    request.body.resize(size);
    if (size > 0 && recv(connection, request.body.data(), size, MSG_WAITALL) != size) return;

    const bool wants_body = request.method != "HEAD";
    const HttpResponse response = answer(std::move(request));
    std::ostringstream wire;
    wire << "HTTP/1.1 " << response.status << " Status\r\n";
    for (const auto& [name, value] : response.headers) wire << name << ": " << value << "\r\n";
    wire << "Content-Length: " << std::to_string(response.body.size()) << "\r\n\r\n";
    if (wants_body) wire << response.body;
    send_all(connection, wire.view().substr(0, response.cut_after));
    if (response.cut_after < wire.view().size() && !response.stalls) return;
  }
}

HttpResponse HttpServer::answer(HttpRequest request) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(interceptions_, [&](Interception& next) {
    return has_part(request, next.part) && next.skip-- <= 0 && next.times-- > 0;
  });
  HttpResponse response = (found != interceptions_.end() ? found->handler : handler_)(request);
  std::string().swap(request.body);
  requests_.push_back(std::move(request));
  return response;
}

std::vector<HttpRequest> HttpServer::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

int HttpServer::count(const std::string& part) const {
  int count = 0;
  for (const HttpRequest& request : requests()) count += has_part(request, part);
  return count;
}

void HttpServer::intercept(const std::string& part, int times, Handler handler, int skip) {
  const std::lock_guard lock(mutex_);
  interceptions_.push_back({part, times, std::move(handler), skip});
}

void HttpServer::intercept(const std::string& part, int times, const HttpResponse& response,
                           int skip) {
  const auto handler = [response](const HttpRequest&) { return response; };
  intercept(part, times, handler, skip);
}

CleanEnvironment::CleanEnvironment() : saved_(take_settings()) { set("HOME", home.path("")); }

CleanEnvironment::~CleanEnvironment() {
  take_settings();
  for (const auto& [name, value] : saved_) set(name.c_str(), value);
}

void CleanEnvironment::set(const char* name, const std::string& value) const {
  setenv(name, value.c_str(), 1);
}

std::string pattern(std::size_t size, unsigned seed) {
  std::string bytes(size + 3, '\0');
  char* const data = bytes.data();
  for (uint32_t i = 0; i < size; i += 4) {
    const uint32_t word = (i + seed) * 2654435761U;
    std::memcpy(data + i, &word, 4);
  }
  bytes.resize(size);
  return bytes;
}

std::string read_file(const std::string& path) {
  const auto file = sp::detail::io::open_source(path);
  std::string bytes = file->read_string(*file->size(), "the file");
  file->expect_end();
  return bytes;
}

void write_file(const std::string& path, const std::string& bytes) {
  const auto file = sp::detail::io::open_sink(path);
  file->write(bytes);
  file->commit();
}

void check_every_function(const std::string& folder) {
  const sp::Tensor x = sp::arange(300'000);
  for (const std::string name : {"x.safetensors", "x.npy", "x.npz"}) {
    sp::save(folder + name, x);
    CHECK(sp::equal(sp::load_tensor(folder + name), x));
  }
  write_file(folder + "x.index.json", R"({"weight_map": {"0": "./x.safetensors"}})");
  CHECK(sp::equal(sp::load_tensor(folder + "x.index.json"), x));
  sp::write_csv(folder + "x.csv", sp::Table({{"x", x}}));
  CHECK(sp::equal(sp::read_csv(folder + "x.csv").to_tensor().flatten().to(sp::int64), x));
  write_file(folder + "x.csv.gz", gzip(read_file(folder + "x.csv")));
  CHECK(sp::read_csv(folder + "x.csv.gz").num_rows() == x.numel());

  const sp::TensorMap torch_files = sp::load(TORCH_FIXTURES);
  for (const char* form : {"views:zip2", "views:stream2"}) {
    const std::vector<uint8_t> bytes = torch_files.at(form).to_vector<uint8_t>();
    write_file(folder + "x.pt", {bytes.begin(), bytes.end()});
    CHECK(sp::equal(sp::load(folder + "x.pt").at("part"), torch_files.at("views/part")));
  }

  sp::nn::Linear saved(3, 2), loaded(3, 2);
  sp::nn::save_checkpoint(folder + "run.safetensors", saved, {});
  sp::nn::load_checkpoint(folder + "run.safetensors", loaded, {});
  CHECK(sp::equal(saved.weight, loaded.weight));

  sp::Profiler profiler;
  profiler.save_trace(folder + "trace.json");
  CHECK(read_file(folder + "trace.json").find("traceEvents") != npos);
}
