-- Brings the bridge to the workers of Torch7's `threads` package, each of which is a new Lua state.

local found, libthreads = pcall(require, "libthreads")
if not found then return {} end

-- It comes before a worker's own code, on that code's first line.
local PROLOGUE = "package.path, package.cpath = %q, %q; require 'gpu.torch'; "
  .. "require('gpu.torch.threads').startWorker(%q); "

local threads = {}

local hooked = false

---Any message may hold a CUDA tensor, and the package ends the process at a class that it does not
---know. Threads see each other's changes wherever they meet: at a mutex, as in every message.
local function prepare_for_messages()
  if hooked then return end
  hooked = true
  require "gpu.torch.storage"
  require "gpu.torch.tensor"
  local exchange = require("gpu.torch.sharing").exchange
  local registry = debug.getregistry()
  local Mutex, Condition = registry["threads.Mutex"], registry["threads.Condition"]
  for _, hook in ipairs { { Mutex, "lock" }, { Mutex, "unlock" }, { Condition, "wait" } } do
    local class, name = hook[1], hook[2]
    local own = class[name]
    class[name] = function(...)
      if name ~= "lock" then exchange() end
      own(...)
      if name ~= "unlock" then exchange() end
    end
  end
end

---@param device string the one that was selected where the worker was made, or "" for none
function threads.startWorker(device)
  -- As in cutorch, a GPU then runs the work of all threads in the order in which they gave it.
  require("gpu.native").internal.useDefaultStream()
  if device ~= "" then require("gpu").use(tonumber(device) or device) end
  prepare_for_messages()
end

local constructor = getmetatable(libthreads.Thread)
local start = constructor.__new

function constructor.__new(code)
  prepare_for_messages()
  local selected = require("gpu").current()
  local device = selected and (selected.kind == "cpu" and "cpu" or tostring(selected.index)) or ""
  return start(PROLOGUE:format(package.path, package.cpath, device) .. code)
end

return threads
