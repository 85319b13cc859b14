-- Sets of labels, as strings with a character for each.
local labels = {}

---@param set string
---@param label string
---@return integer? position
function labels.find(set, label) return (set:find(label, 1, true)) end

local function filter(set, other, wanted)
  local kept = ""
  for label in set:gmatch "." do
    if (labels.find(other, label) ~= nil) == wanted and not labels.find(kept, label) then
      kept = kept .. label
    end
  end
  return kept
end

--- Those of `set` that `other` has too, in order and once each.
---@param set string
---@param other string
---@return string
function labels.within(set, other) return filter(set, other, true) end

--- Those of `set` that `other` lacks, in order and once each.
---@param set string
---@param other string
---@return string
function labels.without(set, other) return filter(set, other, false) end

--- The number of elements that they span.
---@param set string
---@param sizes table<string, integer>
---@return number
function labels.count(set, sizes)
  local count = 1.0 -- a float cannot wrap
  for label in set:gmatch "." do
    count = count * sizes[label]
  end
  return count
end

return labels
