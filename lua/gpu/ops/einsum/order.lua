-- Chooses the order in which einsum contracts its terms, two at a time.
local labels = require "gpu.ops.einsum.labels"

local count, within, without = labels.count, labels.within, labels.without

-- Up to so many terms, every order is tried: 180 of them.
local MOST_SEARCHED = 5

--- Terms `first` and `second` become one in the first's place, with the labels `kept`.
---@class gpu.Contraction
---@field first integer
---@field second integer
---@field kept string
---@field next? gpu.Contraction

---@return gpu.Contraction
local function contraction(terms, first, second, output)
  local others = table.concat(terms, "", 1, first - 1)
    .. table.concat(terms, "", first + 1, second - 1)
    .. table.concat(terms, "", second + 1)
  local kept = within(terms[first] .. terms[second], output .. others)
  return { first = first, second = second, kept = kept }
end

---@return gpu.Contraction[]
local function all_contractions(terms, output)
  local list = {}
  for first = 1, #terms do
    for second = first + 1, #terms do
      list[#list + 1] = contraction(terms, first, second, output)
    end
  end
  return list
end

--- The one that leaves the fewest elements.
---@return gpu.Contraction
local function most_shrinking(terms, output, sizes)
  local least, best = math.huge, nil
  for _, step in ipairs(all_contractions(terms, output)) do
    local before = count(terms[step.first], sizes) + count(terms[step.second], sizes)
    local growth = count(step.kept, sizes) - before
    if not best or growth < least then
      least, best = growth, step
    end
  end
  return best
end

--- The work is the multiplications, and the elements written.
---@param terms string[] the labels of each, which the result or another term has too
---@param output string
---@param sizes table<string, integer>
---@return gpu.Contraction? first, number work
local function cheapest(terms, output, sizes)
  local steps = #terms > MOST_SEARCHED and { most_shrinking(terms, output, sizes) }
    or all_contractions(terms, output)
  local least, best = 0, nil
  for _, step in ipairs(steps) do
    local a, b = terms[step.first], terms[step.second]
    local work = count(a .. without(b, a), sizes) + count(step.kept, sizes)
    if not best or work < least then
      local remaining = { (table.unpack or unpack)(terms) }
      remaining[step.first] = step.kept
      table.remove(remaining, step.second)
      local rest, later = cheapest(remaining, output, sizes)
      if not best or work + later < least then
        least, best, step.next = work + later, step, rest
      end
    end
  end
  return best, least
end

return cheapest
