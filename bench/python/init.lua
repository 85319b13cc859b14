-- Runs a peer of this folder in $GPU_PYTHON, or python3. Its argument and what it prints are JSON.
local json = require "dkjson"

---@param name string
---@param job table with no single quote in any string
---@return any
return function(name, job)
  local command = [["${GPU_PYTHON:-python3}" bench/python/%s.py '%s']]
  local pipe = assert(io.popen(command:format(name, json.encode(job))))
  local reply = json.decode(pipe:read "*a")
  pipe:close()
  return reply or error(("bench/python/%s.py gave no answer"):format(name), 0)
end
