local gpu = require "gpu"
local support = require "spec.support"

support.each_device("printing a tensor", function(device)
  local where = device.kind == "cpu" and "the CPU" or "GPU " .. device.index
  local function prints(expected, tensor)
    assert.equal((table.concat(expected, "\n"):gsub("WHERE", where)), tostring(tensor))
  end

  it("aligns the columns, and names shape, dtype and device", function()
    prints(
      { "   1.5000  -20.2500", " 300.0000       nan", "[2x2 float32 tensor on WHERE]" },
      gpu.tensor { { 1.5, -20.25 }, { 300, 0 / 0 } }
    )
    prints(
      { "   1  -20", "[2 int32 tensor on WHERE]" },
      gpu.tensor({ 1, -20 }, { dtype = "int32" })
    )
    prints(
      { " 1.0000e-05        -inf", "[2 float32 tensor on WHERE]" },
      gpu.tensor { 1e-5, -math.huge }
    )
  end)

  it(
    "labels the matrices of a larger rank",
    function()
      prints(
        { "(1,.,.) =", " 1  2", "(2,.,.) =", " 3  4", "[2x1x2 float32 tensor on WHERE]" },
        gpu.range(1, 4):view(2, 1, 2)
      )
    end
  )

  it("shows all of a short vector, ten to a line", function()
    local ten = "  1   2   3   4   5   6   7   8   9  10"
    prints({ ten, " 11  12  13", "[13 float32 tensor on WHERE]" }, gpu.range(1, 13))
  end)

  it("shows every digit of an int64", function()
    local bytes = ("\255"):rep(7) .. "\127" .. ("\0"):rep(7) .. "\128" .. "\1\0\0\0\0\0\32\0"
    prints({
      "  9223372036854775807",
      " -9223372036854775808",
      "     9007199254740993",
      "[3x1 int64 tensor on WHERE]",
    }, gpu.buffer(bytes):view("int64", 3, 1))
  end)

  it("prints empty tensors", function()
    prints({ "[empty float32 tensor on WHERE]" }, gpu.zeros())
    prints({ "[3x0 float32 tensor on WHERE]" }, gpu.zeros(3, 0))
  end)

  it("shortens a tensor that could never be fetched whole", function()
    local row = "    1     2     3  ...   998   999  1000"
    prints(
      { row, row, row, "  ...", row, row, row, "[1000000000000x1000 float32 tensor on WHERE]" },
      gpu.range(1, 1000):expand(1e12, 1000)
    )
    local _, lines = tostring(gpu.ones(1):expand(99, 99, 99, 99, 99, 99, 99, 99)):gsub("\n", "")
    assert.is_true(lines < 50)
  end)
end)
