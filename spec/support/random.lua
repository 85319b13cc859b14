-- A seeded generator that gives the same numbers on every Lua. Returns random(lowest, highest), for
-- whole numbers, or random(), for [0, 1).
return function(seed)
  local state = seed * 7919 % 2147483646 + 1
  return function(lowest, highest)
    state = state * 48271 % 2147483647
    local unit = (state - 1) / 2147483646
    return lowest and lowest + math.floor(unit * (highest - lowest + 1)) or unit
  end
end
