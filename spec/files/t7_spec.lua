local files = require "spec.files.support"
local gpu = require "gpu"
local support = require "spec.support"

local t7 = files.t7
local WEIGHTS = { { 1, 2, 3, 4 }, { 5, 6, 7, 8 }, { 9, 10, 11, 12 } }

local function nested(depth, innermost)
  for _ = 1, depth do
    innermost = { innermost }
  end
  return innermost
end

support.each_device(".t7", function(device)
  local path = files.scratch()
  local function load(bytes) return gpu.load(files.write(path "a.t7", bytes)) end
  local function refuses(bytes, ...) files.refuses(path "a.t7", bytes, ...) end
  local function again(value, options)
    gpu.save(path "a.t7", value, options)
    return gpu.load(path "a.t7")
  end

  it("loads Torch7's checkpoint, with its shared storage", function()
    local loaded = gpu.load(files.cases .. "checkpoint.t7")
    files.identical(gpu.tensor(WEIGHTS), loaded.weights)
    files.identical(gpu.tensor({ 3, 1, 2 }):long(), loaded.labels)
    files.identical(gpu.tensor({ 0, 128, 255 }):byte(), loaded.pixels)
    assert.same({ "7", "résumé", false }, { tostring(loaded.epoch), loaded.name, loaded.done })
    assert.equal(0, loaded.empty:dim())
    assert.equal(device, loaded.weights:device())
    assert.equal(device, loaded.empty:device())
    loaded.column:fill(0)
    support.same({ 5, 0, 7, 8 }, loaded.weights[2])
  end)

  it("loads modules as plain tables", function()
    local model = gpu.load(files.cases .. "module.t7")
    assert.is_nil(getmetatable(model))
    assert.equal("nn.Sequential", model.__typename)
    assert.equal("nn.Tanh", model.modules[2].__typename)
    support.same({ 1, 2, 3, 4 }, model.modules[1].weight:view(4))
  end)

  it("loads text mode, also after an editor has saved it", function()
    local text = files.read(files.cases .. "ascii.t7")
    for _, variant in ipairs {
      text,
      (text:gsub("\n", "\r\n")),
      (text:gsub("\n", " \t\n")),
      "\239\187\191" .. text .. "\n\n",
    } do
      local loaded = load(variant)
      files.identical(gpu.tensor(WEIGHTS), loaded.weights)
      assert.equal(7, loaded.epoch)
    end
    refuses(text:sub(1, -3), "may be truncated")
    refuses(text:gsub(" 11 ", " 1,1 "), 'expected a number, not "1,1"')
    refuses(text:gsub("\n", "\r"), "changed to CR.")
    refuses("2\r\n3\r\na\r\nb\r\n", "changed to CRLF")
  end)

  for _, options in ipairs { { text = false }, { text = true } } do
    local mode = options.text and " in text mode" or ""

    it("keeps plain values" .. mode, function()
      local value = { 0.1, 2 ^ 53, 5e-324, -math.huge, "", "\n \0\255\r\n", { {} }, [2.5] = true }
      assert.same(value, again(value, options))
      for _, single in ipairs { false, 3, "text" } do
        assert.equal(single, again(single, options))
      end
      local odd = again({ 0 / 0, -1 / math.huge }, options)
      assert.is_true(odd[1] ~= odd[1] and 1 / odd[2] == -math.huge)
    end)

    it("keeps every bit of every dtype" .. mode, function()
      gpu.manualSeed(1)
      for _, dtype in ipairs(support.dtypes) do
        local x = gpu.rand(40, 5, { dtype = "float64" }):mul(250):to(dtype):t()
        files.identical(dtype == "bfloat16" and x:float() or x, again(x, options))
      end
      local extremes = gpu.buffer(("\255"):rep(7) .. "\127" .. ("\0"):rep(7) .. "\128"):view "int64"
      files.identical(extremes, again(extremes, options))
      files.identical(gpu.zeros(2, 0):int(), again(gpu.zeros(2, 0):int(), options))
      files.identical(gpu.empty(), again(gpu.empty(), options))
    end)

    it("keeps cycles and identity" .. mode, function()
      local x, inner = gpu.ones(2), {}
      local value = { x, x, inner, [inner] = x }
      inner.outer = value
      local loaded = again(value, options)
      assert.is_true(rawequal(loaded[1], loaded[2]) and rawequal(loaded[1], loaded[loaded[3]]))
      assert.is_true(rawequal(loaded, loaded[3].outer))
    end)
  end

  it("names no device, and gives the same bytes for the same value", function()
    gpu.save(path "a.t7", files.saved_state())
    gpu.with("cpu", function() gpu.save(path "b.t7", files.saved_state()) end)
    assert.equal(files.read(path "b.t7"), files.read(path "a.t7"))
  end)

  it("loads the tensors of cutorch", function()
    for element, dtype in pairs {
      [""] = "float32",
      Double = "float64",
      Half = "float16",
      Long = "int64",
      Int = "int32",
      Byte = "uint8",
    } do
      local x = gpu.tensor({ 1, 200 }):to(dtype)
      files.identical(x, load(t7.vector(1, "torch.Cuda" .. element, 2, x:bytes())))
    end
    support.same({ -1, 1 }, load(t7.vector(1, "torch.CudaChar", 2, "\255\1")))
    support.same({ -32768 }, load(t7.vector(1, "torch.CudaShort", 1, "\0\128")))
  end)

  it("loads the oldest files, whose objects have no version", function()
    local old = t7.vector(1, "torch.Byte", 2, "\4\5"):gsub("\3%z%z%zV 1", "")
    support.same({ 4, 5 }, load(old))
  end)

  it("loads cunn's containers, which write a list of GPUs first", function()
    local loaded = load(
      t7.ints(4, 1)
        .. t7.text "V 3"
        .. t7.text "nn.DataParallelTable"
        .. t7.ints(3, 2, 0, 3, 3, 1)
        .. t7.string "gpuAssignments"
        .. t7.ints(3, 2)
    )
    assert.same({ __typename = "nn.DataParallelTable", gpuAssignments = {} }, loaded)
  end)

  it("loads no code from any of the three forms of function", function()
    for _, start in ipairs { t7.ints(6), t7.ints(7, 1), t7.ints(8, 1) } do
      local bytes = start .. t7.text "os.exit(3)" .. t7.ints(3, 2, 0)
      assert.same({ __typename = "function", upvalues = {} }, load(bytes))
    end
  end)

  it("checks the whole file before it allocates anything", function()
    local first = t7.ints(3, 1, 2) .. t7.string "a" .. t7.vector(2, "torch.Byte", 3, "abc")
    refuses(first, "truncated")
    refuses(first .. t7.string "b" .. t7.vector(4, "torch.Float", 2 ^ 40, ""), "truncated")
    local function view(...)
      return first .. t7.string "b" .. t7.object(4, "torch.ByteTensor") .. table.concat { ... }
    end
    refuses(view(t7.ints(1), t7.longs(2, 3, 1), t7.ints(4, 3)), "1 to 4 of a storage of 3")
    refuses(view(t7.ints(1), t7.longs(2, 1, 0), t7.ints(4, 3)), "0 to 1 of a storage of 3")
    refuses(view(t7.ints(1), t7.longs(2, -1, 2), t7.ints(4, 3)), "stride is -1")
    refuses(view(t7.ints(1), t7.longs(2, 1, 1), t7.ints(4, 4)), "no storage of its own type")
    refuses(view(t7.ints(9)), "9 dimensions")
    refuses(t7.ints(2, 2 ^ 31 - 1), "truncated", "a string")
    refuses(t7.ints(3, 1, 2 ^ 31 - 1), "truncated")
    refuses(t7.ints(3, 1, 1, 0, 0), "a key is nil")
    refuses(t7.ints(5, 1, 5, 1), "goes on after its value", "at byte 8")
    refuses(t7.object(1, "my.Packed") .. t7.longs(77), "77 is no type", 'class "my.Packed"')
    refuses("epoch = 7\n", "not a .t7 file")
  end)

  it("names a class with a layout of its own, and does not call its file damaged", function()
    local function names(class, bytes)
      local message = support.fails(function() load(bytes) end, '"' .. class .. '"', "of its own")
      assert.not_matches("damaged", message)
    end
    -- A tds.Hash writes its size as a long, which can pass for any tag, and then its entries.
    for size = 0, 9 do
      local entries = (t7.string "key" .. t7.string "value"):rep(size)
      for _, class in ipairs { "tds.Hash", "tds.Vec", "my.Packed" } do
        names(class, t7.object(1, class) .. t7.longs(size) .. entries)
      end
    end
    local layer = t7.object(4, "nn.Tanh") .. t7.ints(3, 5, 0)
    local twice = t7.object(2, "nn.Twice") .. t7.ints(3, 3, 0) .. t7.string "more"
    names("nn.Twice", t7.ints(3, 1, 2) .. t7.string "a" .. twice .. t7.string "b" .. layer)
  end)

  it("loads whatever depth it saves, and refuses more in both directions", function()
    local loaded = again(nested(2000, gpu.ones(1)))
    for _ = 1, 2000 do
      loaded = loaded[1]
    end
    support.same({ 1 }, loaded)
    support.fails(function() again(nested(2001, 1)) end, "value[1][1]", "more than 2000 deep")
    local tables, objects = {}, {}
    for i = 1, 5000 do
      tables[i] = t7.ints(3, i, 1, 5, 1)
      objects[i] = t7.object(2 * i, "nn.Box") .. t7.ints(3, 2 * i + 1, 1, 5, 1)
    end
    gpu.save(path "b.t7", load(table.concat(objects, "", 1, 2000) .. t7.ints(5, 1)))
    assert.equal("nn.Box", gpu.load(path "b.t7")[true].__typename)
    refuses(table.concat(tables), "nested more than 2000 deep")
    refuses(table.concat(objects), "nested more than 2000 deep")
  end)

  it("says where a value cannot be saved", function()
    local freed = gpu.ones(1)
    freed:free()
    support.fails(
      function() again { net = { 1, { f = print } } } end,
      "value.net[2].f is a function"
    )
    support.fails(function() again { ["a b"] = gpu.buffer(1) } end, 'value["a b"] is a buffer')
    support.fails(function() again { x = freed } end, "value.x is a tensor that has been freed")
    if math.maxinteger then
      support.fails(function() again { math.maxinteger } end, "value[1]", "would round")
    end
  end)
end)

