#include "libclient/process/environment.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include <huddle/huddle.h>

#include "base/error.h"
#include "base/host_port.h"
#include "base/machine.h"
#include "base/text.h"

namespace huddle::client {
namespace {

/// The value of the first of these variables that is set.
std::string first_of(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = environment_variable(name); !value.empty()) return value;
  }
  return "";
}

std::string file_name_in(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// This process's program or, if that is Python, the script or module that it runs.
std::string program_name() {
  std::istringstream words(contents_of("/proc/self/cmdline"));
  std::string word;
  std::getline(words, word, '\0');
  std::string program = file_name_in(word);
  while (program.starts_with("python") && std::getline(words, word, '\0') && word != "-c") {
    if (!word.starts_with('-')) return file_name_in(word);
    if (word == "-W" || word == "-X") std::getline(words, word, '\0');
  }
  return program;
}

}  // namespace

Membership membership_from_launcher() {
  // Inner launchers come first: torchrun or mpirun may itself run under Slurm.
  constexpr std::array<std::array<const char*, 2>, 4> kLaunchers{{
      {"RANK", "WORLD_SIZE"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      {"PMI_RANK", "PMI_SIZE"},
      {"SLURM_PROCID", "SLURM_NTASKS"},
  }};
  for (const auto& [rank, size] : kLaunchers) {
    if (environment_variable(rank).empty()) continue;
    return {number_in<int>(rank, "a whole number"), number_in<int>(size, "a whole number")};
  }
  throw StatusError(
      HUDDLE_ERROR_ARGUMENT,
      "RANK and WORLD_SIZE are not set. Set them, or start the program with `huddle run`, "
      "torchrun, mpirun or srun");
}

std::string default_store_url() {
  if (std::string url = environment_variable("HUDDLE_STORE"); !url.empty()) return url;
  const std::string host = environment_variable("MASTER_ADDR");
  if (host.empty() || environment_variable("MASTER_PORT").empty()) {
    throw StatusError(
        HUDDLE_ERROR_ARGUMENT,
        "HUDDLE_STORE is not set, so the ranks have nowhere to meet. Set it to "
        "tcp://HOST:PORT with rank 0's host, file:///DIR or redis://HOST:PORT, or set both "
        "MASTER_ADDR and MASTER_PORT");
  }
  // MASTER_PORT itself belongs to PyTorch's store.
  const char* expected = "1 to 65534, because the default HUDDLE_STORE is on the next port";
  const int port = number_in<int>("MASTER_PORT", expected);
  if (port < 1 || port > 65534) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat("MASTER_PORT is ", port, ", but must be ", expected));
  }
  return "tcp://" + HostPort{host, static_cast<std::uint16_t>(port + 1)}.text();
}

std::int64_t default_timeout_ms() {
  if (environment_variable("HUDDLE_TIMEOUT").empty()) return 30 * 60 * 1000;
  const auto seconds = number_in<double>("HUDDLE_TIMEOUT", "a number of seconds");
  if (seconds == 0) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      "HUDDLE_TIMEOUT is 0. Give it seconds, or -1 for no limit");
  }
  return seconds < 0 ? -1 : static_cast<std::int64_t>(std::ceil(std::min(seconds, 1e12) * 1000));
}

std::int64_t default_weight() {
  if (environment_variable("HUDDLE_WEIGHT").empty()) return 1;
  return number_in<std::int64_t>("HUDDLE_WEIGHT", "a whole number");
}

std::uint64_t default_partials() {
  const std::string text = environment_variable("HUDDLE_PARTIALS");
  if (text.empty()) return 0;
  if (strcasecmp(text.c_str(), "wide") == 0) return HUDDLE_JOIN_WIDE_PARTIALS;
  if (strcasecmp(text.c_str(), "narrow") == 0) return HUDDLE_JOIN_NARROW_PARTIALS;
  throw StatusError(HUDDLE_ERROR_ARGUMENT,
                    concat("HUDDLE_PARTIALS is ", quote(text), ", but must be wide or narrow"));
}

