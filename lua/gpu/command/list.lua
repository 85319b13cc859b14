-- gpu list: prints the GPUs, as a table or JSON, once or repeatedly.
local gpu = require "gpu"
local internal = require("gpu.native").internal
local render = require "gpu.devices.table"
local status = require "gpu.command.status"
local style = require "gpu.devices.style"

local HOME, CLEAR_LINE, CLEAR_BELOW = "\27[H", "\27[K", "\27[J"

---@param options {json: boolean?, watch: boolean?}
---@return string
local function snapshot(options)
  if not options.json then return render(gpu.devices(), style.forOutput()) end
  local all = {}
  for index, device in ipairs(gpu.devices()) do
    all[index] = device:totable()
  end
  -- While watching, each line is one whole value.
  return require "gpu.command.json"(all, not options.watch)
end

---@param options {json: boolean?, watch: boolean?, every: number}
local function watch(options)
  local redraws = not options.json and internal.terminalWidth(1) and os.getenv "TERM" ~= "dumb"
  while true do
    local frame = snapshot(options) .. "\n"
    if not options.json then frame = os.date "%X" .. "\n" .. frame end
    -- Writing over the last frame, instead of clearing it first, does not flicker.
    if redraws then frame = HOME .. frame:gsub("\n", CLEAR_LINE .. "\n") .. CLEAR_BELOW end
    assert(io.stdout:write(frame))
    assert(io.stdout:flush())
    internal.sleep(options.every)
  end
end

---@param options {json: boolean?, watch: boolean?, every: number}
---@return integer status
return function(options)
  local count, why = gpu.count()
  if count == 0 then
    if options.json then print "[]" end
    return status.complain(status.FAILED, "no GPU: " .. why)
  end
  if options.watch then watch(options) end
  print(snapshot(options))
  return status.OK
end
