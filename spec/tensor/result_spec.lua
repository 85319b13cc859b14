local gpu = require "gpu"
local support = require "spec.support"
local fails, same = support.fails, support.same
local T = gpu.tensor

local function longs(values) return T(values, { dtype = "int64" }) end

-- Each writes three elements to `r`, from the 3x2 `m` or the vector `v`. A dtype is that of `r`.
local WRITERS = {
  sum = function(r, m) return r:sum(m, 2) end,
  mean = function(r, m) return r:mean(m, 2) end,
  var = function(r, m) return r:var(m, 2) end,
  norm = function(r, m) return r:norm(m, 2, 2) end,
  max = function(r, m) return gpu.max(r, m, 2) end,
  topk = function(r, m) return gpu.topk(r, m, 1) end,
  median = function(r, m) return gpu.median(r, m) end,
  sort = function(r, _, v) return gpu.sort(r, v) end,
  cumsum = function(r, _, v) return r:cumsum(v) end,
  softmax = function(r, _, v) return r:softmax(v) end,
  renorm = function(r, _, v) return r:renorm(v:view(3, 1), 2, 1, 2) end,
  add = function(r, _, v) return r:add(v, v) end,
  gt = function(r, _, v) return r:gt(v, 1) end,
  where = function(r, _, v) return gpu.where(r, v:gt(1), v, 0) end,
  mm = function(r, m) return r:mm(m, gpu.ones(2, 1)) end,
  addmv = function(r, m, v) return r:addmv(v, m, gpu.ones(2)) end,
  matmul = function(r, m) return gpu.matmul(m, gpu.ones(2, 1), { out = r }) end,
  index = function(r, m) return r:index(m, 2, longs { 2 }) end,
  ["index by a matrix"] = function(r, _, v) return r:index(v, 1, longs { { 2, 1, 2 } }) end,
  gather = function(r, m) return r:gather(m, 2, longs { { 1 }, { 2 }, { 1 } }) end,
  maskedSelect = function(r, m) return r:maskedSelect(m, m:gt(3)) end,
  reshape = function(r, _, v) return r:reshape(v, 1, 3) end,
  cat = function(r, _, v) return gpu.cat(r, { v:sub(1, 1), v:sub(1, 2) }) end,
  stack = function(r, _, v) return gpu.stack(r, { v }) end,
  mode = function(r, m) return gpu.mode(r, m) end,
  histc = function(r, m) return r:histc(m, 3) end,
  ["int64 multinomial"] = function(r, _, v) return gpu.multinomial(r, v, 3) end,
  repeatTensor = function(r) return r:repeatTensor(T { 4 }, 3) end,
  diag = function(r) return r:diag(gpu.eye(3)) end,
  tril = function(r, _, v) return r:tril(v:view(1, 3)) end,
  cross = function(r, m, v) return r:cross(v, m:select(2, 1)) end,
  ones = function(r) return gpu.ones(r, 3) end,
  eye = function(r) return gpu.eye(r, 3, 1) end,
  range = function(r) return r:range(1, 3) end,
  linspace = function(r) return r:linspace(0, 1, 3) end,
  randn = function(r) return r:randn(3) end,
  randperm = function(r) return r:randperm(3) end,
  ["int64 indices of min"] = function(r, m) return select(2, gpu.min(m.new(), r, m, 2)) end,
  ["int64 indices of sort"] = function(r, _, v) return select(2, gpu.sort(v.new(), r, v)) end,
  ["int64 nonzero"] = function(r, _, v) return r:nonzero(v) end,
  ["uint8 any"] = function(r, m) return r:any(m:gt(2), 2) end,
}

-- Parts of a 3x4 tensor that have three elements, and that do not.
local FITS = { { {}, 2 }, { {}, { 2 } }, { 2, { 1, 3 } }, { { 2 }, { 2, 4 } } }
local MISFITS = { { { 1, 2 }, 2 }, { 1, { 1, 2 } }, { {}, { 1, 2 } }, { 1, { 2, 1 } } }

support.each_device("a result that views part of another tensor", function()
  it("fills a column", function()
    local b = gpu.range(1, 12):view(3, 4)
    b:select(2, 1):sum(gpu.ones(3, 2), 2)
    same({ { 2, 2, 3, 4 }, { 2, 6, 7, 8 }, { 2, 10, 11, 12 } }, b)
  end)

  for name, writer in pairs(WRITERS) do
    it("keeps to its own elements in " .. name, function()
      local function write(result)
        gpu.manualSeed(1)
        return (writer(result, gpu.range(1, 6):view(3, 2), T { 3, 1, 2 }))
      end
      local dtype = name:match "^u?int%d+" or "float32"
      local function whole() return gpu.range(21, 32):view(3, 4):to(dtype) end
      local expected = write(whole().new())
      for _, part in ipairs(FITS) do
        local b, wanted = whole(), whole()
        wanted[part] = expected
        same(expected, write(b[part]))
        same(wanted, b)
      end
      for _, part in ipairs(MISFITS) do
        local b = whole()
        fails(function() write(b[part]) end, "view of another")
        same(whole(), b)
      end
    end)
  end

  it("is refused where its strides allow no such shape", function()
    local b = gpu.zeros(3, 4)
    fails(function() b[{ {}, { 1, 2 } }]:neg(gpu.ones(6)) end, "result is 6", "3x2 view")
    fails(function() b[1]:expand(3, 4):neg(gpu.ones(12)) end, "3x4 view")
    same(0, b:norm())
  end)

  it("may shrink if it is contiguous, and does not grow back", function()
    local b = gpu.zeros(2, 3)
    local row = b[1]:neg(gpu.ones(2))
    fails(function() row:neg(gpu.ones(4)) end, "view of another")
    same({ { -1, -1, 0 }, { 0, 0, 0 } }, b)
  end)

  it("is not what a tensor of its own, or a view of all of one, ever becomes", function()
    for _, result in ipairs { gpu.zeros(6), gpu.zeros(6):view(2, 3), gpu.zeros(2, 3):t() } do
      for _, length in ipairs { 2, 5, 1, 9 } do
        same(gpu.range(1, length), result:abs(gpu.range(1, length)))
      end
    end
  end)
end)

