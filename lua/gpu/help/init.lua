-- gpu.help, which the REPL calls `help`.
local topics = require "gpu.help.topics"

---@param ... any a topic, or nothing
return function(...)
  if select("#", ...) == 0 then return print(topics.INTRODUCTION) end
  local text, complaint = topics.find(...)
  print(text or ("help: " .. complaint))
end
