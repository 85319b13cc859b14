-- A tensor as aligned text. Only the elements that are shown are fetched.
local label = require("gpu.text").tensor

local SHOWN_IN_FULL = 400 -- elements
local WIDEST = 12 -- columns
local EDGE = 3 -- positions shown at each end of a long dimension
local GAP = "..."

--- A vector's elements. An int64 that a float would round comes as its digits.
---@param vector gpu.Tensor
---@return (number|string)[]
local function elements(vector)
  local values = vector:totable()
  for i, value in ipairs(vector:dtype() == "int64" and values or {}) do
    if math.abs(value + 0.0) >= 2 ^ 53 then
      local element = vector:narrow(1, i, 1):cpu()
      values[i] = ("%.0f%09.0f"):format((element / 1e9)[1], element:clone():fmod(1e9):abs()[1])
    end
  end
  return values
end

--- Nested tables of the shown elements, with GAP where some are left out.
---@param tensor gpu.Tensor
---@param limits integer[] for each dimension, the most positions to show
---@param depth integer
---@return table
local function fetch(tensor, limits, depth)
  local size, limit, shown = tensor:size(1), limits[depth], {}
  local edge = math.ceil(limit / 2)
  local spans = size <= limit and { { 1, size } }
    or { { 1, edge }, { size - (limit - edge) + 1, limit - edge } }
  for i, span in ipairs(spans) do
    if i == 2 then shown[#shown + 1] = GAP end
    local part = tensor:narrow(1, span[1], span[2])
    local values = tensor:dim() == 1 and elements(part)
    for j = 1, span[2] do
      shown[#shown + 1] = values and values[j] or fetch(part[j], limits, depth + 1)
      if not values then shown[#shown].position = span[1] + j - 1 end
    end
  end
  return shown
end

---@param tensor gpu.Tensor
---@return integer[]
local function choose_limits(tensor)
  local limits, rank = tensor:size(), tensor:dim()
  if tensor:nElement() > SHOWN_IN_FULL then
    local slices = 1
    for d = rank, 1, -1 do
      -- Of many dimensions, the outer ones show only their first slice.
      limits[d] = math.min(limits[d], d >= rank - 1 and 2 * EDGE or slices < 4 and 2 or 1)
      if d < rank - 1 then slices = slices * limits[d] end
    end
  elseif rank > 1 and limits[rank] > WIDEST then
    limits[rank] = WIDEST - 2
  end
  return limits
end

---@param shown table
---@param visit fun(row: table, i: integer)
local function each_number(shown, visit)
  for i, entry in ipairs(shown) do
    if type(entry) == "table" then
      each_number(entry, visit)
    elseif entry ~= GAP then
      visit(shown, i)
    end
  end
end

--- One format for all the numbers, so that their points line up.
---@param shown table
---@param dtype string
---@return string
local function choose_format(shown, dtype)
  if dtype:find "int" then return "%.0f" end
  local largest, whole = 0, true
  each_number(shown, function(row, i)
    local magnitude = math.abs(row[i])
    if magnitude < math.huge then
      largest, whole = math.max(largest, magnitude), whole and magnitude % 1 == 0
    end
  end)
  if whole and largest < 1e12 then return "%.0f" end
  return (largest >= 1e5 or largest < 1e-2) and "%.4e" or "%.4f"
end

--- Replaces each number with its text, and returns the widest's length.
---@param shown table
---@param format string
---@return integer
local function format_numbers(shown, format)
  local width = 1
  each_number(shown, function(row, i)
    local value = row[i]
    if type(value) == "number" then row[i] = value ~= value and "nan" or format:format(value) end
    width = math.max(width, #row[i])
  end)
  return width
end

---@param row table
---@param width integer
---@return string
local function format_row(row, width)
  local cells = {}
  for i, cell in ipairs(row) do
    local wraps = #row > WIDEST and i % 10 == 1 -- only a vector is this long
    cells[i] = (i == 1 and " " or wraps and "\n " or "  ")
      .. (cell == GAP and GAP or (" "):rep(width - #cell) .. cell)
  end
  return table.concat(cells)
end

---@param lines string[]
---@param shown table
---@param rank integer of `shown`
---@param width integer
---@param path string the positions that lead to `shown`
local function append(lines, shown, rank, width, path)
  if rank == 2 and path ~= "" then lines[#lines + 1] = "(" .. path .. ".,.) =" end
  if rank == 1 then
    lines[#lines + 1] = format_row(shown, width)
    return
  end
  for _, entry in ipairs(shown) do
    if entry == GAP then
      lines[#lines + 1] = rank == 2 and " " .. (" "):rep(width - #GAP) .. GAP or GAP
    else
      append(lines, entry, rank - 1, width, ("%s%d,"):format(path, entry.position))
    end
  end
end

---@param tensor gpu.Tensor
---@return string
return function(tensor)
  local lines = {}
  if not tensor:isFreed() and tensor:nElement() > 0 then
    local shown = fetch(tensor, choose_limits(tensor), 1)
    local width = format_numbers(shown, choose_format(shown, tensor:dtype()))
    append(lines, shown, tensor:dim(), width, "")
  end
  lines[#lines + 1] = label(tensor)
  return table.concat(lines, "\n")
end
