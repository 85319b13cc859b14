-- The JSON of safetensors, through dkjson, within limits of size and depth.
local checks = require "gpu.files.checks"

local fail, show = checks.fail, checks.show

local json = {}

local MAX_BYTES = 100000000 -- as in the safetensors library
local MAX_DEPTH = 16

---@return table
local function dkjson()
  local found, module = pcall(require, "dkjson")
  return found and module or fail "this format needs dkjson: luarocks install dkjson"
end

---@param length number
---@param what string
function json.check_length(length, what)
  if length > MAX_BYTES then fail("%s has %.0f bytes; the limit is %d", what, length, MAX_BYTES) end
end

--- dkjson recurses at every bracket, and skips comments, in which a quote could hide some.
---@param text string
---@param what string
local function check_nesting(text, what)
  local depth, quoted = 0, false
  for mark in text:gsub("\\.", ""):gmatch '[][{}"/]' do
    if mark == '"' then
      quoted = not quoted
    elseif not quoted then
      depth = depth + ((mark == "[" or mark == "{") and 1 or -1)
      if mark == "/" or depth < 0 then fail("%s is not JSON: it has a stray %s", what, mark) end
      if depth > MAX_DEPTH then fail("%s is nested more than %d deep", what, MAX_DEPTH) end
    end
  end
end

--- A null reads as false, so that it leaves no hole in a list.
---@param text string
---@param what string
---@return any
function json.decode(text, what)
  check_nesting(text, what)
  local value, rest, problem = dkjson().decode(text, 1, false, nil, nil)
  if problem then fail("%s is not JSON: %s", what, problem) end
  if text:find("%S", rest) then fail("%s is not JSON: %s follows", what, show(text:sub(rest))) end
  return value
end

---@param text string
---@return string
function json.quote(text)
  checks.utf8(text)
  return dkjson().quotestring(text)
end

return json
