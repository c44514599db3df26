// Ctrl-C during a wait, for both of Huddle's extension modules.
#pragma once

#include <Python.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <csignal>

namespace huddle::python {

/// How long a thread may block before it checks for Ctrl-C.
inline constexpr std::chrono::milliseconds kSignalInterval{50};
/// How long a call gets to end by itself after Ctrl-C has raised, which keeps its group usable.
inline constexpr std::chrono::milliseconds kTimeAfterCtrlC{200};

inline bool is_main_thread() { return syscall(SYS_gettid) == getpid(); }

/// Runs Python's handler for SIGINT, if that has arrived. Returns false if the handler has set an
/// exception. It needs the GIL.
///
/// The handlers of other signals wait until Huddle returns, as they do on Gloo. So they see
/// finished calls, and the ranks stay in step and can save a checkpoint.
inline bool run_sigint_handler() {
  // This takes the signal, so the handler must be called here. Python code in it lets the handlers
  // of other signals run too.
  if (PyOS_InterruptOccurred() == 0) return true;
  PyObject* const signal = PyImport_ImportModule("_signal");
  if (signal == nullptr) return false;
  PyObject* const handler = PyObject_CallMethod(signal, "getsignal", "i", SIGINT);
  if (handler != nullptr && PyCallable_Check(handler) != 0) {
    auto* const frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
    Py_XDECREF(PyObject_CallFunction(handler, "iO", SIGINT, frame != nullptr ? frame : Py_None));
  }
  Py_XDECREF(handler);
  Py_DECREF(signal);
  return PyErr_Occurred() == nullptr;
}

}  // namespace huddle::python