files.with_torch7(".t7 and Torch7", function(torch)
  local path = files.scratch()

  it("loads all that it writes, in both modes and with 32-bit longs", function()
    torch(
      path(),
      [[
      local all = { sizes = torch.LongStorage { 2, -3 }, bytes = torch.ByteTensor { 10, 32, 13 } }
      for _, name in ipairs { "Char", "Short", "Int", "Long", "Float", "Double" } do
        all[name] = torch[name .. "Tensor"] { { -128, 2 }, { 3, 127 } }:t()
      end
      all.Half, all.odd = all.Float:half(), torch.FloatTensor { 0 / 0, -1 / 0, 1 / 3 }
      all.storage, all.row, all.itself = all.Int:storage(), all.Int[2], all
      all.net = nn.Sequential():add(nn.Linear(2, 3)):add(nn.BatchNormalization(3))
      all.flat, all.net.owner = all.net:getParameters(), all.net
      all.generator, all.hook = torch.Generator(), function() os.exit(3, all) end
      torch.save("binary.t7", all)
      torch.save("text.t7", all, "ascii")
      local file = torch.DiskFile("short.t7", "w"):binary()
      file:longSize(4)
      file:writeObject(all)
      file:close()
      ]]
    )
    for _, name in ipairs { "binary.t7", "text.t7", "short.t7" } do
      local all = gpu.load(path(name))
      for element, dtype in pairs {
        Char = "int32",
        Short = "int32",
        Int = "int32",
        Long = "int64",
        Half = "float16",
        Float = "float32",
        Double = "float64",
      } do
        files.identical(gpu.tensor({ { -128, 3 }, { 2, 127 } }):to(dtype), all[element])
      end
      support.same({ 2, -3 }, all.sizes)
      support.same({ 10, 32, 13 }, all.bytes)
      support.same(gpu.tensor { 0 / 0, -1 / 0, 1 / 3 }, all.odd)
      all.storage:fill(9)
      support.same({ 9, 9 }, all.row)
      all.flat:fill(4)
      support.same({ 4, 4, 4 }, all.net.modules[1].bias)
      assert.is_true(rawequal(all, all.itself) and rawequal(all.net, all.net.owner))
      assert.equal("function", all.hook.__typename)
      assert.equal("torch.Generator", all.generator.__typename)
    end
  end)

  it("writes what it loads, in both modes", function()
    local state = files.saved_state()
    state.none = gpu.empty()
    gpu.save(path "binary.t7", state)
    gpu.save(path "ascii.t7", state, { text = true })
    torch(
      path(),
      [[
      for _, mode in ipairs { "binary", "ascii" } do
        local state = torch.load(mode .. ".t7", mode)
        for dtype, class in pairs { float16 = "Half", bfloat16 = "Float", float32 = "Float",
          float64 = "Double", int32 = "Int", int64 = "Long", uint8 = "Byte" } do
          assert(torch.type(state[dtype]) == "torch." .. class .. "Tensor", dtype)
          assert(state[dtype]:float():equal(torch.FloatTensor { { 1, 2, 3 }, { 4, 5, 250 } }))
        end
        state.column:zero()
        assert(state.float32:sum() == 258 and state.itself == state)
        assert(state.empty:nElement() == 0 and state.none:dim() == 0)
        assert(state.empty:clone():nElement() == 0 and state.none:resize(2):fill(1):sum() == 2)
        local notes = state.notes
        assert(notes[1] == "two\nlines" and notes[2] == "" and notes[3] == 0.1)
        assert(notes[true] == false and notes["é"] == -1 / 0)
      end
      ]]
    )
  end)
end)
