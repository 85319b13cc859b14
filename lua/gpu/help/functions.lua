-- What a function is, since Lua's own print gives only its address.
local gpu = require "gpu"
local owners = require "gpu.help.owners"

---@param fn function
---@return string
return function(fn)
  local owner, name = owners.of(fn)
  if owner then return owner.prefix .. name end
  local is_compiled, graphs = false, nil
  if package.loaded["gpu.compile"] then
    is_compiled, graphs = pcall(gpu.graphs, fn)
  end
  if is_compiled and graphs then
    if #graphs == 0 then return "compiled function, with no recording yet" end
    local count = #graphs == 1 and "1 recording" or #graphs .. " recordings; the latest"
    return ("compiled function, with %s: %s"):format(count, tostring(graphs[1]):match "[^\n]*")
  end
  local info = debug.getinfo(fn, "S")
  if info.linedefined <= 0 then return tostring(fn) end
  return ("function at %s:%d"):format(info.short_src, info.linedefined)
end
