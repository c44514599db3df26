// The `huddle` command line. Only this file includes CLI11, which is slow to compile.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include <huddle/huddle.h>

#include "base/environment.h"
#include "cli/bench/settings.h"
#include "cli/bench/sweep.h"
#include "cli/errors.h"
#include "cli/inspect/doctor.h"
#include "cli/inspect/status.h"
#include "cli/inspect/trace.h"
#include "cli/report/report.h"
#include "cli/run/launch.h"
#include "shm/collective/signature.h"

namespace huddle::cli {
namespace {

using Argv = std::vector<std::string>;

constexpr int kMaxCalls = 10'000'000;
const std::string kPlacement = "Placement";

/// Adds an option that takes a whole number from `least` to `most`.
CLI::Option* add_number(CLI::App& app, const std::string& names, int& value, int least, int most,
                        const std::string& help) {
  const auto take = [&value, names, least, most](const std::string& typed) {
    const char* end = typed.data() + typed.size();
    const auto [stop, error] = std::from_chars(typed.data(), end, value);
    if (error == std::errc() && stop == end && value >= least && value <= most) return;
    throw UsageError(fmt::format("{} is \"{}\", but must be a whole number from {} to {}",
                                 names.substr(0, names.find(',')), typed, least, most));
  };
  CLI::Option* option = app.add_option_function<std::string>(names, take, help)->type_name("N");
  return value >= least ? option->default_str(std::to_string(value)) : option;
}

/// Adds -n and --nodes, and returns -n.
CLI::Option* add_placement(CLI::App& app, LaunchSettings& settings) {
  constexpr int kMax = LaunchSettings::kMaxRanks;
  CLI::Option* ranks =
      add_number(app, "-n,--ranks", settings.ranks, 1, kMax, "Ranks to start on this machine");
  add_number(app, "--nodes", settings.nodes, 1, kMax, "Daemons to spread the ranks over")
      ->needs(ranks)
      ->group(kPlacement);
  return ranks->group(kPlacement);
}

class RunCommand {
 public:
  explicit RunCommand(CLI::App& parent)
      : app_(*parent.add_subcommand("run", "Run a job on this machine, with daemons of its own")) {
    app_.prefix_command();
    app_.footer("The program comes last: huddle run -n 4 --nodes 2 -- PROGRAM ARGS...");
    add_placement(app_, settings_)->required();
    app_.add_option("--metrics", metrics_, "Serve node k's metrics on PORT+k; 0 picks free ports")
        ->type_name("ADDR:PORT");
    add_number(app_, "--grace", grace_seconds_, 0, 1'000'000,
               "Seconds that ranks may run on after a failure or a signal");
  }

  bool chosen() const { return app_.parsed(); }

  /// `tail` is the first "--" and all that follows it.
  int run(const Argv& tail) {
    Argv& program = settings_.program = app_.remaining();
    if (!program.empty() && program.front().starts_with('-')) {
      throw UsageError(fmt::format("run has no option {}. See huddle run --help", program.front()));
    }
    // After the program's name, "--" is one of its arguments.
    const bool separates = program.empty() && !tail.empty();
    program.insert(program.end(), tail.begin() + (separates ? 1 : 0), tail.end());
    const std::string named = named_metrics_address();
    if (app_.count("--metrics") != 0 || named.empty()) {
      settings_.set_metrics(metrics_, "--metrics");
    } else {
      settings_.set_metrics(named, "HUDDLE_METRICS");
    }
    settings_.grace = std::chrono::seconds(grace_seconds_);
    return launch(settings_);
  }

 private:
  CLI::App& app_;
  LaunchSettings settings_;
  std::string metrics_ = "off";
  int grace_seconds_ = static_cast<int>(settings_.grace.count());
};

class BenchCommand {
 public:
  explicit BenchCommand(CLI::App& parent)
      : app_(*parent.add_subcommand("bench", "Time a collective, and check every result")) {
    app_.footer("Without -n, this is one rank of a job that a launcher started.\n\nAlgorithms:" +
                algorithm_names());
    add_placement(app_, placement_);
    add_text("collective", flags_.collective, "NAME", collective_names())->required();
    add_text("-b,--minbytes", flags_.min_bytes, "SIZE", "The first size, with K, M or G (8)");
    add_text("-e,--maxbytes", flags_.max_bytes, "SIZE", "The largest size (32M)");
    add_number(app_, "-f,--stepfactor", flags_.factor, 1, 1 << 30, "From one size to the next");
    add_text("--dtype", flags_.dtype, "T", dtype_names());
    add_text("--op", flags_.op, "OP", op_names());
    add_text("--algorithm", flags_.algorithm, "NAME", "How data crosses the network; see below");
    add_number(app_, "--base", flags_.base, 2, shm::kMaxBase,
               fmt::format("The base of bcube ({})", shm::kDefaultBase));
    add_number(app_, "--root", flags_.root, 0, std::numeric_limits<int>::max(),
               "The root of a collective that has one (0)");
    add_text("--memory", flags_.memory, "KIND", "shared (from huddle_alloc) or private");
    add_text("--device", flags_.device, "KIND", "Where the buffers are: cpu or cuda");
    add_number(app_, "--warmup", flags_.warmup, 0, kMaxCalls, "Untimed calls at each size");
    add_number(app_, "--iterations", flags_.iterations, 1, kMaxCalls, "Timed calls at each size");
    app_.add_flag("--json", flags_.json, "Print JSON instead of a table");
  }

  bool chosen() const { return app_.parsed(); }

