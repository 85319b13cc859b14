-- The REPL's pointers for those who come from NumPy or PyTorch, or mistype a name.
local foreign = require "gpu.help.foreign"

local hints = {}

local FROM_ONE = "Positions, dimensions and classes count from 1: x[1] is the first row."
local SLICES = "For x[:, 1:3], use x[{ {}, { 2, 3 } }]: a range has both its ends, counting from 1."
local ORDER = "For x > y, use x:gt(y); likewise lt, le, ge, eq and ne."
local METHODS = "Sizes, dtypes and the like are methods, called with a colon: x:size(1), x:dtype()."

-- A statement gets the first of these whose patterns its error and its code both match.
local HABITS = {
  { "[^%d-]0 is out of range", "", FROM_ONE },
  { "", ":size%(%)%[0%]", FROM_ONE },
  { "cannot multiply", "%*", "* is the matrix product. Element by element, use gpu.cmul(x, y)." },
  { "compare .*userdata", "", ORDER },
  { "compare .*Tensor", "", ORDER },
  { "function value", "random%.", "For np.random, use gpu.rand, gpu.randn and gpu.manualSeed." },
  { "function value", "%.size%f[%W]", METHODS },
  { " near ", "^%s*help%s+%a", 'Put the name in quotes: help "topk".' },
  { " near ", "%?%s*$", 'For a description, use help "topk".' },
  { " near ", "%f[%w]import%s", 'gpu is loaded. For the layers, use nn = require "gpu.nn".' },
  { " near 'repeat'", "[.:]repeat", "For repeat, use x:repeatTensor(counts...)." },
  { " near ", "@", "For a @ b, use a * b." },
  { " near ", "%*%*", "For x ** 2, use x ^ 2." },
  { " near ", "!=", "For x != y, use x:ne(y); between numbers, ~=." },
  { " near ", "[-+*/]=", "For x += y, use x:add(y); likewise csub, cmul and div." },
  { " near ", "%[[%d%s,-]*:", SLICES },
  { " near ", "[%w%])]%[[^%]{(]*,", "For x[0, 1], use x[{ 1, 2 }] or x[1][2]." },
  { " near ", "[(=]%s*%[", "Lists go in braces: gpu.tensor { { 1, 2 }, { 3, 4 } }." },
  { " near ", "%(%s*%([%d%s]+,", "Sizes are plain arguments: gpu.zeros(2, 3)." },
  { " near '='", "[(,]%s*[%w_]+%s*=", 'Options go in a table: gpu.zeros(2, { dtype = "int64" }).' },
}

--- The names that were sought in vain since the last statement, each with its owner's word.
---@type table<string, string>
local missed = {}

--- Notes the lookups that find nothing. They still give nil, and the others run no new code.
function hints.watch()
  for _, owner in ipairs(require("gpu.help.owners").list) do
    setmetatable(owner.members, {
      __index = function(_, name)
        if type(name) == "string" then missed[name] = owner.word end
      end,
    })
  end
end

local has_told_of_locals = false

--- What to tell the user after a statement.
---@param source string
---@param failure? any its error
---@return string[]
function hints.after(source, failure)
  local found, told, sought = {}, {}, missed
  local function tell(hint)
    if hint and not told[hint] then
      found[#found + 1], told[hint] = hint, true
    end
  end
  local function point(name, key)
    if foreign[key] then tell(("For %s, use %s."):format(name, foreign[key])) end
  end
  local code = source:gsub('%b""', '""'):gsub("%b''", '""')
  local problem = type(failure) == "string" and failure or ""
  missed = {}

  for name in code:gmatch "[.:]%s*([%a_][%w_]*)" do
    if sought[name] then tell(require("gpu.help.topics").pointer(name, sought[name])) end
  end
  -- Layers and models are plain tables, which nothing watches.
  local absent = problem:find "a nil value"
    and (problem:match "global '([%w_]+)'" or problem:match "method '([%w_]+)'")
  absent = absent or code:match "^%s*([%w_]+)%s*$"
  if absent and rawget(_G, absent) == nil then point(absent, absent) end
  for name in (failure and code or ""):gmatch "[{(,]%s*([%w_]+)%s*=[^=]" do
    point(name, name .. "=")
  end
  for _, habit in ipairs(#found == 0 and HABITS or {}) do
    if problem:find(habit[1]) and code:find(habit[2]) then
      tell(habit[3])
      break
    end
  end
  local printed = code:match "^%s*print%s*%(%s*([%w_]+)%s*%)%s*$"
  if printed and type(rawget(_G, printed)) == "table" and not getmetatable(_G[printed]) then
    tell(("To see what a table holds, type %s without print."):format(printed))
  end
  if not failure and not has_told_of_locals and code:find "^%s*local [^\n]*$" then
    has_told_of_locals = true
    tell "A local lasts for one statement here. To keep a name, leave out `local`."
  end
  return found
end

return hints
