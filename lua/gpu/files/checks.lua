-- How the formats refuse a file or a value, and the checks that they share.
local cause = require "gpu.cause"
local native = require "gpu.native"

local checks = {}

local START_BYTES = 64
local MAX_RANK = 8
-- Every Lua counts exactly up to here.
local MAX_WHOLE = 2 ^ 53

--- Raises a cause, which gpu.save and gpu.load put after the call and the path.
---@param format string
---@param ... any
---@return any # never, which lets `value or fail(...)` keep its type
function checks.fail(format, ...) error({ cause = format:format(...) }, 0) end

--- The cause in an error from `fail` or from a native function.
---@param problem any
---@return string
function checks.cause(problem)
  if type(problem) == "table" and problem.cause then return problem.cause end
  return cause(problem)
end

--- Calls `work`, and puts the name of a part of the file before the cause of any error.
---@param part string|false
---@param work function
---@param ... any its arguments
---@return any, any
function checks.within(part, work, ...)
  if not part then return work(...) end
  local finished, first, second = pcall(work, ...)
  if not finished then checks.fail("%s: %s", part, checks.cause(first)) end
  return first, second
end

--- A value for a message: short, and safe to print even if it comes from a damaged file.
---@param value any
---@return string
function checks.show(value)
  if type(value) == "string" then
    return ('"%s%s"'):format(value:sub(1, 80):gsub("%c", "?"), #value > 80 and "..." or "")
  elseif type(value) == "number" then
    return ("%.16g"):format(value)
  elseif value == nil or type(value) == "boolean" then
    return tostring(value)
  end
  for name, methods in pairs(native.types) do
    if getmetatable(value) == methods then
      return (name == "Event" and "an " or "a ") .. name:lower()
    end
  end
  return "a " .. type(value)
end

---@param value any
---@return boolean
function checks.isCount(value)
  return type(value) == "number" and value >= 0 and value <= MAX_WHOLE and value % 1 == 0
end

---@param rank number
---@param what string
function checks.rank(rank, what)
  if rank < 0 or rank > MAX_RANK then
    checks.fail("%s has %d dimensions; a tensor has at most %d", what, rank, MAX_RANK)
  end
end

--- Checks sizes from a file, and multiplies them in floats, which do not wrap.
---@param sizes any[]
---@param what string
---@return number count
function checks.sizes(sizes, what)
  checks.rank(#sizes, what)
  local count = 1.0
  for d = 1, #sizes do
    if not checks.isCount(sizes[d]) then
      checks.fail("%s has an impossible size, %s", what, checks.show(sizes[d]))
    end
    count = count * sizes[d]
  end
  return count
end

-- The well-formed sequences of more than one byte.
local UTF8_SEQUENCES = {
  "[\194-\223][\128-\191]",
  "\224[\160-\191][\128-\191]",
  "[\225-\236\238\239][\128-\191][\128-\191]",
  "\237[\128-\159][\128-\191]",
  "\240[\144-\191][\128-\191][\128-\191]",
  "[\241-\243][\128-\191][\128-\191][\128-\191]",
  "\244[\128-\143][\128-\191][\128-\191]",
}

--- Other readers refuse a whole file for one name that is not UTF-8.
---@param text string
function checks.utf8(text)
  if not text:find "[\128-\255]" then return end
  local rest = text
  for _, sequence in ipairs(UTF8_SEQUENCES) do
    rest = rest:gsub(sequence, " ")
  end
  if not rest:find "[\128-\255]" then return end
  checks.fail("%s is not UTF-8, as this format requires", checks.show(text))
end

--- The first bytes of a file that has just been opened, by which its format is told.
---@param file gpu.File
---@return string
function checks.start(file)
  local start = file:read(math.min(START_BYTES, file:remaining()))
  file:seek(0)
  return start ~= "" and start or checks.fail "the file is empty"
end

--- Refuses a declared size that the rest of the file cannot hold, before anything is allocated.
---@param file gpu.File
---@param bytes number
---@param what string
function checks.available(file, bytes, what)
  if bytes <= file:remaining() then return end
  local problem = "the file is truncated or damaged: %s needs %.16g bytes, but only %.0f are left"
  checks.fail(problem, what, bytes, file:remaining())
end

return checks
