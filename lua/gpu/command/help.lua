-- gpu help: describes a function, a module or a type.
local status = require "gpu.command.status"
local topics = require "gpu.help.topics"

---@param options {topic: string?}
---@return integer status
return function(options)
  local text, complaint = topics.find(options.topic or "gpu")
  if not text then return status.complain(status.FAILED, complaint) end
  print(text)
  if not options.topic then print "\nSee gpu help NAME; for the commands, gpu --help." end
  return status.OK
end
