-- The doctor's report as text.
local style = require "gpu.devices.style"
local text = require "gpu.text"

local WIDTH = 96

---@param lines string[] added to
---@param first string what goes before the first line
---@param paragraph string
local function wrap(lines, first, paragraph)
  local line, length = first, 0
  for word in paragraph:gsub("%c", "?"):gmatch "%S+" do
    if length > 0 and length + #word >= WIDTH - 10 then
      lines[#lines + 1], line, length = line, (" "):rep(8), 0
    end
    line, length = line .. " " .. word, length + 1 + #word
  end
  lines[#lines + 1] = line
end

---@param part {version: string?, path: string?}
---@param detail string?
---@return string
local function describe_library(part, detail)
  local words = { part.version }
  words[#words + 1] = detail
  words[#words + 1] = part.path
  return #words > 0 and table.concat(words, ", ") or "not found"
end

---@param fields gpu.DeviceFields
---@return string
local function describe_device(fields)
  local words = { fields.name }
  words[#words + 1] = fields.capability and "compute capability " .. fields.capability
  words[#words + 1] = fields.totalMemory and text.bytes(fields.totalMemory)
  words[#words + 1] = fields.smiIndex and ("nvidia-smi's GPU %d"):format(fields.smiIndex)
  return table.concat(words, ", ")
end

---@param launcher gpu.Launcher?
---@return string
local function describe_launcher(launcher)
  if not launcher then return "none" end
  return ("%s, rank %d of %s; on this machine %d of %s (counting from 1)"):format(
    launcher.name,
    launcher.rank,
    tostring(launcher.size or "?"),
    launcher.localRank,
    tostring(launcher.localSize or "?")
  )
end

---@param report gpu.Report
---@return string[][]
local function facts(report)
  local build = report.targets and "built for " .. report.targets or "built for the CPU only"
  local rows =
    { { "gpu", ("%s, %s, %s"):format(report.version, build, jit and jit.version or _VERSION) } }
  if not report.targets then return rows end
  local driver, fence = report.driver, report.visibleDevices
  rows[2] =
    { "Driver", describe_library(driver, driver.cuda and "runs CUDA up to " .. driver.cuda) }
  rows[3] = { "Runtime", describe_library(report.runtime) }
  rows[4] = { "cuBLAS", describe_library(report.cublas) }
  rows[5] = { "cuDNN", describe_library(report.cudnn) }
  rows[6] = { "cuSOLVER", describe_library(report.cusolver) }
  rows[7] = {
    "Visible",
    "CUDA_VISIBLE_DEVICES" .. (fence and "=" .. fence:gsub("%c", "?") or " is not set"),
  }
  rows[8] = { "Launcher", describe_launcher(report.launcher) }
  for _, fields in ipairs(report.devices) do
    rows[#rows + 1] = { ("GPU %d"):format(fields.index), describe_device(fields) }
  end
  return rows
end

---@param report gpu.Report
---@param paint gpu.Paint
---@return string
return function(report, paint)
  local lines = style.align(facts(report), "<<")
  if #report.notes > 0 then lines[#lines + 1] = "" end
  for _, note in ipairs(report.notes) do
    wrap(lines, paint("dim", "Note:   "), note.text .. ".")
  end
  for _, problem in ipairs(report.problems) do
    lines[#lines + 1] = ""
    wrap(lines, paint("red", "Problem:"), problem.cause .. ".")
    wrap(lines, paint("green", "Remedy: "), problem.remedy .. ".")
  end
  lines[#lines + 1] = ""
  if not report.ok then
    lines[#lines + 1] = paint("red", "No GPU is ready.") .. ' gpu.use("cpu") runs on the CPU.'
  else
    lines[#lines + 1] = paint("green", #report.problems > 0 and "A GPU is ready." or "All is well.")
  end
  return table.concat(lines, "\n")
end
