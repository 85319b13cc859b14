-- A race check of the simulated machine's log: conflicting uses of memory must be ordered.
local assert = require "luassert"
local ordered = require("spec.support.simulator").ordered

-- Checks that each use of a block follows those that it conflicts with, and counts the pairs that
-- were on different streams. A launch or a copy writes its first operand and reads the others.
return function(log)
  local uses, crossings = {}, 0
  local function use(entry, memory, writes)
    local earlier = uses[memory] or {}
    for i, other in ipairs(earlier) do
      if (writes or i == 1) and other ~= entry and other.stream ~= 0 then
        assert.is_true(
          ordered(log, other, entry),
          ("%s races with %s"):format(entry.text, other.text)
        )
        crossings = crossings + (other.stream == entry.stream and 0 or 1)
      end
    end
    uses[memory] = writes and {} or earlier
    table.insert(uses[memory], entry)
  end
  for _, entry in ipairs(log) do
    if entry.memory then use(entry, entry.memory, true) end
    for i, memory in ipairs(entry.operands or {}) do
      if memory ~= 0 then use(entry, memory, i == 1) end
    end
  end
  return crossings
end
