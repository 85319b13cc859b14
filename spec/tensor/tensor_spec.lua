local gpu = require "gpu"
local reference = require "spec.support.reference"
local support = require "spec.support"
local fails, same = support.fails, support.same

support.each_device("making a tensor", function(device)
  it("has storage ids that rise across devices", function()
    local first, second = gpu.empty(0):storageId(), gpu.empty(0, { device = "cpu" }):storageId()
    assert.is_true(first < second and second < gpu.empty(0):storageId())
  end)

  it("keeps a table's values in every dtype", function()
    for _, dtype in ipairs(support.dtypes) do
      local tensor = gpu.tensor({ { 1, 2, 3 }, { 4, 5, 255 } }, { dtype = dtype })
      assert.same({ { 1, 2, 3 }, { 4, 5, 255 } }, tensor:totable())
      assert.same({ dtype, 2, 6 }, { tensor:dtype(), tensor:dim(), tensor:nElement() })
      assert.same({ { 2, 3 }, { 3, 1 } }, { tensor:size(), tensor:stride() })
      assert.equal(device, tensor:device())
    end
  end)

  it("takes sizes as numbers or as one table", function()
    same({ { 0, 0 } }, gpu.zeros(1, 2))
    same({ { 1 }, { 1 } }, gpu.ones({ 2, 1 }, { dtype = "uint8" }))
    assert.equal("float32", gpu.empty(3):dtype())
    assert.same({ 2, 3 }, #gpu.rand { 2, 3 })
    assert.equal(8, gpu.zeros(1, 1, 1, 1, 1, 1, 1, 2):dim())
    assert.equal("cpu", gpu.ones(1, { device = "cpu" }):device().kind)
  end)

  it("allows no elements", function()
    assert.same({ {}, {} }, gpu.zeros(2, 0):totable())
    assert.same({ 0, 3 }, gpu.randn(0, 3):add(1):clone():size())
    assert.same({ 0 }, gpu.tensor({}):size())
    assert.same({ 0, 0 }, { gpu.zeros():dim(), gpu.zeros():nElement() })
  end)

  it("makes identities and sequences", function()
    same({ { 1, 0, 0 }, { 0, 1, 0 } }, gpu.eye(2, 3))
    same({ 2, 3, 4 }, gpu.range(2, 4))
    same({ 5, 3, 1 }, gpu.range(5, 0, -2, { dtype = "int32" }))
    same({ 0, 0.25, 0.5 }, gpu.range(0, 0.6, 0.25))
    same({}, gpu.range(1, 0))
    local options = { dtype = "float64" }
    same({ 1, 2 }, gpu.range(1, 2, nil, options))
    same({ { 1, 0 }, { 0, 1 } }, gpu.eye(2, nil, options))
    same(gpu.range(1, 100), gpu.linspace(1, 100, nil, options))
    same({ 2 ^ 40, 2 ^ 40 + 1 }, gpu.range(2 ^ 40, 2 ^ 40 + 1, { dtype = "int64" }))
    assert.equal(0.9, gpu.linspace(0.2, 0.9, 50, { dtype = "float64" })[50])
    same({ 1, 10, 100 }, gpu.logspace(0, 2, 3), 1e-6)
  end)

  it("rounds sequences as Torch7 does, and once to 16 bits", function()
    for _, dtype in ipairs(support.floats) do
      assert.equal(0, gpu.range(-1, 1, 0.2, { dtype = dtype })[6])
      assert.equal(0, gpu.linspace(-1, 1, 11, { dtype = dtype })[6])
      local exact = gpu.linspace(-2, 4, 37, { dtype = "float64" })
      same(gpu.pow(10, exact):to(dtype), gpu.logspace(-2, 4, 37, { dtype = dtype }), 1e-15)
    end
    same({ 3 }, gpu.linspace(3, 4, 1))
    fails(function() gpu.linspace(-1e308, 1e308) end, "too far apart")
    if math.tointeger then
      local far = math.tointeger(2 ^ 60)
      assert.same({ far, far + 1 }, gpu.range(far, far + 1, { dtype = "int64" }):totable())
    end
  end)

  it("fills a tensor that is given first, as in Torch7", function()
    local tensor = gpu.zeros(1, { dtype = "int32" })
    assert.equal(tensor, gpu.ones(tensor, 2, 2))
    same({ { 1, 1 }, { 1, 1 } }, tensor)
    same({ 1, 2, 3 }, tensor:range(1, 3))
    assert.equal("int32", tensor.new(4, 5):dtype())
    same({ 4, 5 }, tensor.new { 4, 5 })
  end)

  it("tells another tensor's sizes from values in `new`", function()
    local model = gpu.range(1, 6):view(2, 3)
    assert.same({ 2, 3 }, model.new(model:size()):size())
    assert.same({ 2, 3 }, model.new(#model):size())
    same({ 2, 3 }, model.new { 2, 3 })
    same({ 2, 3 }, gpu.tensor(model:size()))
    same({ { 2, 4 }, { 3, 5 } }, model.new(model:storage(), 2, { 2, 2 }, { 1, 2 }))
    assert.same({ 2, 3 }, model:size())
  end)

  it("keeps a given tensor that it cannot fill", function()
    local tensor = gpu.tensor { 7, 8 }
    fails(function() gpu.zeros(tensor) end, "gpu.zeros", "needs sizes")
    fails(function() tensor:randn() end, "tensor:randn", "needs sizes")
    fails(function() tensor:expand(2, 2):eye(2) end, "share memory")
    same({ 7, 8 }, tensor)
  end)

  it("refuses arguments that it would ignore", function()
    local tensor = gpu.ones(1)
    local plain = "dim numel dtype device item bytes totable storage pointer isContiguous cpu half"
    for name in plain:gmatch "%S+" do
      fails(function() tensor[name](tensor, 7) end, name, "did not expect argument 1 (7)")
    end
    for _, name in ipairs { "size", "stride", "cuda", "typeAs", "isSetTo", "isSameSizeAs" } do
      fails(function() tensor[name](tensor, tensor, 7) end, name, "did not expect argument 2 (7)")
    end
    fails(function() tensor:to("int32", "uint8") end, "one dtype and one device", '"uint8"')
    fails(function() tensor:set(tensor, 1, 1, nil, 7) end, "argument 5 (7)")
  end)

  it("refuses sizes that are not sizes", function()
    fails(function() gpu.zeros(2, -1) end, "gpu.zeros", "size 2 is -1")
    fails(function() gpu.zeros(2.5) end, "whole number", "2.5")
    fails(function() gpu.zeros(0 / 0) end, "nan")
    fails(function() gpu.zeros(math.huge) end, "inf")
    fails(function() gpu.zeros "3" end, '"3"')
    fails(function() gpu.zeros(2 ^ 40, 2 ^ 40) end, "1099511627776x1099511627776", "too large")
    fails(function() gpu.zeros(2 ^ 40, 0, 2 ^ 40) end, "too large")
    fails(function() gpu.zeros(1, 1, 1, 1, 1, 1, 1, 1, 1) end, "at most 8", "9")
    fails(function() gpu.zeros { 2, 3, dtype = "int32" } end, 'the key "dtype"')
    fails(function() gpu.zeros(1, { dtpye = "int32" }) end, 'no option "dtpye"')
    fails(function() gpu.zeros(1, { dtype = "int8" }) end, '"int8"', "float32, float64")
    fails(function() gpu.rand(1, { dtype = "int32" }) end, "floating dtype", "int32")
    fails(function() gpu.range(1, 5, 0) end, "steps of 0")
    fails(function() gpu.range(5, 1) end, "from 5 to 1")
    fails(function() gpu.range(1, 2 ^ 61) end, "limit of 2^59 elements")
    fails(function() gpu.range(1, 300, { dtype = "uint8" }) end, "300", "uint8")
  end)

  it("refuses a table that is not a tensor, and says where", function()
    local cycle = {}
    cycle[1] = cycle
    fails(function() gpu.tensor { { 1, 2 }, { 3 } } end, "ragged", "entry [2] is a table of 1")
    fails(function() gpu.tensor { { 1 }, 2 } end, "ragged", "entry [2] is 2")
    fails(function() gpu.tensor { { 1, 2 }, { 3, "4" } } end, "entry [2][2]", '"4"')
    fails(function() gpu.tensor { 1, { 2 } } end, "entry [2]", "a table")
    fails(function() gpu.tensor { [1] = 1, [3] = 3, [100] = 2 } end, "plain array")
    fails(function() gpu.tensor(cycle) end, "nested more than 8 deep")
    fails(function() gpu.tensor(5) end, "must be a table")
    fails(function() gpu.tensor({ 1.5 }, { dtype = "int32" }) end, "1.5 is not a whole number")
    fails(function() gpu.tensor({ -1 }, { dtype = "uint8" }) end, "-1 is out of range")
  end)

  it("refuses at once what is too large for a table", function()
    local row, rows = {}, {}
    for i = 1, 2 ^ 14 do
      row[i] = 0
      rows[i] = row
    end
    fails(function() gpu.tensor(rows) end, "16384x16384", "too large for Lua tables")
    fails(function() gpu.zeros(2 ^ 40, 0):totable() end, "too large for Lua tables")
  end)
end)

support.each_device("converting a tensor", function(device)
  local function converted(values, from, to) return gpu.tensor(values, { dtype = from }):to(to) end

  it("copies between every pair of dtypes, layouts and devices", function()
    local random = support.random(1)
    for _, from in ipairs(support.dtypes) do
      for _, to in ipairs(support.dtypes) do
        local any = { random(1, 70), random(1, 70) }
        for _, sizes in ipairs { { 48 }, { 3, 16 }, any, { 2, 3, 5 } } do
          local source, values = reference.sample(random, sizes, from, 0, 255)
          same(values, reference.scrambled(random, sizes, to):copy(source))
          same(values, source:contiguous():to(to))
          local host = gpu.with("cpu", reference.scrambled, random, sizes, to)
          same(values, host:copy(source))
          same(values, source:zero():copy(host))
        end
      end
    end
  end)

  it("copies long and transposed tensors to the last element", function()
    for _, dtype in ipairs { "uint8", "float16", "float32", "float64" } do
      local source = gpu.empty(3, 301, 197, { dtype = dtype }):random(0, 200)
      local host = source:cpu()
      assert.is_true(host:bytes() == source:clone():bytes())
      assert.is_true(host:long():bytes() == source:long():bytes())
      assert.is_true(host:permute(3, 1, 2):bytes() == source:permute(3, 1, 2):bytes())
      local turned = source:transpose(2, 3):contiguous()
      same(host[3]:select(2, 197), turned[3][197])
      assert.is_true(host:transpose(2, 3):bytes() == turned:bytes())
    end
  end)

  it("truncates and saturates floats, and wraps integers", function()
    local floats = { 2.9, -2.9, 1e30, -1e30, 0 / 0 }
    for _, from in ipairs { "float32", "float64" } do
      same({ 2, 0, 255, 0, 0 }, converted(floats, from, "uint8"))
      same({ 2, -2, 2 ^ 31 - 1, -2 ^ 31, 0 }, converted(floats, from, "int32"))
      assert.equal(("\255"):rep(7) .. "\127", converted({ 1e30 }, from, "int64"):bytes())
    end
    same({ 255, 1 }, converted({ -1, 257 }, "int64", "uint8"))
  end)

  it("rounds to 16 bits once, to nearest and ties to even", function()
    local tie = 1 + 2 ^ -11
    same(
      { 1, 1 + 2 ^ -10, 1 + 2 ^ -9, 65504, math.huge, 2 ^ -24, 0, 0 / 0 },
      converted(
        { tie, tie + 2 ^ -40, tie + 2 ^ -10, 65519, 65520, 2 ^ -24, 2 ^ -25, 0 / 0 },
        "float64",
        "float16"
      )
    )
    same({ 1, 1 + 2 ^ -7 }, converted({ 1 + 2 ^ -8, 1 + 2 ^ -8 + 2 ^ -40 }, "float64", "bfloat16"))
  end)

  it("takes every 16-bit value to float32 and back", function()
    local patterns = {}
    for bits = 0, 65535 do
      patterns[bits + 1] = string.char(bits % 256, math.floor(bits / 256))
    end
    for _, dtype in ipairs { "float16", "bfloat16" } do
      local all = gpu.buffer(table.concat(patterns)):view(dtype)
      same(all, all:float():to(dtype))
      same(all:cpu():double(), all:double())
    end
    assert.equal(2 ^ -14 - 2 ^ -24, gpu.buffer("\255\3"):view("float16")[1])
  end)

  it("returns the tensor itself when nothing has to change", function()
    local tensor = gpu.ones(2)
    assert.equal(tensor, tensor:to "float32")
    assert.equal(tensor, tensor:to(device))
    assert.equal(tensor, tensor:contiguous())
    assert.not_equal(tensor, tensor:clone())
    assert.equal(device, tensor:cpu():cuda():device())
    assert.equal("int64", tensor:to("cpu", "int64"):dtype())
    fails(function() tensor:to "float" end, '"float"', "float32, float64")
  end)

  it("copies right when the two overlap", function()
    local vector = gpu.range(1, 5000)
    vector:narrow(1, 2, 4999):copy(vector:narrow(1, 1, 4999))
    same(gpu.range(0, 4999):clamp(1, 5000), vector)
    local square = gpu.range(1, 4):view(2, 2)
    same({ { 1, 3 }, { 2, 4 } }, square:copy(square:t()))
  end)

  it("expands the source, and refuses other mismatches", function()
    local matrix = gpu.zeros(2, 3)
    same({ { 1, 2, 3 }, { 1, 2, 3 } }, matrix:copy(gpu.range(1, 3, { device = "cpu" })))
    fails(function() matrix:copy(gpu.ones(4)) end, "2x3 and 4")
    fails(function() gpu.ones(1, 3):expand(2, 3):copy(matrix) end, "share memory")
    same({ { 1, 2, 3 }, { 1, 2, 3 } }, matrix)
  end)

  it("applies Lua functions, changing nothing if one raises", function()
    local matrix = gpu.range(1, 4):view(2, 2):t()
    same({ { 10, 3 }, { 20, 4 } }, matrix:apply(function(x) return x < 3 and 10 * x or nil end))
    same({ { 11, 5 }, { 23, 8 } }, matrix:map(gpu.range(1, 4), function(x, y) return x + y end))
    fails(function()
      matrix:apply(function(x) return x < 20 and 0 or error "no" end)
    end, "no")
    local sum = function(x, y, z) return x + y + z end
    same({ { 13, 7 }, { 25, 10 } }, matrix:map2(gpu.ones(4), gpu.ones(4), sum))
    same({ { 15, 10 }, { 27, 13 } }, matrix:map2(gpu.range(1, 2), gpu.ones(1), sum))
    fails(function() matrix:map(gpu.ones(3), sum) end, "tensor:map", "sizes 2x2 and 3")
    fails(function() gpu.ones(1):expand(2):apply(math.sqrt) end, "tensor:apply: cannot write")
    fails(function() matrix:int():apply(math.sqrt) end, "tensor:apply: 3.87", "not a whole number")
  end)

  it("applies a function without rounding the elements that it leaves", function()
    local huge = gpu.tensor({ 0, 2 ^ 60 }, { dtype = "int64" })
    local changed = (huge + 1):apply(function(x) return x == 1 and 5 or nil end)
    same({ 5, 1 }, changed - huge)
  end)
end)

support.each_device("a freed tensor", function(device)
  it("gives its memory back at once", function()
    local tensor = gpu.zeros(1000)
    local used = gpu.memory(device).used
    tensor[{ { 1, 2 } }]:free()
    assert.is_true(gpu.memory(device).used <= used - 4000)
    assert.is_true(tensor:isFreed())
  end)

  it("is an error in every method, as self or as an operand", function()
    local freed, live = gpu.ones(2, 2), gpu.ones(2, 2)
    local view = freed:t()
    freed:free()
    local harmless = { free = true, isFreed = true, new = true }
    for name, method in pairs(getmetatable(view)) do
      if not name:find "^__" and not harmless[name] then
        assert.is_false(pcall(method, view, live, live), name)
        assert.is_false(pcall(method, view), name)
      end
    end
    fails(function() return live * view end, "2x2 float32 tensor has been freed")
    fails(function() return view[1] end, "freed")
    assert.equal("[freed tensor]", tostring(view))
  end)

  local function at_next_collection(fn)
    local owner = newproxy and newproxy(true) or setmetatable({}, { __gc = true })
    getmetatable(owner).__gc = fn
  end

  it("is not used after a finaliser has freed it in the middle of a call", function()
    if support.sanitized and device.kind ~= "cpu" then
      return pending "a collection takes too many launches under compute-sanitizer"
    end
    for _, name in ipairs { "clone", "sort", "cumsum", "nonzero", "totable", "bytes", "read" } do
      -- A short string is read before anything is allocated.
      local least = (name == "bytes" or name == "read") and 20000 or 1000
      for size = least, least + 7 do
        local object = name == "read" and gpu.buffer(size) or gpu.ones(size)
        local expected = object[name](object)
        local returned, result
        at_next_collection(function() object:free() end)
        repeat
          returned, result = pcall(object[name], object)
        until object:isFreed()
        if returned then
          same(expected, result)
        else
          assert.matches("has been freed", result)
        end
      end
    end
  end)

  it("is refused, as is one that a finaliser sets or resizes in the middle of a call", function()
    local bytes = device.kind == "cpu" and 2 ^ 29 or math.floor(gpu.memory().total / 16)
    local other = gpu.ones(5000)
    for _, change in ipairs {
      { "set" },
      { "set", other },
      { "resize", 5000 },
      { "zeros", 5000 },
      { "add", other, other },
      { "cumsum", other },
    } do
      local tensor = gpu.ones(2, 3)
      gpu.trim()
      gpu.empty(bytes, { dtype = "uint8" }) -- which makes a collection due at the next tensor
      collectgarbage()
      at_next_collection(function() tensor[change[1]](tensor, support.unpack(change, 2)) end)
      local returned, message = pcall(tensor.t, tensor)
      assert.is_false(returned)
      assert.matches("a finaliser has set or resized", message)
    end
  end)

  it("is an error when the collection that makes room frees it", function()
    local tensor = gpu.ones(1000)
    support.with_limit(device, 100, function()
      collectgarbage "stop"
      at_next_collection(function() tensor:free() end)
      local returned, message = pcall(tensor.clone, tensor)
      collectgarbage "restart"
      assert.is_false(returned)
      assert.matches("1000 float32 tensor has been freed", message)
    end)
  end)
end)
