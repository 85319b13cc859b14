local gpu = require "gpu"
local support = require "spec.support"
local fails = support.fails

support.each_device("a buffer", function(device)
  it("starts zeroed, even on memory that was just used", function()
    gpu.buffer(4096):fill(255):free()
    local buffer = gpu.buffer(4096)
    assert.equal(4096, #buffer)
    assert.equal(("\0"):rep(4096), buffer:read())
    assert.equal(device, buffer:device())
  end)

  it(
    "holds a string, zero bytes included",
    function() assert.equal("a\0b\255", gpu.buffer("a\0b\255"):read()) end
  )

  it("reads and writes at positions that count from 1", function()
    local buffer = gpu.buffer "abcdef"
    assert.equal(buffer, buffer:write("XY", 5))
    buffer:write "_"
    assert.equal("_bcdXY", buffer:read())
    assert.equal("cdXY", buffer:read(3))
    assert.equal("cd", buffer:read(3, 2))
    assert.equal("", buffer:read(7))
  end)

  it(
    "may be empty",
    function() assert.equal("", gpu.buffer(0):fill(1):copy(gpu.buffer ""):read()) end
  )

  it("copies to and from the CPU, pinned or not", function()
    for _, pinned in ipairs { false, true } do
      local host = gpu.buffer(5, { device = "cpu", pinned = pinned })
      assert.equal(pinned and device.kind == "cuda", host:isPinned())
      assert.equal("hello", host:copy(gpu.buffer "hello"):read())
      local back = gpu.buffer(5):copy(host)
      host:write "later"
      assert.equal("hello", back:read())
    end
  end)

  it("shares its bytes with its views", function()
    local buffer = gpu.buffer "\1\0\0\0\2\0\0\0\3\0\0\0\4\0\0\0"
    local view = buffer:view("int32", 2, 2)
    assert.same({ { 1, 2 }, { 3, 4 } }, view:totable())
    view[1][2] = 65
    assert.equal("A", buffer:read(5, 1))
    assert.same({ 4 }, buffer:view("float32"):size())
    assert.same({ 2, 8 }, buffer:view("uint8", { 2, -1 }):size())
    assert.equal(buffer:pointer(), view:pointer())
  end)

  it("keeps its size and bytes when a view makes the storage grow", function()
    local buffer = gpu.buffer "abcd"
    buffer:view("uint8"):resize(100000)
    assert.equal("abcd", buffer:read())
  end)

  it("refuses bad input and stays as it was", function()
    local buffer = gpu.buffer "abcd"
    fails(function() gpu.buffer(-1) end, "gpu.buffer", "0 or more", "-1")
    fails(function() gpu.buffer(1.5) end, "whole number", "1.5")
    fails(function() gpu.buffer(0 / 0) end, "nan")
    fails(function() gpu.buffer(2 ^ 61) end, "too large")
    fails(function() gpu.buffer {} end, "number of bytes or a string", "a table")
    fails(function() gpu.buffer(1, { dtype = "int32" }) end, 'no option "dtype"', "device, pinned")
    fails(function() buffer:write("xyz", 3) end, "3 bytes from position 3", "buffer of 4")
    fails(function() buffer:write(7) end, "must be a string")
    fails(function() buffer:read(0) end, "position 0", "count from 1")
    fails(function() buffer:read(2, 4) end, "4 bytes from position 2")
    fails(function() buffer:fill(256) end, "0 to 255", "256")
    fails(function() buffer:copy(gpu.buffer(5)) end, "5 bytes", "of 4")
    fails(function() buffer:copy(gpu.zeros(1)) end, "must be a buffer", "a tensor")
    fails(function() buffer:view("float32", 2) end, "8 bytes", "has 4")
    fails(function() buffer:view "float64" end, "not a whole number of float64")
    fails(function() buffer.read() end, "colon")
    assert.equal("abcd", buffer:read())
  end)

  it("is an error to use after free, through its views too", function()
    local buffer = gpu.buffer(8)
    local view = buffer:view "int32"
    buffer:free()
    buffer:free()
    fails(function() buffer:read() end, "has been freed")
    fails(function() view:totable() end, "has been freed")
    assert.equal("freed buffer", tostring(buffer))
  end)
end)
