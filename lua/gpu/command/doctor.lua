-- gpu doctor: prints the doctor's report, as text or JSON.
local gpu = require "gpu"
local status = require "gpu.command.status"

---@param options {json: boolean?}
---@return integer status
return function(options)
  local report = gpu.doctor()
  if options.json then
    -- Without this, a part that is wholly unknown would be written as an empty array.
    for _, part in ipairs { report.driver, report.runtime, report.cublas } do
      setmetatable(part, { __jsontype = "object" })
    end
    print(require "gpu.command.json"(report, true))
  else
    print(report)
  end
  return report.ok and status.OK or status.FAILED
end
