-- The checks that convolution and pooling share.
local check = require "gpu.nn.check"

local images = { LARGEST = 2 ^ 29 }

local LAYOUTS = { "batch x channels x length", "batch x channels x height x width" }

--- One number for each axis, from one for all or from a list.
---@alias gpu.Pair integer|integer[]

---@param x any
---@param axes integer 1 for sequences, 2 for images
---@return integer[] sizes
function images.sizes(x, axes)
  local rank = check.floating(x, "the input"):dim()
  if rank ~= axes + 2 then
    local hint = rank == axes + 1 and ". x:unsqueeze(1) makes a batch of one" or ""
    check.fail("the input must be %s, but is %s%s", LAYOUTS[axes], check.shape(x), hint)
  end
  return x:size()
end

--- A setting for the height and the width. A sequence is an image of one row.
---@param value any
---@param what string
---@param axes integer
---@param read fun(value: any, what: string): any
---@return any height nil for a sequence
---@return any width
function images.each_axis(value, what, axes, read)
  local first, last = value, value
  if type(value) == "table" then
    local count = 0
    for _ in pairs(value) do
      count = count + 1
    end
    if count ~= axes or #value ~= axes then
      check.fail("%s must be a number or a list of %d, but has %d entries", what, axes, count)
    end
    first, last = value[1], value[axes]
  end
  return axes == 2 and read(first, what) or nil, read(last, what)
end

---@param lowest integer
---@return fun(value: any, what: string): integer
local function whole_from(lowest)
  return function(value, what)
    if check.count(value, what, lowest) > images.LARGEST then
      check.expected(value, what, "at most 2^29")
    end
    return math.floor(value)
  end
end

local WHOLE = { [0] = whole_from(0), whole_from(1) }

--- Whole numbers for the height and the width. `lowest`, 0 or 1, is also the default.
---@param value any
---@param what string
---@param axes integer
---@param lowest integer
---@return integer[]
function images.pair(value, what, axes, lowest)
  if value == nil then return { lowest, lowest } end
  if type(value) == "number" and value >= lowest and value <= images.LARGEST and value % 1 == 0 then
    value = math.floor(value)
    return { axes == 2 and value or lowest, value }
  end
  local height, width = images.each_axis(value, what, axes, WHOLE[lowest])
  return { height or lowest, width }
end

---@param pair integer[]
---@param axes integer
---@return string # "3x5", or for a sequence "5"
function images.text(pair, axes)
  return axes == 2 and ("%.0fx%.0f"):format(pair[1], pair[2]) or ("%.0f"):format(pair[2])
end

return images
