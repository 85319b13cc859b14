local gpu = require "gpu"
local reference = require "spec.support.reference"
local support = require "spec.support"
local fails, same, unpack = support.fails, support.same, support.unpack

local function copy(list) return { unpack(list) } end

-- Each takes a view and updates its sizes. It returns the next view, and the function that leads
-- from a position there back to one here; or nothing, where it does not apply.
local steps = {}

function steps.narrow(random, view, sizes)
  local d = random(1, #sizes)
  local length = random(1, sizes[d])
  local start = random(1, sizes[d] - length + 1)
  sizes[d] = length
  return view:narrow(d, start, length), function(p) p[d] = p[d] + start - 1 end
end

function steps.select(random, view, sizes)
  if #sizes == 1 then return end
  local d = random(1, #sizes)
  local position = random(1, table.remove(sizes, d))
  return view:select(d, position), function(p) table.insert(p, d, position) end
end

function steps.transpose(random, view, sizes)
  local d, e = random(1, #sizes), random(1, #sizes)
  sizes[d], sizes[e] = sizes[e], sizes[d]
  return view:transpose(d, e - #sizes - 1), function(p)
    p[d], p[e] = p[e], p[d]
  end
end

function steps.expand(random, view, sizes)
  if #sizes > 4 then return end
  local d = random(1, #sizes + 1)
  table.insert(sizes, d, random(1, 3))
  return view:unsqueeze(d):expand(sizes), function(p) table.remove(p, d) end
end

function steps.unfold(random, view, sizes)
  if #sizes > 4 then return end
  local d = random(1, #sizes)
  local length, step = random(1, sizes[d]), random(1, 3)
  sizes[d], sizes[#sizes + 1] = math.floor((sizes[d] - length) / step) + 1, length
  return view:unfold(d, length, step), function(p) p[d] = (p[d] - 1) * step + table.remove(p) end
end

-- Merges two dimensions, through a copy where the strides allow no view.
function steps.view(random, view, sizes)
  if #sizes == 1 then return end
  local d = random(1, #sizes - 1)
  local inner = table.remove(sizes, d + 1)
  sizes[d] = sizes[d] * inner
  local possible, merged = pcall(view.view, view, sizes)
  return possible and merged or view:reshape(sizes),
    function(p)
      table.insert(p, d + 1, (p[d] - 1) % inner + 1)
      p[d] = math.floor((p[d] - 1) / inner) + 1
    end
end

local STEP_NAMES = { "narrow", "select", "transpose", "expand", "unfold", "view" }

support.each_device("a view", function()
  it("agrees with a plain-Lua model over random chains of views", function()
    for seed = 1, 150 do
      local random = support.random(seed)
      local sizes = { random(1, 6), random(1, 5), random(1, 4) }
      local view, model = reference.sample(random, sizes, support.dtypes[seed % 7 + 1], 0, 255)
      for _ = 1, 6 do
        local name = STEP_NAMES[random(1, #STEP_NAMES)]
        local following, back = steps[name](random, view, sizes)
        if following then
          local previous = model
          view, model =
            following, reference.build(sizes, function(position)
              local source = copy(position)
              back(source)
              return reference.at(previous, source)
            end)
          same(model, view, 0, ("seed %d, %s"):format(seed, name))
        end
      end
    end
  end)

  it("is written without touching its neighbours", function()
    for seed = 1, 60 do
      local random = support.random(seed)
      local sizes = { random(1, 5), random(1, 40) }
      local view, whole = reference.scrambled(random, sizes, support.dtypes[seed % 7 + 1])
      whole:zero()
      view:fill(1):add(view):copy(view:clone():mul(2))
      local total = 0
      for _, value in ipairs(reference.flatten(whole:totable())) do
        total = total + value
      end
      assert.equal(4 * sizes[1] * sizes[2], total)
    end
  end)

  it("is taken by subscripts, which count from the end when negative", function()
    local cube = gpu.range(1, 24):view(2, 3, 4)
    assert.equal(24, cube[-1][-1][-1])
    assert.equal(7, cube[{ 1, 2, 3 }])
    same({ 17, 18, 19, 20 }, cube[{ 2, 2 }])
    same({ { 6, 7 }, { 18, 19 } }, cube[{ {}, 2, { 2, -2 } }])
    same({ { 12 } }, cube[{ 1, { 3 }, { 4 } }])
    assert.same({ 0, 3, 4 }, cube[{ { 3, 2 } }]:size())
    cube[1] = 0
    cube[{ 2, { 1, 2 } }] = gpu.range(1, 4)
    cube[2][3][4] = -1
    same({ { 1, 2, 3, 4 }, { 1, 2, 3, 4 }, { 21, 22, 23, -1 } }, cube[2])
    same(gpu.zeros(3, 4), cube[1])
  end)

  it("squeezes, permutes and sets as in Torch7", function()
    local tensor = gpu.range(1, 6):view(1, 2, 1, 3)
    assert.same({ 2, 3 }, tensor:squeeze():size())
    assert.same({ 1, 2, 3 }, tensor:squeeze(3):size())
    assert.equal(5, gpu.tensor({ { 5 } }):squeeze())
    assert.equal(5, gpu.tensor({ 5 }):squeeze(1))
    same({ 5 }, gpu.tensor({ { 5 } }):squeeze(1))
    assert.equal(5, tensor.new():squeeze(gpu.tensor { { 5 } }))
    assert.same({ 3, 1, 2, 1 }, tensor:permute(4, 1, 2, 3):size())
    same({ { 2, 4 }, { 3, 5 } }, tensor.new():set(tensor, 2, { 2, 2 }, { 1, 2 }))
    same({ { 2, 4 }, { 3, 5 } }, tensor.new():set(tensor, 2, 2, 1, 2, 2))
    same({ 5, 6 }, tensor.new():set(tensor, 5))
    same({ 1, 2, 3, 4, 5, 6 }, tensor[1][2]:storage())
    assert.is_true(tensor.new():set(tensor):isSetTo(tensor))
    local holder = tensor.new()
    assert.equal(holder, holder:view(tensor, 3, 2))
    assert.equal(tensor:storageId(), holder:storageId())
    assert.equal(0, holder:set():dim())
  end)

  it("stays right when its storage grows", function()
    local tensor = gpu.range(1, 4)
    local tail = tensor:narrow(1, 3, 2)
    tensor:resize(1000, 1000)
    same({ 3, 4 }, tail)
    tail:fill(9)
    same({ 1, 2, 9, 9 }, tensor[1]:narrow(1, 1, 4))
    same({ 1, 2 }, tensor:resize(2))
  end)

  it("cannot outgrow its storage inside gpu.capture, unless that is empty", function()
    local tensor, empty = gpu.range(1, 2), gpu.zeros()
    fails(function() gpu.capture(tensor.resize, tensor, 5) end, "a 2 tensor cannot grow to 5")
    gpu.capture(function() empty:add(tensor:resize(1):resize(2), 1) end)()
    same({ { 1, 2 }, { 2, 3 } }, { tensor, empty })
  end)

  it("keeps its storage alive", function()
    local row = gpu.range(1, 6):view(2, 3)[2]
    collectgarbage()
    gpu.zeros(6)
    same({ 4, 5, 6 }, row)
  end)

  it("refuses what is out of range, naming it", function()
    local matrix = gpu.zeros(2, 3)
    fails(function() return matrix[0] end, "position 0", "count from 1")
    assert.matches("^[^:]*view_spec.lua:%d+: tensor%[%]: ", fails(function() return matrix[0] end))
    fails(function() return matrix[-3] end, "position -3", "dimension 1 of a 2x3")
    fails(function() return matrix[{ 1, 4 }] end, "position 4", "dimension 2")
    fails(function() return matrix[1.5] end, "whole number", "1.5")
    fails(function() return matrix[{ 1, 1, 1 }] end, "no dimension 3")
    fails(function() return matrix[{ {}, { 3, 1 } }] end, "backwards")
    fails(function() return matrix[true] end, "subscript", "true")
    fails(function() return gpu.zeros()[1] end, "empty")
    fails(function() matrix[1] = "x" end, "number or a tensor", '"x"')
    fails(function() matrix.size = 1 end, '"size"')
    fails(function() matrix:narrow(2, 2, 3) end, "tensor:narrow", "3 positions from 2")
    fails(function() matrix:narrow(3, 1, 1) end, "dimension 3 is out of range")
    fails(function() matrix:size(0) end, "dimension 0")
    fails(function() matrix:view(4, -1) end, "6 elements", "4x-1")
    fails(function() matrix:view(-1, -1) end, "only one")
    fails(function() matrix:t():view(6) end, "reshape")
    fails(function() matrix:expand(2, 6) end, "cannot expand 2x3 to 2x6")
    fails(function() matrix:permute(1, 1) end, "twice")
    fails(function() matrix:unfold(2, 4, 1) end, "windows of 4")
    fails(function() matrix[1]:t() end, "needs a matrix")
    fails(function() matrix:set(matrix, 2, { 6 }) end, "does not fit a storage of 6")
    fails(function() matrix:set(matrix, 1, { 2 ^ 29, 2 }, { 2 ^ 58, 1 }) end, "does not fit")
    fails(function() matrix:set(matrix, 1, { 2 }, { -1 }) end, "stride 1 is -1")
    fails(function() matrix:set(matrix:double()) end, "float32", "float64")
    fails(function() matrix:resize(2 ^ 50) end, "out of memory")
    same({ { 0, 0, 0 }, { 0, 0, 0 } }, matrix)
  end)
end)
