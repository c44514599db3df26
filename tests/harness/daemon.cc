#include "tests/harness/daemon.h"

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <sstream>

namespace huddle::harness {
namespace {

std::uint16_t port_after(const std::string& log, const std::string& key) {
  const std::size_t end = log.find_first_of(" \n", log.find(key));
  return static_cast<std::uint16_t>(std::stoi(log.substr(log.rfind(':', end) + 1)));
}

}  // namespace

std::string huddled_path() {
  // scripts/gpu-tests sets this, because it runs the tests on another machine.
  const char* moved = std::getenv("HUDDLE_TEST_DAEMON");
  return moved != nullptr ? moved : HUDDLED_PATH;
}

std::vector<pid_t> private_daemons(const TempDir& tmpdir) {
  std::vector<pid_t> found;
  for (const std::string& name : list_directory("/proc")) {
    if (read_file("/proc/" + name + "/cmdline").find("--private") != std::string::npos &&
        read_file("/proc/" + name + "/environ").find(tmpdir.path()) != std::string::npos) {
      found.push_back(std::stoi(name));
    }
  }
  return found;
}

Descriptor connect_to_loopback(std::uint16_t port) {
  Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot open a socket");
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw system_error("cannot connect");
  }
  return socket;
}

Daemon::Daemon(const std::vector<std::string>& more_arguments,
               const std::vector<std::string>& launcher)
    : process_(command(more_arguments, launcher)) {
  const auto is_ready = [this] { return process_.output().find(" ready: ") != std::string::npos; };
  if (!eventually([&] { return is_ready() || !process_.running(); }) || !is_ready()) {
    throw std::runtime_error("huddled did not start: " + process_.output());
  }
  control_port_ = port_after(process_.output(), "listen=");
  metrics_port_ = port_after(process_.output(), "metrics=");
}

std::vector<std::string> Daemon::command(const std::vector<std::string>& more_arguments,
                                         std::vector<std::string> words) const {
  words.insert(words.end(), {huddled_path(), "--socket", socket(), "--metrics", "127.0.0.1:0"});
  words.insert(words.end(), more_arguments.begin(), more_arguments.end());
  if (std::find(words.begin(), words.end(), "--listen") == words.end()) {
    words.insert(words.end(), {"--listen", "127.0.0.1:0"});
  }
  return words;
}

Daemon::~Daemon() {
  if (!ended_) {
    ask_to_stop();
    EXPECT_EQ(process_.wait(), 0);
  }
  if (testing::Test::HasFailure()) std::printf("huddled said:\n%s", process_.output().c_str());
}

void Daemon::ask_to_stop() {
  if (std::exchange(was_asked_, true)) return;
  // SIGCONT wakes a daemon that the test has frozen. It must not come after SIGTERM, when it could
  // cancel the SIGSTOP with which LeakSanitizer halts an exiting process. That process would hang.
  process_.signal(SIGCONT);
  process_.signal(SIGTERM);
}

void Daemon::open_to_all() const { chmod(directory_.path().c_str(), 0755); }

int Daemon::end_with(int signal) {
  ended_ = true;
  process_.signal(signal);
  return process_.wait();
}

std::string Daemon::scrape() const {
  const Descriptor socket = connect_to_loopback(metrics_port_);
  const std::string request = "GET /metrics HTTP/1.0\r\n\r\n";
  ::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
  std::string response;
  std::array<char, 4096> buffer{};
  for (ssize_t bytes = 0; (bytes = ::read(socket.get(), buffer.data(), buffer.size())) > 0;) {
    response.append(buffer.data(), static_cast<std::size_t>(bytes));
  }
  return response.substr(response.find("\r\n\r\n") + 4);
}

double Daemon::metric(const std::string& name, const std::vector<std::string>& labels) const {
  const std::optional<double> sum = find_metric(name, labels);
  if (!sum) ADD_FAILURE() << "there is no series " << name << " " << testing::PrintToString(labels);
  return sum.value_or(0);
}

std::optional<double> Daemon::find_metric(const std::string& name,
                                          const std::vector<std::string>& labels) const {
  std::istringstream lines(scrape());
  std::optional<double> sum;
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const std::string& label) {
      return line.find(label) != std::string::npos;
    };
    if (line.substr(0, line.find_first_of("{ ")) == name &&
        std::all_of(labels.begin(), labels.end(), has)) {
      sum = sum.value_or(0) + std::stod(line.substr(line.rfind(' ')));
    }
  }
  return sum;
}

}  // namespace huddle::harness
