// A survey gathers what all of a job's nodes know of it.
//
// The node that starts it asks its neighbours in all of the job's groups, and each of those asks
// its own. An answer goes back the way that the request came, in a batch with others. So a survey
// finds its way round frozen nodes, and reaches those that share no group with its origin. A node
// that does not answer in time is reported as silent.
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
  /// How long a node collects answers before it passes them on.
  static constexpr std::chrono::milliseconds kBatchTime{10};

  /// `objects_to` is asked about each node that means to print a warning.
  Surveys(LocalJob& job, std::function<bool(const Token& origin)> objects_to);

  /// In a large job, thousands of nodes find the same reason for a survey at once. So each waits
  /// for a delay of its own, which is short on only a few, and then leaves it to those.
  bool takes_turns() const { return job_.nodes() > 8; }
  Duration delay() const;
  /// When this node may survey the job for a call that timed out at `since`.
  Time turn(Time since) const;

  void on(const Token& from, const SurveyRequest& request);
  void on(const Token& from, std::vector<SurveyAnswer> answers);

 private:
  friend class Survey;

  /// A survey of another node's, which this one has answered.
  struct Answered {
    Token asker;
    Time when;
    bool is_large = false;
    /// The answers that have yet to be passed on, and their size.
    std::vector<SurveyAnswer> batch;
    std::size_t bytes = 0;
  };

  /// Returns false instead if the sender of the request has asked all of this node's neighbours.
  bool ask_neighbours(SurveyRequest request, const Token& except) const;
  void answer(Answered& survey, SurveyAnswer answer);
  void add_to_batch(Answered& survey, SurveyAnswer answer);
  void send_batch(Answered& survey);

  LocalJob& job_;
  const std::function<bool(const Token&)> objects_to_;
  /// Both are by the survey's id.
  std::map<Token, Survey*> started_;
  std::map<Token, Answered> answered_;
  /// When another node last asked because a call had timed out.
  Time last_timeout_;
  Timer send_batches_;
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
  void ask_directly() const;
  void add(SurveyAnswer answer);
  shm::JobNode& node_for(const shm::JobNode& listed);
  void wait_for(Duration length);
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
  Time last_answer_;
  Timer begin_;
  Timer detour_;
  Timer finish_;
  std::optional<Countdown> limit_;
};

}  // namespace huddle::daemon
