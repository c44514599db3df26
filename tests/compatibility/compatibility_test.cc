// What users have from the last release must still work: their programs and their files. The
// folder `release` holds that release's part, and docs/building.md says how it is refreshed.
#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <sstream>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr const char* kFingerprint = "f068cb67";

std::string from_release(const std::string& name) { return COMPATIBILITY_DIR "/release/" + name; }

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

/// The identifiers and numbers in a C file, in order.
std::vector<std::string> words_of(const std::string& path) {
  std::string text = read_file(path);
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c != '_' && std::isalnum(c) == 0; },
      '\n');
  std::vector<std::string> words = lines_of(text);
  std::erase(words, "");
  return words;
}

/// Each constant of the C headers in `folder`, with the number that follows its name.
std::set<std::pair<std::string, std::string>> constants_in(const std::string& folder) {
  std::set<std::pair<std::string, std::string>> constants;
  for (const char* header : {"/huddle.h", "/store.h", "/types.h"}) {
    const std::vector<std::string> words = words_of(folder + header);
    for (std::size_t i = 1; i < words.size(); ++i) {
      if (words[i - 1].starts_with("HUDDLE_") && std::isdigit(words[i].front()) != 0) {
        constants.emplace(words[i - 1], words[i]);
      }
    }
  }
  return constants;
}

class ReleasePrograms : public testing::TestWithParam<Placement> {
 protected:
  void expect_to_print(const std::string& program, const std::string& words) {
    const auto body = [&](Self& self) {
      Process rank({PROGRAMS_DIR "/" + program});
      EXPECT_EQ(rank.wait(), 0) << rank.output();
      EXPECT_THAT(rank.output(), HasSubstr(concat("rank ", self.rank, ": ", words)));
    };
    run(GetParam(), body, Job::Start::kUnjoined);
  }
};

INSTANTIATE_TEST_SUITE_P(On, ReleasePrograms,
                         testing::Values(Placement{0, 0, 0, 0}, Placement{0, 0, 1, 1}),
                         placement_name);

TEST_P(ReleasePrograms, TheExamplesRun) {
  expect_to_print("release_sum", "4 ranks, whose numbers add up to 6");
  expect_to_print("release_average", "the average is 1.5");
}

TEST_P(ReleasePrograms, TheWholeCApiWorks) { expect_to_print("release_c_api", "all is well"); }

TEST_P(ReleasePrograms, TheWholeCppApiWorks) { expect_to_print("release_cpp_api", "all is well"); }

TEST(ReleaseLibrary, EverySymbolIsStillExportedUnderTheSameLibraryName) {
  // This finds only the library that the test is linked to.
  void* const library = dlopen("libhuddle.so.0", RTLD_LAZY | RTLD_NOLOAD);
  ASSERT_NE(library, nullptr);
  const std::vector<std::string> symbols = lines_of(read_file(from_release("symbols.txt")));
  EXPECT_THAT(symbols, testing::Contains("huddle_join"));
  for (const std::string& symbol : symbols) {
    EXPECT_NE(dlsym(library, symbol.c_str()), nullptr) << symbol;
  }
  dlclose(library);
}

// The numbers are compared directly, because no call's result would show that two algorithms, or
// two 8-bit floats, had swapped numbers.
TEST(ReleaseLibrary, EveryConstantKeepsItsNumber) {
  const auto released = constants_in(from_release("include/huddle"));
  const auto today = constants_in(COMPATIBILITY_DIR "/../../include/huddle");
  EXPECT_TRUE(released.contains({"HUDDLE_ERROR_MISMATCH", "2"}));
  for (const auto& constant : released) {
    EXPECT_TRUE(today.contains(constant)) << constant.first << " was " << constant.second;
  }
}

// After `release` has been refreshed, this test lists what must be added to c_api.c.
TEST(ReleaseLibrary, TheCProgramUsesEveryFunctionAndConstant) {
  std::vector<std::string> names = lines_of(read_file(from_release("symbols.txt")));
  for (const auto& constant : constants_in(from_release("include/huddle"))) {
    names.push_back(constant.first);
  }
  const std::vector<std::string> used = words_of(COMPATIBILITY_DIR "/c_api.c");
  for (const std::string& name : names) {
    EXPECT_NE(std::find(used.begin(), used.end(), name), used.end()) << name;
  }
}

/// Copies the configurations and their key to a temporary folder. Only its owner may be able to
/// read the key, and git cannot record that.
class ReleaseConfigurations : public testing::Test {
 protected:
  ReleaseConfigurations() {
    fs::copy(from_release("configurations"), directory_.path());
    fs::copy(COMPATIBILITY_DIR "/cluster.key", directory_.path());
    fs::permissions(directory_ / "cluster.key", fs::perms::owner_read);
  }

  std::string file(const std::string& name) const { return directory_ / name; }

 private:
  TempDir directory_;
};

TEST_F(ReleaseConfigurations, AreUnderstoodAsTheReleaseUnderstoodThem) {
  for (const std::string name : {"uncommented", "documented"}) {
    Process check({huddled_path(), "--check-config", "--config", file(name + ".toml")});
    ASSERT_EQ(check.wait(), 0) << check.output();
    const std::vector<std::string> released = lines_of(read_file(file(name + ".understood")));
    EXPECT_THAT(released, testing::Contains("[[rules]]"));
    // Today's daemon may have more keys, which come between the release's.
    const std::vector<std::string> today = lines_of(check.output());
    auto next = today.begin();
    for (const std::string& line : released) {
      next = std::find(next, today.end(), line);
      ASSERT_NE(next++, today.end()) << name << " has lost " << line << ":\n" << check.output();
    }
  }
}

// The fingerprint fixes how keys are derived, on which daemons of all releases must agree.
TEST_F(ReleaseConfigurations, StartDaemonsThatHaveTheSameKeyAndRunAJob) {
  for (const auto& [name, key] : {std::pair{"shipped.toml", "none"},
                                  {"uncommented.toml", kFingerprint},
                                  {"documented.toml", kFingerprint}}) {
    // The harness's flags override the socket and the ports.
    Nodes nodes(2, {"--config", file(name)});
    EXPECT_THAT(nodes[0].process().output(), HasSubstr(concat("cluster_key=", key))) << name;
    Job(nodes, {0, 1}, [](Self& self) { expect_working_sum(self); }).finish();
  }
}

}  // namespace
}  // namespace huddle::harness
