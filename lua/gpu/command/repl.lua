-- gpu repl: an interactive Lua prompt with the module loaded.
local complete = require "gpu.command.complete"
local gpu = require "gpu"
local hints = require "gpu.command.hints"
local internal = require("gpu.native").internal
local show = require "gpu.command.show"
local status = require "gpu.command.status"

local BYTE_ORDER_MARK = "\239\187\191"

local compile = rawget(_G, "loadstring") or load

---@param prompt string
---@return string?
local function read_plainly(prompt)
  io.stdout:write(prompt)
  io.stdout:flush()
  return io.read()
end

---Line editing, history and completion, where the `readline` rock is installed.
---@return (fun(prompt: string): string?)? read, function? save_history
local function open_editor()
  local installed, readline = pcall(require, "readline")
  -- Torch7 installs another module of that name.
  if not (installed and type(readline) == "table" and readline.set_options) then return nil end
  readline.set_options { histfile = os.getenv "HOME" and "~/.gpu_history" or "", keeplines = 1000 }
  readline.set_complete_function(function(line, from, after)
    readline.set_completion_append_character ""
    local names, start = complete(line:sub(1, after - 1), _G)
    -- Readline's word may start earlier than ours: it does not break at "*" or ",".
    local before = line:sub(from, start - 1)
    for index, name in ipairs(names) do
      names[index] = before .. name
    end
    return names
  end)
  return readline.readline, readline.save_history
end

---@param complaint string? the compiler's
---@return boolean
local function is_unfinished(complaint) return tostring(complaint):find "near '?<eof>'?$" ~= nil end

---Reads lines until they make an expression or a statement.
---@param read fun(prompt: string): string?
---@return function|false|nil chunk false for a syntax error, and nil at the end of the input
---@return string? source
---@return string? complaint
local function read_chunk(read)
  local source = read "gpu> "
  if not source then return nil end
  source = source:gsub("^" .. BYTE_ORDER_MARK, ""):gsub("^%s*=", "")
  if source:find "^%s*help%s*$" and rawget(_G, "help") == gpu.help then source = "help()" end
  while true do
    local expression, as_expression = compile("return " .. source, "=repl")
    -- As a tail call, `f()` would have its errors blamed on this file.
    if expression then
      local ending = source:find "%-%-" and "\n)" or ")" -- a comment would swallow the bracket
      return compile("(...)(" .. source .. ending, "=repl") or expression, source
    end
    local statement, complaint = compile(source, "=repl")
    if statement then return statement, source end
    local unfinished = is_unfinished(complaint) or is_unfinished(as_expression)
    local more = unfinished and read "...> "
    if not more then return false, source, complaint end
    source = source .. "\n" .. more
  end
end

---@param ... any
local function print_results(...)
  for index = 1, select("#", ...) do
    local value = select(index, ...)
    local meta = getmetatable(value)
    -- Given to `print` itself, a value that prints itself may use colour.
    print(type(meta) == "table" and meta.__tostring and value or show(value))
  end
end

---@param options {device: string?}
---@return integer status a failure only for input that is not typed
return function(options)
  rawset(_G, "gpu", gpu)
  rawset(_G, "help", gpu.help)
  hints.watch()
  if options.device then gpu.use(options.device) end
  local interactive = internal.terminalWidth(0) ~= nil
  local read, save_history = function() return io.read() end, nil
  if interactive then
    local edit
    edit, save_history = open_editor()
    read = edit or read_plainly
    print(("gpu %s. Try help, gpu.devices() or gpu.use(1); Ctrl-D leaves."):format(gpu._VERSION))
    if not edit then print "For history and completion, install lua-readline." end
  end

  local outcome = status.OK
  while true do
    if interactive then internal.ignoreInterrupts(true) end
    local chunk, source, failure = read_chunk(read)
    if interactive then internal.ignoreInterrupts(false) end
    if chunk == nil then break end
    local succeeded = false
    -- Ctrl-C cannot stop a loop that LuaJIT has compiled, except by ending the session.
    if chunk and interactive and jit then jit.off(chunk, true) end
    if chunk then
      succeeded, failure = pcall(function() print_results(chunk(print_results)) end)
    end
    if not succeeded then
      if not interactive and status.isInterruption(failure) then return status.INTERRUPTED end
      io.stdout:flush()
      -- An error that cannot print itself must not end the session.
      io.stderr:write(tostring(select(2, pcall(show, failure))), "\n")
      outcome = interactive and status.OK or status.FAILED
    end
    for _, hint in ipairs(hints.after(source or "", failure)) do
      io.stdout:flush()
      io.stderr:write(hint, "\n")
    end
  end
  if save_history then save_history() end
  if interactive then print() end
  return outcome
end
