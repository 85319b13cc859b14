-- Inside gpu.grad and recordings, x:sum() is a tensor, and Lua takes `x:sum() == 6` for false
-- without asking any metamethod. On LuaJIT the caller's bytecode shows that this is coming.
local bit = require "bit"
local util = require "jit.util"

-- How LuaJIT describes an instruction's operands, and the metamethod that it may call.
local NONE, DESTINATION, BASE, VARIABLE, PRIMITIVE, STRING, JUMP = 0, 1, 2, 3, 8, 10, 13
local INDEX, EQUAL, CALL, ADD, NEGATE = 0, 4, 9, 10, 16

local FOLDER = debug.getinfo(1, "S").source:match "^.*/"

---@param fn function
---@param pc integer
---@return table? # the operands a, b and c, their modes, and the metamethod
local function decode(fn, pc)
  local word, mode = util.funcbc(fn, pc)
  if not word then return nil end
  local function field(value, shift, bits) return bit.rshift(value, shift) % 2 ^ bits end
  local has_b = field(mode, 3, 4) ~= NONE
  return {
    a = field(word, 8, 8),
    b = field(word, 24, 8),
    c = field(word, 16, has_b and 8 or 16),
    a_is = field(mode, 0, 3),
    b_is = field(mode, 3, 4),
    c_is = field(mode, 7, 4),
    event = field(mode, 11, 5),
  }
end

local NO_METAMETHOD = assert(decode(function() end, 1)).event

--- Whether what an instruction leaves in a slot, or arithmetic on that, is tested for equality.
--- It follows the code up to where that might be reached in another way.
local function is_compared(fn, pc, slot)
  local holds, follows_test = { [slot] = true }, false
  while next(holds) do
    pc = pc + 1
    local op = decode(fn, pc)
    if not op then return false end
    local reads = op.b_is == VARIABLE and holds[op.b] or op.c_is == VARIABLE and holds[op.c]
    if op.event == EQUAL and op.c_is ~= PRIMITIVE and (reads or holds[op.a]) then return true end
    if op.c_is == JUMP and not follows_test then return false end
    if op.a_is == DESTINATION then
      holds[op.a] = reads and (op.event >= ADD and op.event <= NEGATE or op.event == NO_METAMETHOD)
        or nil
    elseif op.a_is == BASE then
      for held in pairs(holds) do
        if held >= op.a then holds[held] = nil end
      end
    end
    follows_test = op.b_is == NONE and (op.a_is == VARIABLE or op.a_is == NONE)
  end
  return false
end

--- Whether every instruction on a line that may have called `name` has its result compared.
local function compares(fn, line, name)
  local names, found, pc = {}, false, 1
  for op in function() return decode(fn, pc) end do
    local is_lookup = op.event == INDEX and op.a_is == DESTINATION
    local may_be
    if name == "__index" then
      may_be = is_lookup and op.c_is ~= STRING
    else
      may_be = op.event == CALL and op.b_is ~= NONE and (names[op.a] or name) == name
    end
    if may_be and util.funcinfo(fn, pc).currentline == line then
      found = is_compared(fn, pc, op.a)
      if not found then return false end
    end
    if op.a_is == DESTINATION or op.a_is == BASE then
      names[op.a] = is_lookup and op.c_is == STRING and util.funck(fn, -op.c - 1) or nil
    end
    pc = pc + 1
  end
  return found
end

--- By function, and then by line and name.
local verdicts_in = setmetatable({}, { __mode = "k" })

--- Is called by a native function that returns a tensor in place of a number.
return function()
  local level, caller = 3, debug.getinfo(3, "Slf")
  while caller and (caller.what == "C" or FOLDER and caller.source:sub(1, #FOLDER) == FOLDER) do
    level = level + 1
    caller = debug.getinfo(level, "Slf")
  end
  local name = caller and debug.getinfo(level - 1, "n").name
  if not name then return end
  local verdicts, place = verdicts_in[caller.func] or {}, caller.currentline .. name
  if verdicts[place] == nil then
    verdicts_in[caller.func], verdicts[place] =
      verdicts, compares(caller.func, caller.currentline, name)
  end
  if not verdicts[place] then return end
  error(
    "this value is compared with == or ~=, but here it is a tensor of one element, which equals "
      .. "no number. Compare its :item(), or to stay on the device use :eq() and gpu.where",
    level
  )
end
