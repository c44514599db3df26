// Shields a fold from the calling thread's floating-point settings.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace huddle::kernels {

/// While this object lives, the thread rounds to nearest even, keeps subnormals and traps nothing.
///
/// In the lane, ranks reduce in their own processes, where torch.set_flush_denormal or a library
/// built with -ffast-math may have changed the mode. They must still all get the same bits.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (differs()) write(kDefault);
  }
  ~DefaultFloatMode() {
    if (differs()) write(saved_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  using Register = std::uint32_t;  // MXCSR
  static constexpr Register kDefault = 0x1f80;
  static constexpr Register kStatusFlags = 0x3f;
  static Register read() { return _mm_getcsr(); }
  static void write(Register value) { _mm_setcsr(value); }
#elif defined(__aarch64__)
  using Register = std::uint64_t;  // FPCR
  static constexpr Register kDefault = 0;
  static constexpr Register kStatusFlags = 0;
  static Register read() {
    Register value = 0;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void write(Register value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
#error "Huddle's kernels support x86-64 and aarch64."
#endif

  bool differs() const { return (saved_ & ~kStatusFlags) != kDefault; }

  const Register saved_ = read();
};

}  // namespace huddle::kernels
