local gpu = require "gpu"
local support = require "spec.support"
local torch7 = require "spec.torch.support"

local PRELUDE = [[
local T, L, B, S = ...
local M, Z = torch, torch.LongStorage
local a, b = T { { 1, -2, 3 }, { 4, 5, -6 } }, T { { 2, 4, 8 }, { 1, 3, 5 } }
local m, v = T { { 1, 2 }, { 3, 4 }, { 5, 6 } }, T { 3, 1, 2 }
]]

torch7.each_device("CUDA tensors", function()
  local torch = require "torch"

  local function agree(source)
    it(source, function()
      local run = assert(support.load(PRELUDE .. source))
      local expected =
        { run(torch.FloatTensor, torch.LongTensor, torch.ByteTensor, torch.FloatStorage) }
      local actual =
        { run(torch.CudaTensor, torch.CudaLongTensor, torch.CudaByteTensor, torch.CudaStorage) }
      torch7.same(expected, actual, 1e-5)
      for i, value in ipairs(actual) do
        local name = torch.type(value):gsub("Cuda([TS])", "Float%1"):gsub("Cuda", "")
        assert.equal(torch.type(expected[i]), name)
      end
    end)
  end

  for line in require("spec.torch.cases.expressions"):gmatch "[^\n]+" do
    agree(line)
  end
  for _, case in ipairs(require "spec.cases.torch7") do
    agree(case[1])
  end

  it("convert between every pair of types", function()
    local names = { "Float", "Double", "Half", "Long", "Int", "Short", "Char", "Byte" }
    for _, name in ipairs { "", "Double", "Half", "Long", "Int", "Byte" } do
      names[#names + 1] = "Cuda" .. name
    end
    for _, from in ipairs(names) do
      local source = torch.Tensor({ { 1, 2 }, { 3, 100 } }):type("torch." .. from .. "Tensor"):t()
      for _, to in ipairs(names) do
        local converted = source[to:gsub("^.", string.lower)](source)
        assert.equal("torch." .. to .. "Tensor", converted:type())
        assert.same({ { 1, 3 }, { 2, 100 } }, converted:totable())
      end
    end
  end)

  it("keep all 64 bits of a long", function()
    local host = torch.LongTensor { 2 ^ 60 }:add(1)
    assert.is_true(host:equal(host:cudaLong():long()))
  end)

  it("take indices and masks of any type, as cutorch does", function()
    local x = torch.CudaTensor { 10, 20, 30 }
    assert.same({ 30, 10 }, x:index(1, torch.CudaTensor { 3, 1 }):totable())
    assert.same({ 20 }, x[torch.CudaTensor { 0, 1, 0 }]:totable())
  end)

  it("refuse indices in brackets, where they would pass for a mask", function()
    local x = torch.CudaLongTensor { 10, 20, 30 }
    for _, order in ipairs { torch.LongTensor { 3, 2, 1 }, torch.CudaIntTensor { 3, 2, 1 } } do
      support.fails(function() return x[order] end, "cannot be a " .. order:type(), ":index")
      support.fails(function() x[order] = 0 end, "cannot be a " .. order:type())
    end
    assert.same({ 10, 20, 30 }, x:totable())
  end)

  it(
    "draw geometric numbers as cutorch does, which the CPU does not",
    function() assert.near(1 / 0.8, torch.CudaTensor(1e4):geometric(0.8):mean(), 0.05) end
  )

  it("set every bit where an integer is divided by an element of 0, as cutorch does", function()
    for class, ones in pairs { CudaLongTensor = -1, CudaIntTensor = -1, CudaByteTensor = 255 } do
      local dividend, divisor = torch[class] { 7, 7 }, torch[class] { 0, 2 }
      assert.same({ ones, 3 }, torch.cdiv(dividend, divisor):totable())
      assert.same({ ones, 1 }, dividend:clone():cfmod(divisor):totable())
      assert.same({ ones, 1 }, torch.cremainder(dividend, divisor):totable())
      assert.same({ 0, 4 }, torch[class]({ 1, 1 }):addcdiv(dividend, divisor):totable())
      assert.same({ 0, 2 }, divisor:totable())
      support.fails(function() dividend:div(0.5) end, "by 0")
    end
  end)

  it("draw by the alias method, each class as often as asked", function()
    local chances = { 0.55, 0, 0.05, 0.4 }
    local state = torch.multinomialAliasSetup(torch.CudaTensor(chances))
    local drawn = torch.multinomialAlias(torch.CudaLongTensor(200, 100), state)
    for class, chance in ipairs(chances) do
      assert.near(chance, drawn:eq(class):sum() / 2e4, chance == 0 and 0 or 0.02)
    end
    support.fails(
      function() torch.multinomialAliasSetup(torch.CudaTensor { 2, -1 }) end,
      "negative"
    )
  end)

  it("compute in half precision what only the CPU has", function()
    local inverse = torch.inverse(torch.CudaHalfTensor { { 2, 0 }, { 0, 4 } })
    assert.equal("torch.CudaHalfTensor", inverse:type())
    assert.same({ { 0.5, 0 }, { 0, 0.25 } }, inverse:totable())
  end)

  it("can be the default type", function()
    finally(function() torch.setdefaulttensortype "torch.DoubleTensor" end)
    torch.setdefaulttensortype "torch.CudaTensor"
    for _, made in ipairs { torch.Tensor(2), torch.zeros(2), torch.randn(2), torch.range(1, 2) } do
      assert.same({ "torch.CudaTensor", 2 }, { made:type(), made:nElement() })
    end
    assert.is_number(torch.uniform())
  end)

  it("name what is wrong with an operand", function()
    local x = torch.CudaTensor(2, 3)
    support.fails(function() x:add(torch.FloatTensor(2, 3)) end, "torch.FloatTensor", ":cuda()")
    support.fails(function() torch.FloatTensor(2, 3):add(x) end, "CudaTensor")
    support.fails(function() x:copy(torch.Tensor(3)) end, "3 elements", "6")
    support.fails(function() torch.Tensor(3):copy(x) end, "6 elements", "3")
    support.fails(function() x:set(torch.CudaLongTensor(1)) end, "torch.CudaLongTensor")
    support.fails(function() x:copy(5) end, "expected a tensor, not a number")
    support.fails(function() return x:storage()[7] end, "7")
  end)

  it("share memory with the module's tensors", function()
    local bridge, own = require "gpu.torch", gpu.zeros(2)
    local cuda = bridge.toTorch(own):add(1)
    bridge.fromTorch(cuda):mul(3)
    assert.same({ "torch.CudaTensor", { 3, 3 } }, { cuda:type(), own:totable() })
    assert.equal(require("ffi").cast("float*", own:pointer()), cuda:data())
    support.fails(function() bridge.toTorch(own:to "bfloat16") end, "bfloat16")
  end)

  it("leave Torch7's rules for shapes behind when they cross over", function()
    local bridge, own = require "gpu.torch", gpu.ones(3, 1)
    local column, row = bridge.toTorch(own), torch.CudaTensor { { 1, 2, 3 } }
    assert.same({ 3, 1 }, (column + row):size():totable())
    assert.same({ 3, 3 }, (own + bridge.fromTorch(row)):size())
  end)

  it("are collected when memory runs out", function()
    support.with_limit(gpu.current(), 2 ^ 22, function()
      for _ = 1, 50 do
        assert.equal(2 ^ 18, torch.CudaTensor(2 ^ 18):nElement())
      end
    end)
  end)
end)
