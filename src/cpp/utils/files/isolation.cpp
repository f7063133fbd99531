#include "utils/files/isolation.hpp"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "core/error.hpp"

namespace nbla::utils {
namespace {

// It goes ahead of the text. The exit status is of no use, since the program may collect that itself.
struct Heading {
  uint64_t length;
  uint64_t is_error;
};

// `transfer` is read or write.
template <class Transfer, class Byte>
bool transfer_all(const Transfer& transfer, int pipe, Byte* bytes, size_t count) {
  while (count > 0) {
    const ssize_t done = transfer(pipe, bytes, count);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    bytes += done;
    count -= done;
  }
  return true;
}

// The program's signal handlers, its log and its folder get no word of a crash.
void prepare_to_die_quietly(int pipe, unsigned seconds) {
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGALRM, SIGPIPE, SIGINT, SIGTERM})
    signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  if (pipe != STDERR_FILENO) close(STDERR_FILENO);
  alarm(seconds);
}

[[noreturn]] void serve(core::FunctionRef<std::string()> work, int pipe) noexcept {
  Heading heading{};
  std::string text;
  try {
    text = work();
  } catch (const std::exception& error) {
    heading.is_error = true;
    text = error.what();
  }
  heading.length = text.size();
  _exit(!transfer_all(write, pipe, reinterpret_cast<const char*>(&heading), sizeof heading) ||
        !transfer_all(write, pipe, text.data(), text.size()));
}

class Child {
 public:
  Child(core::FunctionRef<std::string()> work, unsigned seconds) {
    int ends[2];
    if (pipe(ends) != 0) return;
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    id_ = fork();
    if (id_ == 0) {
      close(ends[0]);
      prepare_to_die_quietly(ends[1], seconds);
      serve(work, ends[1]);
    }
    close(ends[1]);
    pipe_ = ends[0];
  }
  ~Child() {
    if (pipe_ >= 0) close(pipe_);
    while (exists() && waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
  }
  Child(const Child&) = delete;

  bool exists() const { return id_ > 0; }

  std::optional<std::string> answer() const {
    Heading heading;
    if (!transfer_all(read, pipe_, reinterpret_cast<char*>(&heading), sizeof heading)) return std::nullopt;
    std::string text(heading.length, '\0');
    if (!transfer_all(read, pipe_, text.data(), text.size())) return std::nullopt;
    NBLA_REQUIRE(!heading.is_error, "{}", text);
    return text;
  }

 private:
  pid_t id_ = -1;
  int pipe_ = -1;
};

}  // namespace

std::optional<std::string> run_isolated(core::FunctionRef<std::string()> work, unsigned seconds) {
  const Child child(work, seconds);
  return child.exists() ? child.answer() : work();
}

}  // namespace nbla::utils
