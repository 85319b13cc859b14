local cases = require "bench.operations.cases"
local gpu = require "gpu"
local operands = require "bench.operations.operands"
local support = require "spec.support"

-- What works on no elements, or has a benchmark of its own. All else needs a case.
local NOT_OPERATIONS = [[
  count current device devices doctor use with  buffer memory resetPeak trim free
  capture event kernel stream synchronize time matmulKernel  load save  apply map map2
  grad customGradient autocast compile graphs
  fromDlpack fromPointer toDlpack help
  getRNGState initialSeed manualSeed seed setRNGState
  dim dtype elementSize isContiguous isFreed isPinned isSameSizeAs isSetTo isSize isTensor
  nDimension nElement new numel pointer size storage storageId storageOffset stride
]]

describe("the benchmark of operations", function()
  it("calls every public operation: add a line to bench/operations/cases.lua", function()
    local known, missing = {}, {}
    for name in NOT_OPERATIONS:gmatch "%w+" do
      known[name] = true
    end
    for _, case in ipairs(cases) do
      for name in case[1]:gmatch "[.:](%w+)%(" do
        known[name] = true
      end
    end
    for _, functions in ipairs { gpu, require("gpu.native").types.Tensor } do
      for name, value in pairs(functions) do
        if type(value) == "function" and not name:find "^_" and not known[name] then
          missing[#missing + 1] = name
        end
      end
    end
    assert.same({}, missing)
  end)

  it("draws the same operands from one seed, and others from another", function()
    local function drawn(seed) return operands.draw(cases[1], "drawn", seed, "gpu") end
    assert.same(drawn(1), drawn(1))
    assert.are_not.same(drawn(1), drawn(2))
  end)

  it("has only calls that run", function()
    local script = [[
      local operands = require "bench.operations.operands"
      for _, case in ipairs(require "bench.operations.cases") do
        if not case.rows or case.rows[1] ~= "large" then
          operands.bind(case, operands.draw(case, "small", 1, "cpu"))()
        end
      end]]
    assert.same({ "", 0 }, { support.run_lua(script, gpu.device "cpu") })
  end)
end)
