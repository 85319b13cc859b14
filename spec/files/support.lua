-- What the specs of files share: a scratch folder, files made byte by byte, and the real programs.
local assert = require "luassert"
local busted = require "busted"
local gpu = require "gpu"
local support = require "spec.support"

local files = { cases = "spec/cases/files/" }

-- Gives each spec of the block an empty folder. Returns path(name), and path() for the folder.
function files.scratch()
  local folder
  busted.before_each(function() folder = support.shell("mktemp -d"):match "[^\n]+" end)
  busted.after_each(function() support.shell("rm -rf " .. support.quote(folder)) end)
  return function(name) return folder .. (name and "/" .. name or "") end
end

function files.read(path)
  local file = assert(io.open(path, "rb"))
  local bytes = file:read "*a"
  file:close()
  return bytes
end

function files.write(path, bytes)
  os.remove(path) -- truncating makes ext4 wait for the disk
  local file = assert(io.open(path, "wb"))
  file:write(bytes)
  file:close()
  return path
end

-- Runs a shell command that must succeed in a folder, and returns what it printed.
function files.shell(folder, command)
  local output, status = support.shell("cd " .. support.quote(folder) .. " && " .. command)
  assert.equal(0, status, output)
  return output
end

-- Asserts that loading the bytes fails, naming the file and each part, with nothing allocated.
function files.refuses(path, bytes, ...)
  local parts = { ... }
  support.with_limit(gpu.current(), 0, function()
    support.fails(
      function() gpu.load(files.write(path, bytes)) end,
      'gpu.load("' .. path .. '"): ',
      support.unpack(parts)
    )
  end)
end

-- Asserts the dtype, the sizes and the elements.
function files.identical(expected, actual)
  assert.equal(expected:dtype(), actual:dtype())
  assert.same(expected:size(), actual:size())
  assert.is_true(expected:bytes() == actual:bytes(), "the elements differ")
end

function files.integer(value, bytes)
  local text = ""
  for _ = 1, bytes do
    text, value = text .. string.char(value % 256), math.floor(value / 256)
  end
  return text
end

function files.npy(header, data)
  return "\147NUMPY\1\0" .. files.integer(#header, 2) .. header .. data
end

function files.safetensors(header, data) return files.integer(#header, 8) .. header .. data end

-- The pieces of a binary .t7.
local t7 = {}
files.t7 = t7

function t7.ints(first, ...) return first and files.integer(first, 4) .. t7.ints(...) or "" end
function t7.longs(first, ...) return first and files.integer(first, 8) .. t7.longs(...) or "" end
function t7.text(text) return t7.ints(#text) .. text end
function t7.string(text) return t7.ints(2) .. t7.text(text) end
function t7.object(number, class) return t7.ints(4, number) .. t7.text "V 1" .. t7.text(class) end

-- A vector over all of a storage, which takes the next number. `class` is such as "torch.Float".
function t7.vector(number, class, count, data)
  return t7.object(number, class .. "Tensor")
    .. t7.ints(1)
    .. t7.longs(count, 1, 1)
    .. t7.object(number + 1, class .. "Storage")
    .. t7.longs(count)
    .. data
end

-- Describes `body(run)` if one of the commands can run the prelude; run(folder, source) does so.
local function peer(name, commands, prelude)
  local function line(command, source) return command .. " " .. support.quote(prelude .. source) end
  local found
  return function(title, body)
    for _, command in ipairs(found == nil and commands or {}) do
      found = found or select(2, support.shell(line(command, ""))) == 0 and command
    end
    if not found then return busted.pending(title .. ": " .. name .. " is not installed") end
    support.each_device(title, function()
      body(function(folder, source) return files.shell(folder, line(found, source)) end)
    end)
  end
end

local pythons = { "/usr/bin/python3 -c", "python3 -c" }
files.with_numpy = peer("NumPy", pythons, "import numpy as np\n")
files.with_safetensors =
  peer("safetensors", pythons, "import numpy as np, safetensors, safetensors.numpy as st\n")
files.with_torch7 = peer("Torch7", { "luajit -e" }, 'require "torch" require "nn" ')

function files.has_npz()
  local path = os.tmpname()
  local saved, problem = pcall(gpu.save, path, {}, { format = "npz" })
  os.remove(path)
  return saved or not problem:find "need libarchive"
end

-- Like `describe`, which may be any of the above, but pending where .npz files cannot be used.
function files.with_libarchive(describe, title, body)
  if not files.has_npz() then return busted.pending(title .. ": libarchive is not installed") end
  describe(title, body)
end

-- The value in spec/cases/files/saved*.
function files.saved_tensors()
  local tensors = { empty = gpu.zeros(0, 3) }
  for _, dtype in ipairs(support.dtypes) do
    tensors[dtype] = gpu.tensor({ { 1, 2, 3 }, { 4, 5, 250 } }, { dtype = dtype })
  end
  return tensors
end

function files.saved_state()
  local state = files.saved_tensors()
  state.column, state.itself = state.float32:select(2, 2), state
  state.notes = { "two\nlines", "", 0.1, [true] = false, ["é"] = -math.huge }
  return state
end

return files
