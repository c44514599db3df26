# shellcheck shell=bash
# Sourced by the tests that are shell scripts. ctest takes the status 77 for a skip.

# skip REASON: for what CI's machine may rightly lack, such as a feature of the kernel.
skip() {
  echo "Skipped: $*"
  exit 77
}

# skip_or_fail NEED: for root, namespaces, or a tool that CI installs. CI sets
# HUDDLE_TESTS_MUST_RUN=1, which turns this skip into a failure.
skip_or_fail() {
  [[ ${HUDDLE_TESTS_MUST_RUN-} == 1 ]] || skip "this test needs $*"
  echo "FAILED: HUDDLE_TESTS_MUST_RUN is 1, but this test needs $*" >&2
  exit 1
}
