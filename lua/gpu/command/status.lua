-- The exit statuses of the `gpu` command. Those from 125 up follow env(1) and the shells.
local status = {
  OK = 0,
  FAILED = 1,
  USAGE = 2,
  NO_GPU_TO_RUN_ON = 125,
  CANNOT_EXECUTE = 126,
  NOT_FOUND = 127,
  INTERRUPTED = 130,
}

---@param code integer
---@param message any perhaps an error of the module, whose place in our source helps no one
---@return integer code
function status.complain(code, message)
  local cause = tostring(message):gsub("^[^\n]-%.lua:%d+: ", ""):gsub("^gpu%.%w+%b(): ", "")
  io.stderr:write("gpu: ", cause, "\n")
  return code
end

---@param failure any
---@return boolean
function status.isInterruption(failure)
  return type(failure) == "string" and failure:match "interrupted!$" ~= nil
end

return status
