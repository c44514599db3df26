#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

#include <csignal>
#include <sstream>

#include "cli/errors.h"
#include "cli/inspect/status.h"

namespace huddle::cli {
namespace {

/// Switches to the terminal's alternate screen, and reads keys without waiting for Enter. If the
/// output is not a terminal, frames are printed one after another.
class Screen {
 public:
  Screen() {
    sigset_t caught;
    sigemptyset(&caught);
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) sigaddset(&caught, number);
    pthread_sigmask(SIG_BLOCK, &caught, nullptr);
    signals_ = {signalfd(-1, &caught, SFD_CLOEXEC), "cannot watch for signals"};
    if (!is_terminal_) return;
    print("\033[?1049h\033[?25l\033[?7l");
    if (termios mode{}; tcgetattr(STDIN_FILENO, &mode) == 0) {
      before_ = mode;
      mode.c_lflag &= ~tcflag_t{ICANON | ECHO};
      // Disable Ctrl-Z, which would leave the shell on the alternate screen.
      mode.c_cc[VSUSP] = _POSIX_VDISABLE;
      tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    }
  }
  Screen(const Screen&) = delete;
  ~Screen() {
    if (before_) tcsetattr(STDIN_FILENO, TCSANOW, &*before_);
    if (is_terminal_) std::fputs("\033[?7h\033[?25h\033[?1049l", stdout);
  }

  void show(const std::string& text) const {
    if (!is_terminal_) return print(text + '\n');
    winsize size{};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    std::istringstream lines(text);
    std::string frame = "\033[H";
    std::string line;
    for (int row = 1; row < (size.ws_row != 0 ? size.ws_row : 24) && getline(lines, line); ++row) {
      frame += "\033[2K" + line + '\n';
    }
    print(frame + "\033[J" + (lines.peek() != EOF ? "(huddle status has more) " : "") + "q quits");
  }

  /// Waits until the deadline. Returns false if the user quits or a signal arrives.
  bool await(Time deadline) const {
    std::array sources{pollfd{signals_.get(), POLLIN}, pollfd{before_ ? STDIN_FILENO : -1, POLLIN}};
    do {
      poll(sources.data(), sources.size(), milliseconds_until(deadline));
      char key = 'q';
      if (sources[0].revents != 0) return false;
      if (sources[1].revents != 0 && (::read(STDIN_FILENO, &key, 1) != 1 || key == 'q'))
        return false;
    } while (Clock::now() < deadline);
    return true;
  }

 private:
  const bool is_terminal_ = isatty(STDOUT_FILENO) != 0;
  Descriptor signals_;
  std::optional<termios> before_;
};

}  // namespace

void top(const std::string& socket, Duration interval, int frames) {
  const Screen screen;
  std::vector<DaemonReport> earlier;
  for (std::int64_t frame = 1;; ++frame) {
    const Time next = Clock::now() + interval;
    std::vector<DaemonReport> reports = query_daemons(socket);
    std::string text = jobs_as_table(reports, earlier);
    for (const DaemonReport& report : reports) {
      if (!report.error.empty()) text += plain(report.error) + '\n';
    }
    screen.show(text);
    earlier = std::move(reports);
    if (frame == frames || !screen.await(next)) return;
  }
}

}  // namespace huddle::cli
