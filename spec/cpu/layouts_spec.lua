-- Sizes around those of the CPU's tiles, panels and squares, checked against plain Lua.
local gpu = require "gpu"
local support = require "spec.support"

local SIDES = { 1, 3, 4, 9, 15, 16, 17, 20, 63, 64, 65, 129, 257, 513, 1030, 2049, 4100, 33000 }

-- A matrix of small whole numbers in a drawn layout, and its rows as read one element at a time.
local function draw(random, rows, columns, dtype)
  local strides = ({
    { columns, 1 },
    { 1, rows },
    { columns + 3, 1 },
    { 2 * columns, 2 },
    { 3, 3 * rows + 1 },
    { 0, 1 },
    { 1, 0 },
  })[random(1, 7)]
  local offset = random(1, 5)
  local storage = gpu.empty(offset + rows * strides[1] + columns * strides[2], { dtype = dtype })
  local flat, values = storage:random(0, 100):totable(), {}
  for i = 1, rows do
    values[i] = {}
    for j = 1, columns do
      values[i][j] = flat[offset + (i - 1) * strides[1] + (j - 1) * strides[2]]
    end
  end
  return storage.new(storage, offset, { rows, columns }, strides), values
end

local function each_draw(seed, check)
  gpu.use "cpu"
  gpu.manualSeed(seed)
  local random = support.random(seed)
  for _ = 1, support.sanitized and 25 or 120 do
    local rows, columns
    repeat
      rows, columns = SIDES[random(1, #SIDES)], SIDES[random(1, #SIDES)]
    until rows * columns <= 100000
    local dtype = support.dtypes[random(1, #support.dtypes)]
    check(function(other) return draw(random, rows, columns, other or dtype) end, random)
  end
end

describe("the CPU, in any layout,", function()
  it("converts and combines elements", function()
    each_draw(1, function(matrix, random)
      local x, expected = matrix()
      local target = matrix(support.dtypes[random(1, #support.dtypes)])
      if target:stride(1) * target:stride(2) > 0 then support.same(expected, target:copy(x)) end
      local y, addends = matrix()
      for i, row in ipairs(expected) do
        for j = 1, #row do
          row[j] = row[j] + addends[i][j]
        end
      end
      support.same(expected, x + y)
    end)
  end)

  it("reduces and scans lines", function()
    each_draw(2, function(matrix)
      local x, values = matrix()
      local sums, largest, places, running, total, squares, zeros = {}, {}, {}, {}, 0, 0, 0
      for i, row in ipairs(values) do
        local sum, best = 0, 1
        running[i] = {}
        for j, value in ipairs(row) do
          sum, best = sum + value, value > row[best] and j or best
          running[i][j], squares, zeros = sum, squares + value ^ 2, zeros + (value == 0 and 1 or 0)
        end
        sums[i], largest[i], places[i], total = { sum }, { row[best] }, { best }, total + sum
      end
      support.same({ total, squares }, { x:sum(), x:dot(x:clone()) })
      if x:dtype():find "float" then support.same(squares, x:dist(gpu.zerosLike(x)) ^ 2, 1e-12) end
      assert.same({ zeros == 0, total > 0 }, { x:all(), x:any() })
      support.same({ largest, places }, { x:max(2) })
      if x:elementSize() == 2 then return end
      support.same(sums, x:sum(2))
      support.same(running, x:cumsum(2))
    end)
  end)

  it("sums equal lines alike, wherever they lie", function()
    gpu.use "cpu"
    for _, length in ipairs { 7, 300, 3000 } do
      local x = gpu.randn(length, 1, { dtype = "float64" }):repeatTensor(1, 513)
      for d, lines in ipairs { x, x:t():clone() } do
        local shares = gpu.softmax(lines, d):select(d, 1)
        for _, result in ipairs { lines:sum(d), lines:var(d), shares } do
          assert.equal(result:min(), result:max())
        end
      end
    end
  end)
end)
