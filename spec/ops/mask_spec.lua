local gpu = require "gpu"
local lines = require "spec.support.lines"
local support = require "spec.support"

local array, count, flat = lines.array, lines.count, lines.flat
local fails, same = support.fails, support.same

local function bytes(values) return gpu.tensor(values, { dtype = "uint8" }) end

local function positions_of(place, sizes)
  local positions, rest = {}, place - 1
  for d = #sizes, 1, -1 do
    positions[d], rest = rest % sizes[d] + 1, math.floor(rest / sizes[d])
  end
  return positions
end

local function check(random, sizes, dtype, share)
  local elements = array(count(sizes), function() return random(0, 100) end)
  local marks = array(#elements, function() return random() < share and random(1, 255) or 0 end)
  local tensor = lines.tensor(random, elements, sizes, dtype)
  local mask = lines.tensor(random, marks, sizes, random(1, 2) == 1 and "uint8" or dtype)
  local selected, positions, replacements = {}, {}, {}
  for place, mark in ipairs(marks) do
    if mark ~= 0 then
      local nth = #selected + 1
      selected[nth], positions[nth] = elements[place], positions_of(place, sizes)
      replacements[nth] = random(101, 200)
      elements[place] = replacements[nth]
    end
  end
  same(selected, tensor:maskedSelect(mask))
  same(positions, mask:nonzero())
  same({ #positions, #sizes }, mask:nonzero():size())
  tensor:maskedCopy(mask, lines.tensor(random, replacements, { #replacements }, dtype))
  same(elements, flat(tensor))
end

support.each_device("a mask", function()
  it("selects, locates and replaces as a loop does, for every dtype and layout", function()
    local random = support.random(1)
    for _, dtype in ipairs(support.dtypes) do
      for _ = 1, 20 do
        check(random, lines.sizes(random, 4, 6), dtype, random())
      end
      check(random, { 1024 }, dtype, 1)
      check(random, { 1025 }, dtype, 0)
      check(random, { 7, 1301 }, dtype, 0.5)
      check(random, { 3, 50, 101 }, dtype, 0.001)
    end
  end)

  it("may stand in brackets", function()
    for _, dtype in ipairs { "int64", "int32", "float32" } do
      local x = gpu.tensor({ 10, 20, 30 }, { dtype = dtype })
      same({ 20, 30 }, x[x:gt(10)])
      x[x:gt(10)] = (x * 2)[x:gt(10)]
      same({ 10, 40, 60 }, x)
    end
  end)

  it("may be expanded, or have another shape", function()
    local x = gpu.range(1, 6):view(2, 3)
    same({ 1, 3, 4, 6 }, x:maskedSelect(bytes { 1, 0, 1 }))
    same({ 2, 6 }, x:maskedSelect(bytes { 0, 1, 0, 0, 0, 1 }))
  end)

  it(
    "counts NaN, and not -0, as nonzero",
    function() same({ { 1 }, { 3 } }, gpu.tensor({ 0 / 0, -1 / math.huge, 1e-40 }):nonzero()) end
  )

  it("is read before it is overwritten", function()
    local x = bytes { 0, 5, 0, 6, 7 }
    same({ 0, 0, 0, 5, 0 }, x:maskedCopy(x, x:sub(1, 3)))
    same({ 5 }, x:maskedSelect(x, x))
    local whole = gpu.tensor({ 0, 3, 4 }, { dtype = "int64" })
    same({ { 2 }, { 3 } }, whole:nonzero(whole))
  end)

  it("is refused if it does not fit, and changes nothing", function()
    local x = gpu.zeros(3)
    fails(function() x:maskedSelect(bytes { 1, 1 }) end, "tensor:maskedSelect", "3 and 2")
    fails(function() x:maskedSelect(x:long()) end, "the mask is int64")
    fails(function() x:maskedCopy(x:eq(0), gpu.ones(2)) end, "marks 3 elements", "only 2")
    for _, source in ipairs { gpu.ones(3), gpu.ones(2, 2) } do
      fails(function() x[bytes { 0, 1, 1 }] = source end, "marks 2 elements", "source[mask]")
      fails(function() x:maskedCopy(bytes { 0, 0, 0 }, source) end, "marks 0 elements")
    end
    fails(function() gpu.zeros(0):maskedCopy(bytes {}, x) end, "marks 0 elements", "has 3")
    fails(function() x:maskedCopy(x:eq(0), x:double()) end, "float32", "float64")
    same({ 0, 0, 0 }, x)
  end)

  it("is replayed by maskedCopy, but cannot size a captured result", function()
    local x, mask, source = gpu.zeros(3), bytes { 0, 0, 0 }, gpu.tensor { 7, 8 }
    local step = gpu.capture(function() x:maskedCopy(mask, source) end)
    mask:copy(bytes { 1, 0, 1 })
    step()
    for marks, given in pairs { [3] = { 1, 1, 1 }, [1] = { 0, 1, 0 } } do
      mask:copy(bytes(given))
      fails(function()
        step()
        gpu.synchronize()
      end, ("marks %d elements"):format(marks))
    end
    same({ 7, 0, 8 }, x)
    fails(function()
      gpu.capture(function() return x[mask] end)
    end, "size depends on the data", "gpu.capture")
  end)
end)
