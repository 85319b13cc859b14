-- More than 2^31 elements, where any 32-bit index goes wrong.
local gpu = require "gpu"
local support = require "spec.support"
local same = support.same

local ROWS, COLUMNS = 2 ^ 16 + 3, 2 ^ 15 + 8

support.each_device("a tensor past 2^31 elements", function()
  support.it_with_room(3 * ROWS * COLUMNS, "is filled, copied and indexed to its end", function()
    local bytes = gpu.zeros(ROWS, COLUMNS, { dtype = "uint8" })
    bytes[-1] = gpu.range(1, COLUMNS):fmod(251)
    local copy = bytes:clone()
    assert.equal(ROWS * COLUMNS, copy:nElement())
    assert.equal(COLUMNS % 251, copy[-1][-1])
    copy:narrow(2, 2, COLUMNS - 1):add(bytes:select(2, 5):unsqueeze(2))
    same({ 0, 0, COLUMNS % 251 + 5 }, copy:select(2, -1):narrow(1, -3, 3))
    if gpu.current().kind == "cpu" then return end -- where a transposition this large takes long
    assert.equal(COLUMNS % 251, copy:view(COLUMNS, ROWS):copy(bytes:t())[-1][-1])
    assert.equal(7, copy:random(7, 7)[-1][-1])
  end)

  -- Only the rows at both ends are written, so on the CPU most of the memory is never touched.
  support.it_with_room(4 * ROWS * COLUMNS, "is multiplied with strides past 2^31", function()
    for _, dtype in ipairs { "float16", "float32" } do
      local whole = gpu.empty(ROWS * COLUMNS, { dtype = dtype })
      local ends = whole
        .new()
        :set(whole, 1, { 2, 8 }, { ROWS * COLUMNS - 8, 1 })
        :copy(gpu.range(1, 16))
      same({ { 204, 492 }, { 492, 1292 } }, ends * ends:t())
      ends:mm(gpu.tensor({ { 0, 1 }, { 1, 0 } }, { dtype = dtype }), ends:clone())
      assert.equal(8, whole[-1])
      whole:free()
    end
  end)

  support.it_with_room(4 * ROWS * COLUMNS, "is a product's result, and then its operand", function()
    local left, right =
      gpu.range(1, ROWS):fmod(7):unsqueeze(2), gpu.range(1, COLUMNS):fmod(3):unsqueeze(1)
    for _, dtype in
      ipairs(gpu.current().kind == "cpu" and { "float32" } or { "float32", "bfloat16" })
    do
      local outer = left:to(dtype) * right:to(dtype)
      same(right[1] * (ROWS % 7), outer[-1])
      local last = gpu.zeros(COLUMNS, { dtype = dtype })
      last[-1] = 1
      same(left:view(-1) * (COLUMNS % 3), outer * last)
      outer:free()
    end
  end)
end)
