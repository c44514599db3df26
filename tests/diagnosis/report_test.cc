#include <filesystem>

#include "base/environment.h"
#include "tests/diagnosis/fixture.h"
#include "tests/harness/skip.h"

namespace huddle::harness {
namespace {

using testing::AllOf;

/// The text of a page, without its markup.
std::string text_of(const std::string& html) {
  std::string text;
  bool is_in_tag = false;
  for (const char c : html) {
    is_in_tag |= c == '<';
    if (!is_in_tag) text += c;
    is_in_tag &= c != '>';
  }
  return text;
}

class Report : public DiagnosisTest {
 protected:
  /// Runs `huddle report` where no daemon listens.
  std::string report(std::vector<std::string> arguments = {}, int code = 0) const {
    arguments.insert(arguments.begin(), {command_path(), "report"});
    Process process(arguments, {{"HUDDLE_SOCKET", folder_ / "none"}});
    EXPECT_EQ(process.wait(), code) << process.output();
    return process.output();
  }

  /// Waits until a record has the calls of all nodes, which it can get only while they run.
  void await_whole_record() const {
    EXPECT_TRUE(eventually([&] {
      const std::vector<std::string> kept = records();
      return !kept.empty() && Json::parse(read_file(kept[0]))["missing_hosts"].empty();
    }));
  }

  void fail_a_job(Nodes& nodes, const std::string& name) const {
    const Variable job_name("HUDDLE_JOB", name);
    Job(nodes, {0}, [](Self& self) { EXPECT_OK(huddle_abort(self.group)); }).finish();
    EXPECT_TRUE(eventually([&] {
      return std::ranges::any_of(records(), [&](const std::string& it) {
        return read_file(it).find(quote(name)) != std::string::npos;
      });
    }));
  }