local PAIRS = {
  max = function(x) return x:max(2) end,
  min = function(x) return gpu.min(x, 2) end,
  sort = function(x) return x:sort() end,
  topk = function(x) return x:topk(1) end,
  kthvalue = function(x) return x:kthvalue(2) end,
  median = function(x) return x:median() end,
  mode = function(x) return x:mode() end,
}

support.each_device("a call with two results", function()
  for name in pairs(PAIRS) do
    it("leaves the values alone in " .. name .. " if the indices do not fit", function()
      local x, length = longs { { 1, 1, 2 }, { 3, 4, 4 } }, name == "sort" and 3 or 1
      local values = x.new(2, length):fill(9)
      for _, indices in ipairs {
        gpu.zeros(2, length),
        x.new(5, 2):select(2, 1),
        x.new(1, 1):expand(2, length),
        values:view(2, length),
      } do
        fails(function() gpu[name](values, indices, x, 2 - (name:find "k" and 1 or 0)) end, name)
        same(gpu.full(9, 2, length), values)
      end
    end)
  end
end)

-- In each, `...` is the values and the indices.
local TAKERS = [[
gpu.csub(x, ...); x:add(...); x:cmul(...); x:add(2, ...); gpu.cmax(x, ...); x:eq(...)
gpu.ge(x, ...)
gpu.sort(x.new(), ...); gpu.abs(x.new(), ...); gpu.cat { ... }; gpu.stack { ... }
gpu.abs(...); gpu.neg(...); gpu.where(x:gt(2), x, ...); x:addcmul(x, ...)
x:maskedSelect(...); gpu.sum(...); gpu.max(...); gpu.cumsum(...); gpu.softmax(...); gpu.norm(...)
x:dot(...); x:equal(...); gpu.sort(...); gpu.topk(...); gpu.median(...); gpu.mode(...)
gpu.nonzero(...); gpu.histc(...); gpu.diag(...); gpu.tril(...); gpu.cross(x, ...); gpu.cat(x, ...)
x:cat(...); gpu.cat { x, ... }; gpu.squeeze(...); x:viewAs(...); x:expandAs(...); x:resizeAs(...)
x:copy(...); x:set(...); x.new(...); gpu.stack { x, ... }; x:bernoulli(...); x:dist(...)
x:maskedCopy(x:gt(2), ...); gpu.zeros(...); gpu.mm(x, ...); x:addmm(x, ...); gpu.matmul(x, ...)
x:index(1, ...); gpu.copyEach({ x }, { ... })
]]

support.each_device("a second result that Lua passes on", function()
  for name, pair in pairs(PAIRS) do
    it("from " .. name .. " is refused, with the spelling that drops it", function()
      for _, dtype in ipairs { "int64", "float32" } do
        local rows = { { 5, 9, 7 }, { 8, 3, 4 }, { 1, 1, 6 } }
        for source in TAKERS:gmatch "[^;\n]+" do
          local take =
            assert(support.load("local gpu, x = ... return function(...) " .. source .. " end"))
          local x = T(rows, { dtype = dtype })
          local returned, message = pcall(take(gpu, x), pair(x))
          assert.is_false(returned, source)
          assert.is_truthy(message:find("(x:max(2))", 1, true), source .. ": " .. message)
          same(rows, x)
        end
      end
    end)
  end

  it("is taken where both can only be meant", function()
    local x = longs { { 5, 9 }, { 8, 3 } }
    same({ { -4, 0 }, { 0, -5 } }, gpu.csub(x, (x:max(2))))
    local values, indices = x:max(2)
    local sums = { { 11 }, { 9 } }
    same(sums, gpu.add(values, indices))
    same(sums, x.new():add(values, indices))
    same(sums, gpu.add(x.new(2, 1), values, indices:clone()))
    same({ { 9, 2 }, { 8, 1 } }, gpu.cat(values, indices))
    same({ { 9 }, { 8 } }, (gpu.max(values, indices, x, 2)))
    same(sums, values:add(indices))
  end)
end)
