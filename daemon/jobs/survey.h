// A survey gathers what all of a job's nodes know of it.
//
// The node that starts it asks every node that it shares a group with. If the job has a world,
// those are all. Otherwise a node that knows of further nodes asks them in turn, and passes their
// answers back. A node that does not answer in time is reported as silent.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "daemon/jobs/local_job.h"

namespace huddle::daemon {

class Survey;

/// One job's side of all surveys: it answers those of other nodes, and routes the answers.
class Surveys {
 public:
  /// So `huddle status` names a silent node within a second.
  static constexpr std::chrono::milliseconds kTimeout{700};

  /// `objects_to` is asked about each node that means to print a warning.
  Surveys(LocalJob& job, std::function<bool(const Token& origin)> objects_to)
      : job_(job), objects_to_(std::move(objects_to)) {}

  void on(const Token& from, const SurveyRequest& request);
  void on(const Token& from, SurveyAnswer answer);

 private:
  friend class Survey;

  /// A survey of another node's, which this one has answered.
  struct Answered {
    Token asker;
    Time when;
    bool is_large = false;
  };

  void ask_others(const shm::JobStatus& status, SurveyRequest request, const Token& except) const;
  void send_answer(const Token& to, SurveyAnswer answer) const;

  LocalJob& job_;
  const std::function<bool(const Token&)> objects_to_;
  /// Both are by the survey's id.
  std::map<Token, Survey*> started_;
  std::map<Token, Answered> answered_;
};

/// A survey that this node has started. It calls `on_done` once, from the event loop, and that may
/// destroy it. Destroying it earlier cancels it.
class Survey {
 public:
  using OnDone = std::function<void(shm::JobStatus status, bool has_objection)>;

  Survey(Surveys& surveys, SurveyRequest::Purpose purpose, OnDone on_done);
  Survey(const Survey&) = delete;
  ~Survey() { surveys_.started_.erase(id_); }

 private:
  friend class Surveys;

  void begin();
  void add(SurveyAnswer answer);
  shm::JobNode& node_for(const shm::JobNode& listed);
  void finish();

  Surveys& surveys_;
  const Token id_ = Token::random();
  const SurveyRequest::Purpose purpose_;
  OnDone on_done_;
  shm::JobStatus status_;
  /// Each node's place in `status_`.
  std::map<Token, std::size_t> places_;
  std::size_t awaited_ = 0;
  std::size_t bytes_ = 0;
  bool has_objection_ = false;
  Timer begin_;
  Timer finish_;
  std::optional<Countdown> limit_;
};

}  // namespace huddle::daemon