  Pause pause_;
};

INSTANTIATE_TEST_SUITE_P(Diagnosis, Report, kOneNodeAndThree, placement_name);

TEST_P(Report, OfAStuckJobAndOfItsFailureHaveTheCauseAndEveryRanksCalls) {
  Nodes nodes(node_count());
  Job job(nodes, GetParam(), [&](Self& self) {
    const Mesh mesh(self);
    mesh.steps(11);
    if (self.rank == 3) return pause_.hold();
    EXPECT_NE(mesh.step(), HUDDLE_OK);
  });
  const std::string cause =
      "root cause: " + named(job, 3) + " has not called allreduce #12 in group \"mesh_tp\"";
  await_status(nodes[0], cause + ".*victim: rank 0");
  const std::string running = text_of(command(nodes[0], {"report"}));
  EXPECT_THAT(running,
              AllOf(ContainsRegex(cause), ContainsRegex("culprit · last call: allreduce #11"),
                    ContainsRegex("victim · waits [^\n]* for allreduce #12 in \"mesh_dp\"")));
  EXPECT_THAT(records(), testing::IsEmpty());

  // As when a user gives up on the job, the first rank to die is only a victim.
  job.kill(2);
  await_whole_record();
  pause_.release();
  job.finish();
  nodes.clear();

  const std::string failed = text_of(report());
  EXPECT_THAT(failed, AllOf(HasSubstr("Job \"train.py\" has failed"), ContainsRegex(cause),
                            ContainsRegex(concat("pid ", job[2].pid(), " on [^)]+\\) died"))));
  ASSERT_EQ(records().size(), 1);
  const Json record = Json::parse(read_file(records()[0]));
  EXPECT_EQ(record["format"], 1);
  std::map<int, int> calls_by_rank;
  for (const Json& call : record["calls"]) {
    for (const Json& arrival : call["arrivals"]) ++calls_by_rank[arrival[0]];
  }
  EXPECT_EQ(calls_by_rank, (std::map<int, int>{{0, 24}, {1, 24}, {2, 23}, {3, 22}}));
}

TEST_P(Report, IsKeptWhenARankLeavesEarlyButNotWhenAllEndInGoodOrder) {
  for (const bool leaves_early : {false, true}) {
    {
      Nodes nodes(node_count());
      Job(nodes, GetParam(), [&](Self& self) {
        EXPECT_OK(sum_one(self.group));
        if (leaves_early && self.rank != 1) {
          EXPECT_EQ(sum_one(self.group), HUDDLE_ERROR_RANK_LOST);
        }
      }).finish();
      if (leaves_early) await_whole_record();
    }
    EXPECT_EQ(records().size(), leaves_early ? 1 : 0);
  }
  EXPECT_THAT(text_of(report()),
              ContainsRegex("rank 1 [^ ]+pid [0-9]+ on [^\n]*culprit · last call: allreduce #1"));
  EXPECT_THAT(
      text_of(report()),
      ContainsRegex("Error: rank 1 is at fault: group \"world\" failed: rank 1 [^\n]* has left"));
}

// In each case, the ranks that get the first error go on to fail the job's other groups.
TEST_P(Report, BlamesTheFirstFailureAndNotTheRanksThatItHasEnded) {
  const std::map<std::string, std::function<void(Self&)>> cases{
      {"has left the group",
       [](Self& self) {
         const Mesh mesh(self);
         for (int step = 0; step < (self.rank == 3 ? 2 : 3) && mesh.step() == HUDDLE_OK;) ++step;
       }},
      {"passed 2 x int32",
       [](Self& self) {
         const Mesh mesh(self);
         std::array<int, 2> words{};
         if (huddle_allreduce(mesh.tp, words.data(), words.data(), self.rank == 3 ? 2 : 1,
                              HUDDLE_INT32, HUDDLE_SUM, nullptr, nullptr) == HUDDLE_OK) {
           sum_one(self.group);
         }
       }},
      {"has not joined", [](Self& self) {
         const std::vector members{2, 3};
         huddle_join_options options = options_to_join(self, members);
         options.name = "part";
         options.timeout_ms = 600;
         huddle_group* part = nullptr;
         EXPECT_NE(self.rank == 2 ? huddle_join(&options, &part) : sum_one(self.group), HUDDLE_OK);
       }}};
  for (const auto& [words, body] : cases) {
    {
      Nodes nodes(node_count());
      Job(nodes, GetParam(), body).finish();
      await_whole_record();
    }
    const std::vector<std::string> kept = records();
    ASSERT_EQ(kept.size(), 1) << words;
    const Json record = Json::parse(read_file(kept[0]));
    EXPECT_THAT(record["error"].get<std::string>(),
                AllOf(HasSubstr(words), ContainsRegex("rank 3( is at fault|\\))")));
    std::filesystem::remove(kept[0]);
  }
}

TEST_F(Report, OfAFailureSurvivesTheWarningsOfTheShrunkJob) {
  const Variable warn_after("HUDDLE_WARN_AFTER", "0.5");
  {
    Nodes nodes(1);
    Job job(nodes, {0, 0, 0}, [&](Self& self) {
      capture_errors();
      if (self.rank == 2) _exit(0);
      EXPECT_EQ(sum_one(self.group), HUDDLE_ERROR_RANK_LOST);
      expect_shrink_to(self, {0, 1});
      if (self.rank == 1) pause_.hold();
      EXPECT_OK(sum_one(self.group));
    });
    EXPECT_TRUE(eventually([&] { return records().size() == 2; }));
    pause_.release();
  }
  EXPECT_THAT(text_of(report()), HasSubstr("rank 2 is at fault"));
}

TEST_F(Report, OutlastsAStuckJobThatIsKilledTogetherWithItsDaemon) {
  const Variable warn_after("HUDDLE_WARN_AFTER", "0.5");
  Nodes nodes(1);
  Job job(nodes, {0, 0}, [&](Self& self) {
    capture_errors();
    if (self.rank == 1) pause_.hold();
    sum_one(self.group);
  });
  EXPECT_TRUE(eventually([&] { return !records().empty(); }));
  nodes[0].end_with(SIGKILL);
  job.kill(1);
  EXPECT_THAT(text_of(report()),
              AllOf(HasSubstr("was stuck"), ContainsRegex("root cause: " + named(job, 1))));
}

TEST_F(Report, OnlyTheNewestTenAreKeptAndOnlyTheirUserCanReadThem) {
  Nodes nodes(1);
  for (int i = 0; i < 12; ++i) fail_a_job(nodes, concat("job-", i));
  EXPECT_TRUE(eventually([&] { return records().size() == 10; }));
  namespace fs = std::filesystem;
  EXPECT_EQ(fs::status(records_folder()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(records()[0]).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THAT(report(), HasSubstr("Job \"job-11\""));
  EXPECT_THAT(report({"--job", "job-4"}), HasSubstr("Job \"job-4\""));
  EXPECT_THAT(report({"--job", "job-0"}, 1),
              HasSubstr("there is no record of one in " + records_folder()));

  Job(nodes, {0}, [&](Self&) {
    EXPECT_THAT(command(nodes[0], {"report"}), HasSubstr("Job \"train.py\" was running"));
    EXPECT_THAT(command(nodes[0], {"report", "--failed"}), HasSubstr("Job \"job-11\" has failed"));
  }).finish();
}

TEST_F(Report, OfABusyJobOfManyRanksStaysWithinItsSize) {
  {
    Nodes nodes(1);
    Job(nodes, Placement(16, 0), [&](Self& self) {
      for (int i = 0; i < 4200; ++i) ASSERT_OK(sum_one(self.group));
      if (self.rank == 0) {
        EXPECT_EQ(receive_one(self.group, 1), HUDDLE_ERROR_RANK_LOST);
      }
    }).finish();
  }
  ASSERT_EQ(records().size(), 1);
  EXPECT_LE(std::filesystem::file_size(records()[0]), 4 << 20);
  EXPECT_THAT(report(), HasSubstr("allreduce #4200"));
}

TEST_F(Report, OfAServiceGoesToTheJobsUserAndToNoOther) {
  REQUIRE_ROOT_OR_SKIP();
  Nodes nodes(1);
  nodes[0].open_to_all();
  const auto has_record = [&](uid_t user) {
    Process asker([&] {
      become(user);
      RawClient client(nodes[0]);
      client.ask(shm::FindRecord{});
      _exit(client.channel.take_descriptor() ? 0 : 1);
    });
    return asker.wait() == 0;
  };
  Job(
      nodes, {0},
      [&](Self& self) {
        chmod(environment_variable("HUDDLE_STORE").substr(std::strlen("file://")).c_str(), 0777);
        become(kOtherUser);
        ASSERT_OK(huddle_join(nullptr, &self.group));
        EXPECT_OK(huddle_abort(self.group));
      },
      Job::Start::kUnjoined)
      .finish();
  EXPECT_TRUE(eventually([&] { return has_record(kOtherUser); }));
  EXPECT_FALSE(has_record(kOtherUser - 1));
  EXPECT_FALSE(has_record(0));
}

TEST_F(Report, ReadsAKeptRecordOfFormatOneAndRefusesWhatItCannotRead) {
  const std::string sample = read_file(SOURCE_DIR "/tests/compatibility/record-format-1.json");
  const auto draw = [&](const std::string& text, int code) {
    return report({"--record", PrivateFile(text).path()}, code);
  };
  EXPECT_THAT(
      text_of(draw("\xef\xbb\xbf" + sample, 0)),
      AllOf(HasSubstr("root cause: rank 3 (pid 77 on node-b) has not called allreduce #2"),
            HasSubstr("late for 40.0 ms in all"), HasSubstr("send to rank 3 in \"pipeline\"")));
  Json changed = Json::parse(sample);
  changed["calls"][0]["group"] = 9;
  EXPECT_THAT(draw(changed.dump(), 1), HasSubstr("it is damaged"));
  changed["format"] = 2;
  EXPECT_THAT(draw(changed.dump(), 1),
              HasSubstr("it has format 2, but this release reads only format 1"));
  EXPECT_THAT(draw(sample.substr(0, 100), 1), HasSubstr("it is damaged"));
  EXPECT_THAT(report({"--record", folder_ / "none"}, 1), HasSubstr("No such file"));
}

TEST_F(Report, OpensInChromiumWithTheUsersNamesAsText) {
  constexpr const char* kBrowser = "chromium-headless-shell";
  REQUIRE_OR_SKIP(Process({kBrowser, "--version"}).wait() == 0, kBrowser);
  constexpr const char* kMarkup =
      "</title></text></svg><script>alert(1)</script><img src=x>&lt;'\"é";
  constexpr const char* kAsText =
      "&lt;/title&gt;&lt;/text&gt;&lt;/svg&gt;&lt;script&gt;alert(1)&lt;/script&gt;&lt;img "
      "src=x&gt;&amp;lt;'\"é";
  {
    const Variable name("HUDDLE_JOB", kMarkup);
    Nodes nodes(2);
    Job(nodes, {0, 1}, [&](Self& self) {
      const Self odd = join_named(self, kMarkup);
      for (int step = 0; step < 5; ++step) {
        if (self.rank == 1) usleep(20'000);
        expect_working_sum(odd);
      }
      if (self.rank == 1) return pause_.hold();
      const huddle_call_options soon = with_timeout(400);
      EXPECT_EQ(sum_one(odd.group, &soon), HUDDLE_ERROR_TIMEOUT);
      pause_.release();
    }).finish();
  }
  const std::string page = folder_ / "report.html";
  EXPECT_THAT(report({"-o", page}), HasSubstr("root cause: rank 1"));

  const auto open_page = [&](const std::string& action) {
    Process browser({kBrowser, "--no-sandbox", "--disable-gpu",
                     "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server",
                     "--user-data-dir=" + folder_ / "browser", action, "file://" + page});
    EXPECT_EQ(browser.wait(), 0) << browser.output();
    return browser.output();
  };
  const std::string dom = open_page("--dump-dom");
  EXPECT_THAT(dom, HasSubstr(concat("<h1>Job \"", kAsText, "\" has failed</h1>")));
  EXPECT_THAT(dom, HasSubstr(concat("<td>", kAsText, "</td>")));
  for (const char* unwanted : {"<script", "<img", "<link", "href=", "http://", "https://"}) {
    EXPECT_THAT(dom.substr(dom.find("<html")), Not(HasSubstr(unwanted)));
  }
  const auto section = [&](const char* id) {
    const std::size_t start = dom.find(concat("<section id=\"", id, "\">"));
    return start == std::string::npos ? ""
                                      : dom.substr(start, dom.find("</section>", start) - start);
  };
  EXPECT_THAT(section("timeline"), HasSubstr(concat("<title>allreduce #5 in \"", kAsText)));
  EXPECT_THAT(section("lateness"), ContainsRegex("<rect [^>]*><title>late for "));
  EXPECT_THAT(section("phases"), HasSubstr("<td>allreduce</td><td>0-4K</td>"));
  open_page("--screenshot=" + folder_ / "report.png");
  EXPECT_GT(read_file(folder_ / "report.png").size(), 10'000) << "the page is blank";
}

}  // namespace
}  // namespace huddle::harness
