// Only ThreadSanitizer calls this.

/// The system's ZeroMQ is not instrumented, so the sanitizer sees its calls into libc but not
/// the atomics that order them. This hides only accesses that it makes itself, or that
/// libsodium makes as it decrypts for it.
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_suppressions() {
  return "called_from_lib:libzmq.so\ncalled_from_lib:libsodium.so\n";
}
