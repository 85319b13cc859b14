-- A load followed by a save loses nothing, or is refused.
local files = require "spec.files.support"
local gpu = require "gpu"
local support = require "spec.support"

local t7 = files.t7

local function one_tensor(dtype, shape, data, metadata)
  local header = ('{%s"x":{"dtype":"%s","shape":[%s],"data_offsets":[0,%d]}}'):format(
    metadata and '"__metadata__":' .. metadata .. "," or "",
    dtype,
    shape,
    #data
  )
  return files.safetensors(header .. (" "):rep(-#header % 8), data)
end

local every_byte = ""
for byte = 0, 255 do
  every_byte = every_byte .. string.char(byte)
end

support.each_device("saving what was loaded", function()
  local path = files.scratch()
  local function keeps(name, bytes)
    gpu.save(path(name), gpu.load(files.write(path(name), bytes)))
    assert.equal(bytes, files.read(path(name)))
  end
  local function load(name, bytes) return (gpu.load(files.write(path(name), bytes))) end
  local function saved(name, value, options)
    gpu.save(path(name), value, options)
    return files.read(path(name))
  end

  it("keeps every type of a .safetensors, bit for bit", function()
    for dtype in ("I8 F8_E4M3 F8_E5M2 F8_E4M3FNUZ F8_E5M2FNUZ F8_E8M0"):gmatch "%S+" do
      keeps("a.safetensors", one_tensor(dtype, "16,16", every_byte))
    end
    for dtype, count in pairs { I16 = 128, U16 = 128, U32 = 64, BF16 = 128 } do
      keeps("a.safetensors", one_tensor(dtype, count, every_byte))
    end
    keeps("a.safetensors", one_tensor("U64", "16", every_byte:sub(1, 128)))
    keeps("a.safetensors", one_tensor("BOOL", "2", "\0\1"))
    keeps("a.safetensors", one_tensor("I8", "0,3", ""))
    keeps("a.safetensors", one_tensor("F32", "", "\0\0\128\63"))
    keeps("a.safetensors", one_tensor("F32", "1", "\0\0\128\63"))
  end)

  it("keeps a narrow type while the values fit, and then widens it", function()
    for _, case in ipairs {
      { "BOOL", 1, "U8", { 1 }, { 2 } },
      { "I8", 1, "I32", { -128, 127 }, { -129, 128 } },
      { "I16", 2, "I32", { -32768, 32767 }, { -32769, 32768 } },
      { "U16", 2, "I32", { 65535 }, { -1, 65536 } },
      { "U32", 4, "I64", { 2 ^ 32 - 1 }, { -1, 2 ^ 32 } },
      { "U64", 8, "I64", { 2 ^ 62 }, { -1 } },
      { "F8_E4M3", 1, "F16", { -448, 2 ^ -9, 0 / 0 }, { 480, 512, 2 ^ -10, 17, 1 / 0 } },
      { "F8_E5M2", 1, "F16", { 57344, 1 / 0, 0 / 0 }, { 9, 2 ^ -17 } },
      { "F8_E4M3FNUZ", 1, "F16", { 240, 0 / 0 }, { 256, 17, -1 / 0 } },
      { "F8_E5M2FNUZ", 1, "F16", { 57344, 2 ^ -17, 0 / 0 }, { 9, 1 / 0 } },
      { "F8_E8M0", 1, "BF16", { 0.25, 0 / 0 }, { 0, 3, -1, 1 / 0 } },
    } do
      local narrow, width, wide, fitting, others = support.unpack(case)
      local tensors = load("a.safetensors", one_tensor(narrow, "2", ("\0"):rep(2 * width)))
      for dtype, values in pairs { [narrow] = fitting, [wide] = others } do
        for _, value in ipairs(values) do
          tensors.x[2] = value
          assert.equal(dtype, saved("b.safetensors", tensors):match '"dtype":"(.-)"', value)
          support.same(tensors.x, gpu.load(path "b.safetensors").x)
        end
      end
    end
  end)

  it("looks at every piece of a large tensor before it narrows it", function()
    local x = load("a.safetensors", one_tensor("I8", "1", "\0")).x:resize(2 ^ 22 + 1):zero()
    for _, position in ipairs { 1, -1 } do
      x:zero()[position] = 128
      gpu.save(path "a.npy", x)
      assert.equal(128, gpu.load(path "a.npy")[position])
    end
  end)

  it("carries a type and no dimensions into any format that has them", function()
    local x = load("a.safetensors", one_tensor("I8", "", "\255")).x
    assert.matches("'descr': '|i1'.*'shape': %(%)", saved("a.npy", x))
    assert.equal(t7.vector(1, "torch.Char", 1, "\255"), saved("a.t7", x))
    assert.matches("'descr': '<i4'.*'shape': %(1,%)", saved("a.npy", x:clone()))
    assert.matches("'shape': %(2,%)", saved("a.npy", x:resize(2):zero()))
    local small = load("a.safetensors", one_tensor("F8_E4M3", "1", "\56")).x
    assert.matches("'descr': '<f2'", saved("a.npy", small))
    small = gpu.load(path "a.safetensors", { dtype = "float16" })
    assert.matches('"F16"', saved("b.safetensors", small))
  end)

  it("keeps metadata, whatever its keys, unless it is given anew", function()
    for _, metadata in ipairs { '{"format":"pt"}', '{"format":"t7"}', "{}" } do
      local bytes = one_tensor("U8", "1", "a", metadata)
      keeps("a.safetensors", bytes)
      local tensors = load("a.safetensors", bytes)
      assert.equal(bytes, saved("b.safetensors", tensors))
      assert.matches('__":{"a":"b"}', saved("b.safetensors", tensors, { metadata = { a = "b" } }))
      support.fails(
        function() gpu.save(path "a.t7", gpu.load(path "a.safetensors")) end,
        "no place for the loaded metadata"
      )
      support.same({ 97 }, load("b.t7", saved("b.t7", tensors)).x)
    end
  end)

  it("keeps the format and the mode of a file that it goes back to", function()
    local text = saved("a.t7", { 7 }, { text = true })
    keeps("a.t7", text)
    keeps("model.net", text)
    keeps("a.npy", t7.vector(1, "torch.Byte", 1, "a"))
    local value = load("a.t7", text)
    assert.equal(saved("b.t7", { 7 }), saved("b.t7", value))
    assert.equal(saved("b.t7", { 7 }), saved("a.t7", value, { text = false }))
  end)

  it("keeps the classes of tensors and storages", function()
    for _, class in ipairs { "Char", "Short", "Cuda", "CudaChar", "CudaHalf", "CudaLong" } do
      local width = ({ Short = 2, Cuda = 4, CudaHalf = 2, CudaLong = 8 })[class] or 1
      keeps("a.t7", t7.vector(1, "torch." .. class, 256 / width, every_byte))
      keeps("a.t7", t7.object(1, "torch." .. class .. "Storage") .. t7.longs(1) .. ("a"):rep(width))
      keeps("a.t7", t7.object(1, "torch." .. class .. "Storage") .. t7.longs(0))
      keeps("a.t7", t7.object(1, "torch." .. class .. "Tensor") .. t7.ints(0, 1, 0, 0))
    end
    local x = load("a.t7", t7.vector(1, "torch.Char", 1, "\1")):fill(200)
    assert.equal(t7.vector(1, "torch.Int", 1, t7.ints(200)), saved("a.t7", x))
  end)

  it("keeps a storage whole while all its tensors are saved", function()
    local function element(number, offset)
      return t7.object(number, "torch.ByteTensor") .. t7.ints(1) .. t7.longs(1, 1, offset)
    end
    local storage = t7.object(3, "torch.ByteStorage") .. t7.longs(5) .. "abcde"
    local first = t7.string "a" .. element(2, 2) .. storage
    local bytes = t7.ints(3, 1, 2) .. first .. t7.string "b" .. element(4, 4) .. t7.ints(4, 3)
    keeps("a.t7", bytes)
    assert.equal(t7.vector(1, "torch.Byte", 1, "d"), saved("b.t7", load("a.t7", bytes).b))
  end)

  it("keeps the storage that empty tensors share", function()
    local function empty(name, number)
      return t7.string(name) .. t7.object(number, "torch.CharTensor") .. t7.ints(0) .. t7.longs(2)
    end
    for _, elements in ipairs { "", "abc" } do
      local storage = t7.object(3, "torch.CharStorage") .. t7.longs(#elements) .. elements
      keeps("a.t7", t7.ints(3, 1, 2) .. empty("a", 2) .. storage .. empty("b", 4) .. t7.ints(4, 3))
    end
  end)

  it("keeps objects, with their versions, and functions", function()
    local fields = t7.ints(3, 2, 1) .. t7.string "itself" .. t7.ints(4, 1)
    for _, version in ipairs { t7.text "V 1", t7.text "V 4", t7.text "V 1.5", "" } do
      keeps("a.t7", t7.ints(4, 1) .. version .. t7.text "nn.Box" .. fields)
    end
    keeps("a.t7", t7.object(1, "my.Name") .. t7.string "all that it writes")
    keeps("a.t7", t7.object(1, "nn.GPU") .. t7.ints(3, 2, 0, 3, 3, 0))
    keeps("a.t7", t7.ints(6) .. t7.text "code" .. t7.ints(3, 1, 0))
    keeps("a.t7", t7.ints(7, 1) .. t7.text "code" .. t7.ints(3, 2, 0))
    keeps("a.t7", t7.ints(8, 1) .. t7.text "code" .. t7.ints(3, 2, 1, 5, 1, 8, 1))
  end)

  it("keeps a plain table plain, whatever its __typename", function()
    local module = gpu.load(files.cases .. "module.t7")
    keeps("a.t7", t7.ints(3, 1, 1) .. t7.string "__typename" .. t7.string "nn.Sequential")
    assert.equal(t7.ints(3), saved("a.t7", { __typename = "Mine" }):sub(1, 4))
    module.__typename = nil
    assert.equal(t7.ints(3), saved("a.t7", module):sub(1, 4))
  end)

  it("refuses what Torch7 would not get back, and leaves the file", function()
    local function refuses(value, ...)
      local before = files.read(path "a.t7")
      support.fails(function() gpu.save(path "a.t7", { at = value }) end, "value.at", ...)
      assert.equal(before, files.read(path "a.t7"))
    end
    local box = load("a.t7", t7.object(1, "nn.Box") .. t7.ints(3, 2, 0))
    refuses({ __typename = box.__typename }, '"nn.Box"', "a copy")
    local fields = t7.ints(3, 2, 1) .. t7.string "fields" .. t7.ints(3, 2)
    refuses(load("a.t7", t7.object(1, "nn.Box") .. fields), "a value of its own")
    local name = load("a.t7", t7.object(1, "my.Name") .. t7.string "a")
    name.more = 1
    refuses(name, 'no place for the field "more"')
    local code = t7.ints(8, 1) .. t7.text "code" .. t7.ints(3, 2, 0)
    refuses({ load("a.t7", code), load("a.t7", code) }, "another load")
    local storage = load("a.t7", t7.object(1, "torch.ByteStorage") .. t7.longs(2) .. "ab")
    refuses(storage:resize(1), "loaded as a storage")
  end)

  it("holds on to nothing", function()
    local weak = setmetatable({ gpu.load(files.cases .. "module.t7") }, { __mode = "v" })
    weak[2] = weak[1].modules[1].weight
    collectgarbage()
    collectgarbage()
    assert.is_nil(next(weak))
  end)
end)

files.with_numpy("saving what NumPy saved", function(python)
  local path = files.scratch()

  it("gives the same arrays", function()
    local names = python(
      path(),
      [[
for code in 'b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8'.split():
    a = np.arange(-3, 21).reshape(2, 3, 4)
    a = abs(a) if code[0] == 'u' else a
    forms = [a.astype(code), a.astype('>' + code, order='F')]
    forms += [np.array(5, code), np.zeros((0, 2), code)]
    for i, form in enumerate(forms):
        np.save(f'{code}-{i}', form)
        print(f'{code}-{i}.npy')
]]
    )
    for name in names:gmatch "%S+" do
      gpu.save(path("again-" .. name), gpu.load(path(name)))
    end
    local source = [[
import glob
for name in glob.glob('again-*'):
    a, b = np.load(name[6:]), np.load(name)
    assert (a.dtype, a.shape, a.strides) == (b.dtype, b.shape, b.strides), name
    assert a.tobytes() == b.tobytes(), name
print(len(glob.glob('again-*')))
]]
    assert.equal("48\n", python(path(), source))
  end)
end)

files.with_torch7("saving what Torch7 saved", function(torch)
  local path = files.scratch()

  it("gives Torch7 the same values, in both modes", function()
    torch(
      path(),
      [[
      local net = nn.Sequential():add(nn.LookupTable(5, 4)):add(nn.View(-1, 8))
      net:add(nn.WeightNorm(nn.Linear(8, 3))):add(nn.BatchNormalization(3)):add(nn.Reshape(3, 1))
      net:add(nn.GradientReversal(0.5)):evaluate()
      local shared = nn.Linear(2, 2)
      local twin = shared:clone("weight", "gradWeight")
      local all = { net = net, twins = nn.Sequential():add(shared):add(twin) }
      all.flat, all.generator = all.twins:getParameters(), torch.Generator()
      all.input = torch.LongTensor { { 1, 2 }, { 5, 3 } }
      all.output = net:forward(all.input):clone()
      all.char = torch.CharTensor { { -128, 10 }, { 13, 127 } }:t()
      all.short, all.bytes = torch.ShortTensor { 1, -32768, 3 }:narrow(1, 2, 1), all.char:storage()
      local count = 40
      all.step, all.count = function() count = count + 1 end, function() return count end
      torch.save("binary", all)
      torch.save("ascii", all, "ascii")
      ]]
    )
    for _, name in ipairs { "binary", "ascii" } do
      files.write(path(name .. "-before"), files.read(path(name)))
      gpu.save(path(name), gpu.load(path(name)))
    end
    torch(
      path(),
      [[
      local function compare(a, b, seen)
        assert(torch.type(a) == torch.type(b), torch.type(a) .. " became " .. torch.type(b))
        if type(a) ~= "table" and type(a) ~= "userdata" then
          return assert(a == b or a ~= a or type(a) == "function")
        end
        if seen[a] then return assert(rawequal(seen[a], b)) end
        seen[a] = b
        if torch.isTensor(a) and a:dim() > 0 then
          assert(a:storageOffset() == b:storageOffset())
          for _, part in ipairs { "size", "stride", "storage" } do
            compare(a[part](a), b[part](b), seen)
          end
        elseif torch.isStorage(a) then
          compare(a:totable(), b:totable(), {})
        elseif type(a) == "table" then
          for key in pairs(a) do compare(a[key], b[key], seen) end
          for key in pairs(b) do assert(a[key] ~= nil, key) end
        end
      end
      for _, mode in ipairs { "binary", "ascii" } do
        local before, all = torch.load(mode .. "-before", mode), torch.load(mode, mode)
        compare(before, all, {})
        assert(all.net:forward(all.input):equal(before.net:forward(all.input)))
        assert(torch.random(all.generator) == torch.random(before.generator))
        all.step()
        assert(all.count() == 41)
      end
      ]]
    )
  end)
end)
