// gpu.capture, and the graphs that it returns.
#include "core/graph/graph.h"

#include "binding/arguments.h"
#include "binding/device.h"
#include "binding/memory.h"
#include "binding/module.h"
#include "binding/placement.h"

static int build(lua_State *L) {
  Graph *graph = lua_touserdata(L, 1);
  lua_pop(L, 1);
  RUN(L, graph_build(graph));
  return 0;
}

// Returns the graph, then the function's results.
static int capture(lua_State *L) {
  check_function(L, 1, "the first argument");
  Place *place = place_on(L, selected_device(L));
  Graph **box = push_object(L, TYPE_GRAPH, sizeof(Graph *));
  lua_insert(L, 1);
  RUN(L, graph_begin(place, box));
  bool returned = call_protected(L, 2);
  graph_end(*box);
  luaL_checkstack(L, LUA_MINSTACK, "too many results");
  collect_everything(L); // what it releases is temporary
  if (returned) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushcclosure(L, build, 1);
    lua_pushlightuserdata(L, *box);
    if (call_protected(L, lua_gettop(L) - 1)) return lua_gettop(L);
  }
  graph_destroy(*box);
  *box = NULL;
  return lua_error(L);
}

static int info(lua_State *L) {
  GraphSummary summary = graph_summary(check_open(L, 1, TYPE_GRAPH));
  check_no_more(L, 1);
  const Sequence *sequence = summary.sequence;
  size_t fused = 0, fusions = 0;
  lua_newtable(L);
  lua_createtable(L, sequence->step_count, 0);
  for (int i = 0; i < sequence->step_count; i++) {
    const Step *step = sequence->steps[i];
    fusions += step->parts != NULL;
    for (const Step *part = step->parts; part; part = part->next_part) fused++;
    lua_createtable(L, 0, 3);
    lua_pushstring(L, step_name(sequence, step).text);
    lua_setfield(L, -2, "name");
    lua_pushstring(L, step->preparation.kernel);
    lua_setfield(L, -2, "kernel");
    set_count(L, "branch", step->lane + 1);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "steps");
  set_count(L, "operations", summary.recorded);
  set_count(L, "dropped", summary.dropped);
  set_count(L, "fused", fused);
  set_count(L, "fusions", fusions);
  set_count(L, "launches", summary.launches);
  set_count(L, "bytes", summary.arena_bytes);
  set_count(L, "resultBytes", summary.result_bytes);
  lua_pushstring(L, sequence->place->device->label);
  lua_setfield(L, -2, "where");
  lua_pushstring(L, sequence->unfused_because.text[0] ? sequence->unfused_because.text : NULL);
  lua_setfield(L, -2, "unfusedBecause");
  return 1;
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
  static const Function methods[] = {{"__call", replay},      {"__gc", free_graph},
                                     {"__close", free_graph}, {"free", free_graph},
                                     {"info", info},          {NULL}};
  define_functions(L, (const Function[]){{"capture", capture}, {NULL}});
  define_methods(L, TYPE_GRAPH, methods);
}
