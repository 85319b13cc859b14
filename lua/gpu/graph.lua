-- What a graph says when it is printed.
local text = require "gpu.text"

local MOST_LINES = 24

---@param count integer
---@param noun string
---@param plural? string
local function counted(count, noun, plural)
  return ("%d %s"):format(count, count == 1 and noun or plural or noun .. "s")
end

--- A line for each kind of step, the commonest first.
---@param steps gpu.GraphStep[]
---@param lines string[]
local function list_steps(steps, lines)
  local kinds, counts = {}, {}
  for _, step in ipairs(steps) do
    local kind = step.kernel and ("%s (%s)"):format(step.name, step.kernel) or step.name
    if not counts[kind] then kinds[#kinds + 1] = kind end
    counts[kind] = (counts[kind] or 0) + 1
  end
  table.sort(
    kinds,
    function(a, b) return counts[a] > counts[b] or counts[a] == counts[b] and a < b end
  )
  for i = 1, math.min(#kinds, MOST_LINES) do
    lines[#lines + 1] = ("%6d  %s"):format(counts[kinds[i]], kinds[i])
  end
  if #kinds > MOST_LINES then
    lines[#lines + 1] = ("        and %d more kinds"):format(#kinds - MOST_LINES)
  end
end

---@param graph gpu.Graph
---@return string
return function(graph)
  local is_open, info = pcall(graph.info, graph)
  if not is_open then return "gpu.Graph (freed)" end
  local lines = {
    ("gpu.Graph on %s: %s in %s"):format(
      info.where,
      counted(info.operations, "operation"),
      counted(info.launches, "launch", "launches")
    ),
    ("  %d fused into %d, %d dropped; %s of temporaries, %s of results"):format(
      info.fused,
      info.fusions,
      info.dropped,
      text.bytes(info.bytes),
      text.bytes(info.resultBytes)
    ),
  }
  if info.unfusedBecause then
    lines[#lines + 1] = "  elementwise work is not fused: " .. info.unfusedBecause
  end
  list_steps(info.steps, lines)
  return table.concat(lines, "\n")
end
