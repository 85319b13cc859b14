-- A child process of a spec, started with no shell, whose output goes to files.
local PROBE = os.getenv "GPU_BUILD" .. "/simulator/probe.so"
local probe = assert(package.loadlib(PROBE, "luaopen_probe"))()

local PATIENCE, SIGKILL = os.getenv "SANITIZE" and 120 or 30, 9
local unpack = unpack or table.unpack
local compile = loadstring or load

local Process = { probe = probe, interpreter = ("/proc/%d/exe"):format(probe.pid()) }
Process.__index = Process

-- This runs in the child too, so it has no upvalues.
local function serialise(value, recurse)
  if type(value) == "string" then return ("%q"):format(value) end
  if type(value) == "number" then
    if value % 1 ~= value % 1 then
      return value ~= value and "0/0" or value > 0 and "1/0" or "-1/0"
    end
    return ("%.17g"):format(value)
  end
  if type(value) == "boolean" or value == nil then return tostring(value) end
  if type(value) ~= "table" then return ("%q"):format(tostring(value)) end
  local items = {}
  for key, item in pairs(value) do
    items[#items + 1] = ("[%s] = %s"):format(recurse(key, recurse), recurse(item, recurse))
  end
  return "{" .. table.concat(items, ", ") .. "}"
end

local SCRIPT = [[
local compile, unpack = loadstring or load, unpack or table.unpack
local probe = assert(package.loadlib(%q, "luaopen_probe"))()
local fn, serialise, args, results = compile(%q), compile(%q), %s, assert(io.open(%q, "a"))
io.stdout:setvbuf "line"
local function save(...)
  results:write("table.insert(..., ", serialise({ n = select("#", ...), ... }, serialise), ")\n")
  results:close()
end
save(fn(require "gpu", probe, unpack(args)))
]]

local function slurp(path)
  local file = assert(io.open(path, "rb"))
  local content = file:read "*a"
  file:close()
  return content
end

local function create(path, content)
  local file = assert(io.open(path, "wb"))
  assert(file:write(content or ""))
  file:close()
  return path
end

local function command_for(fn, stem, args)
  local upvalue = debug.getupvalue(fn, 1)
  assert(
    not upvalue or upvalue == "_ENV",
    ("pass '%s' to the child in `args`"):format(tostring(upvalue))
  )
  local script = SCRIPT:format(
    PROBE,
    string.dump(fn),
    string.dump(serialise),
    serialise(args or {}, serialise),
    create(stem .. ".results")
  )
  return { Process.interpreter, create(stem .. ".lua", script) }
end

function Process.start(program, stem, variables, options)
  local command = { unpack(options.under or {}) }
  for _, word in
    ipairs(type(program) == "function" and command_for(program, stem, options.args) or program)
  do
    command[#command + 1] = word
  end
  local input, output, errors =
    create(stem .. ".in", options.input), create(stem .. ".out"), create(stem .. ".err")
  local pid = probe.fork()
  if pid == 0 then
    for name, value in pairs(variables) do
      probe.setenv(name, value)
    end
    probe.execute(command, options.inputFile or input, output, errors)
  end
  return setmetatable({ pid = pid, stem = stem }, Process)
end

function Process:output() return slurp(self.stem .. ".out"), slurp(self.stem .. ".err") end

function Process:running()
  self.status = self.status or probe.wait(self.pid, true)
  return not self.status
end

local function complain(process, what)
  error(("the child %s. It wrote:\n%s%s"):format(what, process:output()), 3)
end

--- Waits until the standard output matches, and gives the captures.
function Process:await(pattern)
  local deadline = probe.now() + PATIENCE
  while true do
    local running, output = self:running(), self:output()
    if output:match(pattern) then return output:match(pattern) end
    if not running or probe.now() > deadline then complain(self, "never wrote " .. pattern) end
    probe.sleep(0.003)
  end
end

--- Gives {status, stdout, stderr}. A signal's status is minus its number.
function Process:wait()
  local deadline = probe.now() + PATIENCE
  while self:running() do
    if probe.now() > deadline then complain(self, "did not end") end
    probe.sleep(0.002)
  end
  local stdout, stderr = self:output()
  return { status = self.status, stdout = stdout, stderr = stderr }
end

--- Under a launcher, the function returns once in each rank: this gives a list of the lists.
function Process:allResults()
  if self:wait().status ~= 0 then complain(self, "ended with " .. self.status) end
  local all = {}
  assert(compile(slurp(self.stem .. ".results")))(all)
  return all
end

function Process:results()
  local results = self:allResults()[1]
  return unpack(results, 1, results.n)
end

--- With no signal named, kills it as `kill -9` does, and waits.
function Process:kill(signal)
  if self:running() then probe.kill(self.pid, signal or SIGKILL) end
  if not signal then self:wait() end
end

return Process