  int run() {
    // Checked here even with -n, so that a mistake is reported once and before anything starts.
    const BenchSettings settings(flags_, std::max(placement_.ranks, 1));
    if (placement_.ranks == 0) return sweep(settings);
    settings.require_root_among(placement_.ranks);
    placement_.program = command_of_one_rank();
    return launch(placement_);
  }

 private:
  CLI::Option* add_text(const std::string& names, std::string& value, const std::string& kind,
                        const std::string& help) {
    return app_.add_option(names, value, help)->type_name(kind)->capture_default_str();
  }

  /// The command line that each rank runs: this one, without -n and --nodes.
  Argv command_of_one_rank() const {
    Argv argv{own_program(), "bench"};
    for (const CLI::Option* option : app_.parse_order()) {
      if (option->get_group() == kPlacement) continue;
      const std::string& value = option->results().back();
      argv.push_back(option->get_positional() ? value : option->get_name() + "=" + value);
    }
    return argv;
  }

  CLI::App& app_;
  LaunchSettings placement_;
  BenchFlags flags_;
};

/// The commands that inspect daemons: status, top, report, trace and doctor.
class InspectCommands {
 public:
  explicit InspectCommands(CLI::App& parent)
      : status_(add(parent, "status", "Show jobs and their groups, and why any is stuck")),
        top_(add(parent, "top", "Show a row for each job, live")),
        report_(add(parent, "report",
                    "Write an HTML page about a running job, or the last that failed")),
        trace_(add(parent, "trace", "Write recent calls to a file that Perfetto opens")),
        doctor_(add(parent, "doctor", "Check this node, and say what to change")) {
    status_.add_flag("--json", showing_.is_json, "Print all of it as JSON");
    status_.add_flag("--check", showing_.is_check,
                     "Show only stuck jobs, and exit with 1 if there is one");
    top_.add_option("-d,--interval", interval_, "Seconds between frames, from 0.1 to 3600 (1)")
        ->type_name("SECONDS");
    add_number(top_, "-n,--frames", frames_, 1, kMaxCalls, "Exit after so many frames");
    add_output(report_, reporting_.output);
    CLI::Option* job = report_.add_option("--job", reporting_.job, "The job with this name or id")
                           ->type_name("NAME");
    CLI::Option* failed =
        report_.add_flag("--failed", reporting_.wants_failed, "Pass over running jobs");
    report_
        .add_option("--record", reporting_.record, "Draw this kept file, as from another machine")
        ->type_name("FILE")
        ->excludes(job, failed);
    add_output(trace_, tracing_.output);
    trace_.add_option("--job", tracing_.job, "Only jobs with this name or id")->type_name("NAME");
    trace_.add_option("--group", tracing_.group, "Only groups with this name or id")
        ->type_name("NAME");
    doctor_.add_option("--peer", peers_, "Try the ports of another daemon too")
        ->type_name("ADDR:PORT");
  }

  /// Runs the chosen command and returns its exit code, or nullopt if none of these was chosen.
  std::optional<int> run() {
    if (doctor_.parsed()) return doctor(socket_, peers_);
    if (report_.parsed()) return report(socket_, reporting_);
    if (trace_.parsed()) return trace(socket_, tracing_);
    if (top_.parsed()) {
      if (!(interval_ >= 0.1 && interval_ <= 3600)) {
        throw UsageError(fmt::format("--interval is {}, but must be from 0.1 to 3600", interval_));
      }
      top(socket_, std::chrono::milliseconds(std::llround(interval_ * 1000)), frames_);
      return 0;
    }
    if (!status_.parsed()) return std::nullopt;
    return status(socket_, showing_);
  }

 private:
  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& help) {
    CLI::App& app = *parent.add_subcommand(name, help);
    app.add_option("--socket", socket_, "The daemon, in place of HUDDLE_SOCKET or the usual ones")
        ->type_name("PATH");
    return app;
  }

  static void add_output(CLI::App& app, std::string& path) {
    app.add_option("-o,--output", path,
                   "Where to write it (standard output, or for a terminal a new file)")
        ->type_name("FILE");
  }

  std::string socket_;
  StatusSettings showing_;
  ReportSettings reporting_;
  double interval_ = 1;
  int frames_ = 0;
  TraceSettings tracing_;
  Argv peers_;
  CLI::App& status_;
  CLI::App& top_;
  CLI::App& report_;
  CLI::App& trace_;
  CLI::App& doctor_;
};

int dispatch(const Argv& argv) {
  CLI::App app("Huddle: collective communication as a node service", "huddle");
  app.set_version_flag("--version", fmt::format("huddle {}", huddle_version()));
  app.require_subcommand(0, 1);
  RunCommand run(app);
  BenchCommand bench(app);
  InspectCommands inspect(app);

  // A program's arguments never pass through CLI11, which would reinterpret some of them.
  const auto dashes = std::ranges::find(argv, "--");
  try {
    app.parse(Argv(std::make_reverse_iterator(dashes), argv.rend()));
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw UsageError(fmt::format("{}. See --help", error.what()));
  }
  if (run.chosen()) return run.run({dashes, argv.end()});
  if (dashes != argv.end()) throw UsageError("only huddle run takes a program after --");
  if (bench.chosen()) return bench.run();
  if (const auto code = inspect.run()) return *code;
  std::fputs(app.help().c_str(), stderr);
  return UsageError::kExitCode;
}

}  // namespace
}  // namespace huddle::cli

int main(int argc, char** argv) {
  using huddle::cli::print_error;
  using huddle::cli::UsageError;
  try {
    return huddle::cli::dispatch({argv + 1, argv + argc});
  } catch (const UsageError& error) {
    print_error(error.what());
    return UsageError::kExitCode;
  } catch (const std::exception& error) {
    print_error(error.what());
    return 1;
  }
}