JobIdentity job_identity(int world_size) {
  if (std::string job = environment_variable("HUDDLE_JOB"); !job.empty()) return {job, true};
  // The launcher's id is preferred to the scheduler's. A launcher's job may span several scheduler
  // jobs, or reach other nodes by ssh, which does not pass on the scheduler's variables.
  if (const std::string id = environment_variable("TORCHELASTIC_RUN_ID");
      !id.empty() && id != "none") {
    return {"torchrun " + id, true};
  }
  if (!environment_variable("OMPI_COMM_WORLD_RANK").empty()) {
    const std::string id = first_of({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"});
    return id.empty() ? JobIdentity() : JobIdentity{"mpirun " + id, true};
  }
  // Each part of a heterogeneous job has its own SLURM_JOB_ID, so use the first part's.
  if (const std::string id = first_of({"SLURM_JOB_ID_HET_GROUP_0", "SLURM_JOB_ID"}); !id.empty()) {
    // Some jobs start a separate step on each node, so use the step's id only if it holds all
    // ranks.
    const std::string step = environment_variable("SLURM_STEP_ID");
    const std::string tasks = environment_variable("SLURM_NTASKS");
    const bool is_whole = !step.empty() && tasks == concat(world_size) &&
                          tasks == first_of({"WORLD_SIZE", "SLURM_NTASKS"});
    return {concat("Slurm ", id, is_whole ? "." + step : ""), is_whole};
  }
  if (const std::string id = environment_variable("PBS_JOBID"); !id.empty()) return {"PBS " + id};
  if (const std::string id = environment_variable("LSB_JOBID"); !id.empty()) {
    const std::string element = environment_variable("LSB_JOBINDEX");
    return {concat("LSF ", id, element.empty() || element == "0" ? "" : "[" + element + "]")};
  }
  return {};
}

std::string job_name() {
  if (std::string job = environment_variable("HUDDLE_JOB"); !job.empty()) return job;
  // A scheduler names a job after its command, which may be only a shell or an interpreter.
  const std::string name = first_of({"SLURM_JOB_NAME", "PBS_JOBNAME", "LSB_JOBNAME"});
  constexpr std::array kUnspecific{"", "bash", "sh", "interactive", "wrap", "STDIN", "torchrun"};
  const bool says_nothing =
      name.starts_with("python") || std::ranges::count(kUnspecific, name) != 0;
  return says_nothing ? program_name() : name;
}

bool is_on_one_machine(int size) {
  const auto has_all = [&](const char* local, const char* all) {
    return environment_variable(local) == concat(size) && environment_variable(all) == concat(size);
  };
  return size == 1 || named_interfaces() == "lo" || has_all("LOCAL_WORLD_SIZE", "WORLD_SIZE") ||
         has_all("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE") ||
         has_all("MPI_LOCALNRANKS", "PMI_SIZE") ||
         (environment_variable("SLURM_STEP_NUM_NODES") == "1" &&
          environment_variable("SLURM_NTASKS") == concat(size));
}

bool wants_encryption() { return environment_variable("GLOO_DEVICE_TRANSPORT") == "TCP_TLS"; }

bool lane_is_on() {
  const std::string text = environment_variable("HUDDLE_LANE");
  const auto is = [&](const char* word) { return strcasecmp(text.c_str(), word) == 0; };
  if (text.empty() || is("on") || is("1")) return true;
  if (is("off") || is("0")) return false;
  throw StatusError(HUDDLE_ERROR_ARGUMENT,
                    concat("HUDDLE_LANE is ", quote(text), ", but must be on or off"));
}

std::uint32_t peer_timeout_ms() {
  if (environment_variable("HUDDLE_PEER_TIMEOUT").empty()) return 0;
  const char* expected = "from 1 to 86400 seconds";
  const auto seconds = number_in<double>("HUDDLE_PEER_TIMEOUT", expected);
  if (seconds < 1 || seconds > 86'400) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat("HUDDLE_PEER_TIMEOUT is ", seconds, ", but must be ", expected));
  }
  return static_cast<std::uint32_t>(std::lround(seconds * 1000));
}

std::string named_listen_address() {
  std::string text = environment_variable("HUDDLE_LISTEN");
  const std::optional<HostPort> address = HostPort::parse(text);
  if (text.empty() || (address && address->port != UINT16_MAX)) return text;
  throw StatusError(HUDDLE_ERROR_ARGUMENT,
                    concat("HUDDLE_LISTEN is ", quote(text),
                           ", but must be ADDR:PORT or :PORT, with a PORT of at most 65534"));
}

std::string checked_metrics_address() {
  std::string text = named_metrics_address();
  if (text.empty() || text == "off") return "";
  if (HostPort::parse(text)) return text;
  throw StatusError(HUDDLE_ERROR_ARGUMENT,
                    concat("HUDDLE_METRICS is ", quote(text),
                           ", but must be ADDR:PORT or :PORT, as in 127.0.0.1:29602"));
}

std::string scheduler_job() {
  std::string job;
  // Slurm ends each step's processes with the step.
  for (const char* name : {"SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID",
                           "LSB_JOBINDEX", "JOB_ID", "SGE_TASK_ID"}) {
    if (const std::string value = environment_variable(name); !value.empty())
      job += concat(name, "=", value);
  }
  return job;
}

std::uint64_t fork_limit() {
  if (environment_variable("HUDDLE_FORK_LIMIT").empty()) return 256 << 20;
  const auto mebibytes = number_in<std::uint64_t>("HUDDLE_FORK_LIMIT", "a whole number of MiB");
  return std::min(mebibytes, UINT64_MAX >> 20) << 20;
}

}  // namespace huddle::client
