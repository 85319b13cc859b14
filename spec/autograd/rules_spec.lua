local autograd = require "spec.autograd.support"
local cases = require "spec.autograd.cases"
local gpu = require "gpu"
local support = require "spec.support"

local function compile(expression)
  return assert(support.load([[
    local gpu, a, b, c = require "gpu", ...
    local out, mask = a.new(), gpu.tensor({ { 1, 0, 1 }, { 0, 1, 1 } }, { dtype = "uint8" })
    local function t(x) return x:clone() end
    local function long(values) return gpu.tensor(values, { dtype = "int64" }) end
    local function set(x, key, value) x[key] = value return x end
    local function turned(x)
      return x:dim() == 1 and x or x:transpose(-1, -2):clone():transpose(-1, -2)
    end
    return ]] .. expression))
end

describe("every function of tensors", function()
  -- These have no gradient, and refuse a tracked tensor.
  local REFUSED = [[
    reluGradient geluGradient geluTanhGradient siluGradient softplusGradient leakyReluGradient
    apply map map2 pointer toDlpack save
    zeros ones empty eye range linspace logspace rand randn randperm
  ]]
  local WITHOUT_ELEMENTS = [[
    count current device devices doctor use with buffer memory resetPeak trim free isFreed isTensor
    capture event kernel stream synchronize time load tensor grad customGradient autocast
    compile graphs fromDlpack fromPointer help
    getRNGState initialSeed manualSeed seed setRNGState __gc __close __tostring
  ]]
  local functions, known = require "gpu.autograd.functions", require("gpu.autograd.hooks").known
  local Tensor = require("gpu.native").types.Tensor

  local function public_names()
    local names = {}
    for _, owner in ipairs { gpu, Tensor } do
      for name, value in pairs(owner) do
        if type(value) == "function" then names[name] = true end
      end
    end
    return names
  end

  local function without(names, text)
    for name in text:gmatch "[%w_]+" do
      names[name] = nil
    end
    return names
  end

  it("has a rule, or is listed as having none", function()
    local names = without(public_names(), REFUSED .. WITHOUT_ELEMENTS)
    for name in pairs(known) do
      names[name] = nil
    end
    assert.same({}, names)
  end)

  it("with a gradient is called in spec/autograd/cases.lua", function()
    local names = without(public_names(), REFUSED .. WITHOUT_ELEMENTS .. functions.constant)
    for _, case in ipairs(cases) do
      without(names, case[1])
    end
    -- Operators are spelt as such, and narrower dtypes are no match for finite differences.
    local elsewhere = "__add __sub __mul __div __mod __pow __unm __index __newindex float half cuda"
    assert.same({}, without(names, elsewhere))
  end)

  it("with none refuses a tracked tensor", function()
    gpu.use "cpu"
    for name in REFUSED:gmatch "%w+" do
      if name ~= "save" then
        local call = gpu.grad(function(x) return (Tensor[name] or gpu[name])(x:clone(), 1) end)
        support.fails(function() call(gpu.ones(2)) end, "has no gradient")
      end
    end
  end)
end)

support.each_device("the rules", function()
  it("agree with finite differences", function()
    local failures = {}
    for number, case in ipairs(cases) do
      gpu.manualSeed(number)
      local inputs = {}
      for i, sizes in ipairs(case.sizes) do
        inputs[i] = case.positive and autograd.spread(sizes, 0.5, 2)
          or autograd.spread(sizes, -0.9, 0.9)
      end
      local passed, problem = pcall(autograd.check, compile(case[1]), inputs, "case " .. number)
      if not passed then failures[#failures + 1] = case[1] .. ": " .. tostring(problem) end
    end
    assert.is_true(#failures == 0, table.concat(failures, "\n"))
  end)

  local function gradient_of(expression, values)
    local fn = compile(expression)
    return (gpu.grad(function(a) return fn(a):sum() end)(autograd.tensor(values)))
  end

  it("are right where an element is 0", function()
    support.same(
      { { 0, 6, 0 }, { 0, 0, 0 }, { 6, 3, 2 } },
      gradient_of("a:prod(2)", { { 2, 0, 3 }, { 0, 5, 0 }, { 1, 2, 3 } })
    )
    support.same({ 1, 8, 0, 0, 0 }, gradient_of("a:cumprod()", { 2, 0, 3, 0, 5 }))
    support.same({ 0, 1 }, gradient_of("gpu.pow(a, a.new { 0, 1 })", { 0, 0 }))
    support.same({ 0, 0 }, gradient_of("gpu.pow(a.new { 0, 0 }, a)", { 0, 2 }))
    for _, expression in ipairs {
      "gpu.abs(a)",
      "gpu.relu(a)",
      "a:norm()",
      "a:norm(3)",
      "a:norm(0.5)",
      "a:std()",
      "a ^ 0",
    } do
      support.same({ 0, 0 }, gradient_of(expression, { 0, 0 }), 0, expression)
    end
  end)

  it("settle ties as the manual says", function()
    support.same({ 0.5, 0, 0.5 }, gradient_of("a:max()", { 3, 1, 3 }))
    support.same({ 1, 0, 0 }, gradient_of("a:max(1)", { 3, 1, 3 }))
    support.same({ 0.5, 1, 0 }, gradient_of("gpu.cmax(a, a.new { 3, 0, 4 })", { 3, 1, 3 }))
    support.same({ 1, 0, 1, 0 }, gradient_of("gpu.clamp(a, 1, 3)", { 3, 0, 1, 4 }))
    support.same({ 1, 0 }, gradient_of("gpu.clamp(a, 1, nil)", { 1, 0 }))
    support.same({ 1, 0 }, gradient_of("a:logSumExp()", { 1000, -math.huge }))
  end)

  it("hold in float32 and in 16 bits", function()
    for number, case in ipairs(cases) do
      -- Steps and near ties would fall differently after rounding.
      if
        number % 5 == 0
        and not case[1]:find "mod"
        and not case[1]:find "remainder"
        and not case[1]:find "%%"
        and not case[1]:find "64"
      then
        gpu.manualSeed(number)
        local dtype, fn = number % 10 == 0 and "float32" or "float16", compile(case[1])
        local gradient = gpu.grad(function(inputs)
          local result = fn(support.unpack(inputs)):double()
          return result:dot(gpu.range(1, result:nElement()):sin():double())
        end)
        local narrow, wide = {}, {}
        for i, sizes in ipairs(case.sizes) do
          narrow[i] = autograd
            .spread(sizes, case.positive and 0.5 or -0.9, case.positive and 2 or 0.9)
            :to(dtype)
          wide[i] = narrow[i]:double()
        end
        local expected, actual = gradient(wide), gradient(narrow)
        for i = 1, #narrow do
          assert.equal(dtype, actual[i]:dtype())
          support.same(expected[i], actual[i], 50 * support.epsilon[dtype], case[1])
        end
      end
    end
  end)
end)
