#include "binding/dimensions.h"

#include "binding/arguments.h"
#include "binding/tensor.h"

int check_new_dimension(lua_State *L, int index, int rank, Dimensions *set) {
  int dimension = check_dimension(L, index, rank);
  if (*set >> dimension & 1) raise_error(L, "dimension %d is given twice", dimension + 1);
  *set |= 1U << dimension;
  return dimension;
}

Dimensions check_dimensions(lua_State *L, int index, int rank) {
  if (!lua_istable(L, index)) return 1U << check_dimension(L, index, rank);
  Dimensions dimensions = 0;
  int64_t count = check_array(L, index, "the list of dimensions");
  if (count == 0) raise_error(L, "the list of dimensions is empty");
  for (int i = 1; i <= count; i++) {
    lua_rawgeti(L, index, i);
    check_new_dimension(L, -1, rank, &dimensions);
    lua_pop(L, 1);
  }
  return dimensions;
}
