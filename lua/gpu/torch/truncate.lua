-- Truncating sizes and positions, for the Torch7 bridge.

---Torch7 drops the fraction of a size or a position, and scripts rely on it: x:sub(1, 0.8 * n).
---@param value any a number, or a table of numbers and such tables; anything else is kept
---@return any
local function truncate(value)
  if type(value) == "number" then return (math.modf(value)) end
  if type(value) ~= "table" then return value end
  local whole = {}
  for key, item in pairs(value) do
    whole[key] = truncate(item)
  end
  return whole
end

return truncate
