// gpu.capture, and the graphs that it returns.
#include "core/graph/graph.h"

#include "binding/arguments.h"
#include "binding/device.h"
#include "binding/module.h"
#include "binding/placement.h"

// Returns the graph, then the function's results.
static int capture(lua_State *L) {
  check_function(L, 1, "the first argument");
  Place *place = place_on(L, selected_device(L));
  Graph **box = push_object(L, TYPE_GRAPH, sizeof(Graph *));
  lua_insert(L, 1);
  RUN(L, graph_begin(place, box));
  bool returned = call_protected(L, 2);
  Status status = graph_end(*box);
  if (!returned || status != STATUS_OK) {
    graph_destroy(*box);
    *box = NULL;
  }
  check_outcome(L, returned, status);
  return lua_gettop(L);
}

static int replay(lua_State *L) {
  Graph *graph = check_open(L, 1, TYPE_GRAPH);
  if (lua_gettop(L) > 1)
    raise_error(L,
                "a replay takes no arguments. Copy new input into the tensors that were recorded");
  check_status(L, graph_replay(graph));
  return 0;
}

static int free_graph(lua_State *L) {
  Graph **box = check_object(L, 1, TYPE_GRAPH);
  if (*box) graph_destroy(*box);
  *box = NULL;
  return 0;
}

void open_graph(lua_State *L) {
  static const Function methods[] = {{"__call", replay},
                                     {"__gc", free_graph},
                                     {"__close", free_graph},
                                     {"free", free_graph},
                                     {NULL}};
  define_functions(L, (const Function[]){{"capture", capture}, {NULL}});
  define_methods(L, TYPE_GRAPH, methods);
}
