// What the `gpu` command needs of the operating system: the terminal, time, Ctrl-C and exec.
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "binding/arguments.h"
#include "binding/device_facts.h"
#include "core/select/claim.h"

#define FENCE "CUDA_VISIBLE_DEVICES="

// terminalWidth(descriptor): its columns, 0 if it does not tell, and nil if it is no terminal.
static int terminal_width(lua_State *L) {
  int descriptor = (int)check_count(L, 1, "the descriptor");
  struct winsize size;
  if (!isatty(descriptor)) return 0;
  lua_pushinteger(L, ioctl(descriptor, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0);
  return 1;
}

static int sleep_for(lua_State *L) {
  check_status(L, session_sleep(session_of(L), check_number(L, 1, "the time")));
  return 0;
}

// ignoreInterrupts(flag). The interpreter's handler of Ctrl-C works once, and the next Ctrl-C ends
// the process; so turning this off puts back the handler that the first call found.
static int ignore_interrupts(lua_State *L) {
  static struct sigaction original;
  static bool saved;
  if (!saved) saved = sigaction(SIGINT, NULL, &original) == 0;
  const struct sigaction ignore = {.sa_handler = SIG_IGN};
  sigaction(SIGINT, lua_toboolean(L, 1) ? &ignore : &original, NULL);
  return 0;
}

static int wall_clock(lua_State *L) {
  lua_pushnumber(L, monotonic_seconds());
  return 1;
}

static bool sets_same_variable(const char *a, const char *b) {
  return strncmp(a, b, strcspn(b, "=") + 1) == 0;
}

// becomeProgram(device, arguments): replaces this process with a program that sees only that device
// and keeps its claim. If that fails, returns why, and whether there is no such program.
static int become_program(lua_State *L) {
  const Device *device = *(Device **)check_object(L, 1, TYPE_DEVICE);
  luaL_checktype(L, 2, LUA_TTABLE);
  size_t count = lua_rawlen(L, 2), variables = 0;
  if (count == 0) raise_error(L, "there is no program to run");
  while (environ[variables]) variables++;
  const char **arguments = lua_newuserdata(L, (count + 1) * sizeof(char *));
  const char **environment = lua_newuserdata(L, (variables + 3) * sizeof(char *));
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, 2, (int)i + 1);
    arguments[i] = check_string(L, -1, "an argument");
    lua_pop(L, 1);
  }
  arguments[count] = NULL;

  // A UUID means the same GPU whatever CUDA's order is. The CPU has none, which hides every GPU.
  Text fence = format_text(FENCE "%s", device->identity.uuid), claim;
  check_status(L, claim_bequeath(device, claim.text, sizeof claim.text));
  const char **next = environment;
  *next++ = fence.text;
  *next++ = claim.text;
  for (char **setting = environ; *setting; setting++)
    if (!sets_same_variable(*setting, FENCE) && !sets_same_variable(*setting, claim.text))
      *next++ = *setting;
  *next = NULL;

  execvpe(arguments[0], (char *const *)arguments, (char *const *)environment);
  int error = errno;
  lua_pushstring(L, strerror(error));
  lua_pushboolean(L, error == ENOENT);
  return 2;
}

void open_process(lua_State *L) {
  static const Function internals[] = {
      {"terminalWidth", terminal_width},       {"sleep", sleep_for},
      {"ignoreInterrupts", ignore_interrupts}, {"wallClock", wall_clock},
      {"becomeProgram", become_program},       {NULL}};
  define_internals(L, internals);
}
