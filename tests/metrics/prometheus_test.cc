// Checks the metrics, the alert rules and the dashboard with a real Prometheus.
#include <regex>

#include "tests/harness/inspect.h"

namespace huddle::harness {
namespace {

constexpr const char* kAlerts = SOURCE_DIR "/metrics/alerts.yml";

void expect_success(const std::vector<std::string>& words) {
  Process process(words);
  EXPECT_EQ(process.wait(), 0) << process.output();
}

class Prometheus {
 public:
  explicit Prometheus(Nodes& nodes) {
    std::ofstream(directory_ / "prometheus.yml")
        << "global: {scrape_interval: 200ms, evaluation_interval: 200ms}\nrule_files: [" << kAlerts
        << "]\nscrape_configs: [{job_name: huddle, static_configs: [{targets: ['127.0.0.1:"
        << nodes[0].metrics_port() << "', '127.0.0.1:" << nodes[1].metrics_port() << "']}]}]\n";
    server_.emplace(std::vector<std::string>{
        "prometheus", "--config.file=" + directory_ / "prometheus.yml",
        "--storage.tsdb.path=" + directory_ / "data", "--web.listen-address=127.0.0.1:0"});
    EXPECT_TRUE(eventually([&] {
      const std::string log = server_->output();
      std::smatch found;
      if (log.find("ready to receive") == std::string::npos ||
          !std::regex_search(log, found, std::regex("Listening on\" address=(\\S+)"))) {
        return false;
      }
      url_ = "http://" + found.str(1);
      return true;
    })) << server_->output();
  }

  /// Runs a query, and returns the series whose value is not NaN.
  Json query(const std::string& expression) const {
    Process curl({"curl", "--silent", "--noproxy", "*", "--data-urlencode", "query=" + expression,
                  url_ + "/api/v1/query"});
    EXPECT_EQ(curl.wait(), 0);
    Json series = Json::array();
    for (const Json& it : Json(Json::parse(curl.output()).at("data").at("result"))) {
      if (it["value"][1] != "NaN") series.push_back(it);
    }
    return series;
  }

 private:
  TempDir directory_;
  std::optional<Process> server_;
  std::string url_;
};

std::vector<std::string> dashboard_queries() {
  const Json dashboard = Json::parse(read_file(SOURCE_DIR "/metrics/dashboard.json"));
  std::vector<std::string> queries;
  for (const Json& variable : dashboard["templating"]["list"]) {
    if (variable["type"] != "query") continue;
    queries.push_back(std::regex_replace(variable["query"].get<std::string>(),
                                         std::regex(R"(label_values\((\w+), (\w+)\))"),
                                         "$1{$2!=\"\"}"));
  }
  for (const Json& panel : dashboard["panels"]) {
    for (const Json& target : panel.value("targets", Json::array())) {
      const std::string query = std::regex_replace(target["expr"].get<std::string>(),
                                                   std::regex("\\$__rate_interval"), "1m");
      queries.push_back(
          std::regex_replace(query, std::regex("\\$(instance|job_name|group)"), ".*"));
    }
  }
  return queries;
}

TEST(Prometheus, ScrapesTwoBusyDaemonsAndEveryQueryOfTheDashboardHasData) {
  Nodes nodes(2);
  const Prometheus prometheus(nodes);
  Milestone enough;
  Job job(nodes, {0, 0, 1}, [&](Self& self) {
    const Self odd = join_named(self, kOddName);
    for (int done = 0; done == 0;) {
      if (self.rank == 2) usleep(20'000);
      expect_working_sum(odd, 100'000);
      done = enough.count();
      ASSERT_OK(huddle_allreduce(self.group, &done, &done, 1, HUDDLE_INT32, HUDDLE_MAX, {}, {}));
    }
    EXPECT_OK(huddle_leave(odd.group));
  });

  ASSERT_TRUE(eventually(
      [&] { return prometheus.query("count_over_time((up == 1)[1m:200ms]) > 3").size() == 2; }));
  const std::vector<std::string> queries = dashboard_queries();
  EXPECT_GT(queries.size(), 10);
  for (const std::string& query : queries) {
    EXPECT_TRUE(eventually([&] { return !prometheus.query(query).empty(); })) << query;
  }
  Json latest;
  EXPECT_TRUE(eventually([&] {
    return !(latest = prometheus.query("topk(1, rank:huddle_rank_lateness_seconds:rate5m)"))
                .empty();
  }));
  EXPECT_EQ(latest[0]["metric"]["rank"], "2");
  EXPECT_EQ(latest[0]["metric"]["group"], kOddNameShown);

  const std::string scrape = nodes[0].scrape();
  const PrivateFile saved(scrape);
  expect_success({"sh", "-c", "promtool check metrics <\"$0\"", saved.path()});
  const std::string manual = read_file(SOURCE_DIR "/docs/metrics.md");
  const std::regex name("\\bhuddle_\\w+");
  const auto each_name = [&](const std::string& text, const auto& take) {
    for (std::sregex_iterator it(text.begin(), text.end(), name), end; it != end; ++it)
      take(it->str());
  };
  each_name(read_file(kAlerts), [&](const std::string& it) {
    EXPECT_THAT(scrape, HasSubstr(it)) << "the alert rules use it";
  });
  each_name(scrape, [&](const std::string& it) {
    const bool is_family = scrape.find("# TYPE " + it + " ") != std::string::npos;
    EXPECT_TRUE(!is_family || manual.find('`' + it + '`') != std::string::npos) << it;
  });
  enough.reach();
}

TEST(Prometheus, TheAlertRulesPassTheirTests) {
  expect_success({"promtool", "check", "rules", "--lint-fatal", kAlerts});
  expect_success({"promtool", "test", "rules", SOURCE_DIR "/tests/metrics/alerts_test.yml"});
}

}  // namespace
}  // namespace huddle::harness
