# The toolchain of scripts/wheel: a current GCC that builds for glibc 2.28 and GCC 7's C++ runtime.
# The script makes the folder that HUDDLE_TOOLCHAIN names.

set(toolchain $ENV{HUDDLE_TOOLCHAIN})
set(triple ${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(CMAKE_C_COMPILER ${toolchain}/new/bin/${triple}-gcc)
set(CMAKE_CXX_COMPILER ${toolchain}/new/bin/${triple}-g++)
set(CMAKE_PREFIX_PATH ${toolchain}/new)
set(CMAKE_INCLUDE_PATH ${toolchain}/include)
set(CMAKE_BUILD_RPATH ${toolchain}/new/lib)
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
set(ENV{PKG_CONFIG_LIBDIR} ${toolchain}/new/lib/pkgconfig)

# The toolchain's build of fmt would need the new C++ runtime.
set(CMAKE_CXX_FLAGS_INIT "-DFMT_HEADER_ONLY -isystem ${toolchain}/include")

# `link` holds a libstdc++.so that is a linker script. It takes what it can from the old runtime, and
# only the rest from the new one's archive. A shim must share its runtime with PyTorch, since
# exceptions and streams pass between them, so it cannot link the whole archive. The toolchain's own
# specs would leave its folder in every binary's search path.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
      "-L${toolchain}/link -specs=builtin.specs -pthread -Wl,--exclude-libs,ALL")
endforeach()
