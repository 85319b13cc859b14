-- What the specs share: running on every device, and strict comparisons.
local assert = require "luassert"
local busted = require "busted"
local gpu = require "gpu"

local support = {
  floats = { "float32", "float64", "float16", "bfloat16" },
  integers = { "int64", "int32", "uint8" },
  dtypes = { "float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8" },
  -- The spacing of each floating dtype's numbers at 1.
  epsilon = { float32 = 2 ^ -23, float64 = 2 ^ -52, float16 = 2 ^ -10, bfloat16 = 2 ^ -7 },
  -- Under a sanitizer all is far slower, so specs leave out what only repeats the same accesses.
  sanitized = os.getenv "SANITIZE" ~= nil,
  unpack = table.unpack or unpack,
  load = loadstring or load,
  random = require "spec.support.random",
}

local function held(device)
  if jit then jit.flush() end -- compiled traces keep closures, and so their tensors, alive
  collectgarbage()
  collectgarbage()
  return gpu.memory(device).used
end

local function describe_on(title, device, body)
  local where = device.kind == "cpu" and "the CPU" or "GPU " .. device.index
  busted.describe(title .. " on " .. where, function()
    local before
    busted.lazy_setup(function() before = held(device) end)
    busted.before_each(function() gpu.use(device) end)
    busted.lazy_teardown(
      function() assert.is_true(held(device) <= before, "these specs leaked device memory") end
    )
    body(device)
  end)
end

-- Describes `body(device)` once for each GPU, with that GPU selected.
function support.each_gpu(title, body)
  local count, reason = gpu.count()
  for index = 1, count do
    describe_on(title, gpu.device(index), body)
  end
  if count > 0 then return end
  if os.getenv "GPU_REQUIRED" == "1" then
    busted.it(title .. " on GPU 1", function() error("GPU_REQUIRED=1, but " .. reason, 0) end)
  else
    busted.pending(title .. " on a GPU: " .. reason)
  end
end

-- The same, for the CPU too.
function support.each_device(title, body)
  describe_on(title, gpu.device "cpu", body)
  support.each_gpu(title, body)
end

-- Asserts that `fn` raises an error that contains every one of the plain strings.
function support.fails(fn, ...)
  local returned, message = pcall(fn)
  assert.is_false(returned, "expected an error")
  for _, part in ipairs { ... } do
    assert.is_truthy(
      tostring(message):find(part, 1, true),
      ("expected %q in: %s"):format(part, tostring(message))
    )
  end
  return message
end

local function difference(expected, actual, tolerance, path)
  if gpu.isTensor(expected) then expected = expected:totable() end
  if gpu.isTensor(actual) then actual = actual:totable() end
  if type(expected) == "table" and type(actual) == "table" then
    if #expected ~= #actual then
      return ("%s has %d entries, not %d"):format(path, #actual, #expected)
    end
    for i = 1, #expected do
      local found = expected[i] ~= actual[i]
        and difference(expected[i], actual[i], tolerance, path .. "[" .. i .. "]")
      if found then return found end
    end
    return nil
  end
  if expected == actual or (expected ~= expected and actual ~= actual) then return nil end
  if type(expected) == "number" and type(actual) == "number" then
    local bound = tolerance * math.max(1, math.abs(expected))
    if bound < math.huge and math.abs(actual - expected) <= bound then return nil end
    return ("%s is %.17g, not %.17g"):format(path, actual, expected)
  end
  return ("%s is %s, not %s"):format(path, tostring(actual), tostring(expected))
end

-- Compares numbers, nested tables or tensors: exactly, or within tolerance × max(1, |expected|).
-- NaN matches only NaN.
function support.same(expected, actual, tolerance, label)
  local found = difference(expected, actual, tolerance or 0, label or "the result")
  assert.is_nil(found, found)
end

-- Runs `fn` with the device's limit `bytes` above what it holds now.
function support.with_limit(device, bytes, fn)
  gpu.use(device, { limit = ("%.0f B"):format(held(device) + bytes) })
  local returned, message = pcall(fn)
  gpu.use(device, { limit = math.huge })
  if not returned then error(message, 0) end
end

-- An `it` for specs that need much memory on the selected device.
function support.it_with_room(bytes, title, body)
  busted.it(title, function()
    if support.sanitized and gpu.current().kind == "cpu" then
      return busted.pending "it takes minutes under the sanitizers"
    end
    gpu.trim()
    if gpu.memory().free < 1.3 * bytes then
      return busted.pending "the device has too little free memory"
    end
    body()
    gpu.trim()
  end)
end

function support.quote(text) return "'" .. text:gsub("'", [['\'']]) .. "'" end

local first = 0
while arg[first - 1] do
  first = first - 1
end
support.interpreter = arg[first]

-- Starts a shell command. Calling the result waits, and gives all that it printed and its status.
local function start(command)
  local pipe = assert(io.popen("(" .. command .. ') 2>&1 </dev/null; echo "[$?]"'))
  return function()
    local output, status = pipe:read "*a":match "^(.*)%[(%d+)%]\n$"
    pipe:close()
    return output, tonumber(status)
  end
end

function support.shell(command) return start(command)() end

-- A new folder, which goes when the spec ends. `finally` is busted's.
function support.scratch_folder(finally)
  local folder = support.shell("mktemp -d"):gsub("\n$", "")
  finally(function() support.shell("rm -rf " .. support.quote(folder)) end)
  return folder
end

-- Starts Lua source in a new process, with `gpu` loaded and the device, if given, selected.
function support.start_lua(source, device, folder)
  local use = device and ("gpu.use %q "):format(device.uuid or "cpu") or ""
  local script = support.quote('local gpu = require "gpu" ' .. use .. source)
  return start(
    ("cd %s && %s -e %s"):format(
      support.quote(folder or "."),
      support.quote(support.interpreter),
      script
    )
  )
end

function support.run_lua(...) return support.start_lua(...)() end

return support
