local files = require "spec.files.support"
local gpu = require "gpu"
local support = require "spec.support"

local function header(descr, shape)
  return ("{'descr': %s, 'fortran_order': False, 'shape': %s, }\n"):format(descr, shape)
end

support.each_device(".npy", function(device)
  local path = files.scratch()
  local function again(tensor)
    gpu.save(path "a.npy", tensor)
    return gpu.load(path "a.npy")
  end
  local function refuses(bytes, ...) files.refuses(path "a.npy", bytes, ...) end

  it("keeps every dtype and layout, widening bfloat16", function()
    for _, dtype in ipairs(support.dtypes) do
      local cube = gpu.range(1, 24):to(dtype):view(2, 3, 4)
      local views = { cube, cube:permute(3, 1, 2), cube:select(3, 2), cube[1][2]:expand(3, 4) }
      for _, view in ipairs(views) do
        files.identical(dtype == "bfloat16" and view:float() or view, again(view))
      end
    end
    assert.equal(device, again(gpu.ones(1)):device())
  end)

  it("keeps empty shapes", function()
    assert.same({ 3, 0, 2 }, again(gpu.zeros(3, 0, 2)):size())
    assert.same({ 0 }, again(gpu.empty()):size())
  end)

  it("reads the headers of Python 2 and of other writers", function()
    for _, text in ipairs {
      header("'|u1'", "(1L, 2L)"),
      [[{"shape":(1,2),"fortran_order":False,"descr":"u1"}]],
      "{ 'descr' : '<u1' ,\n 'shape' : ( 1 , 2 , ) , 'fortran_order' : True }   \n",
    } do
      support.same({ { 7, 9 } }, gpu.load(files.write(path "a.npy", files.npy(text, "\7\9"))))
    end
  end)

  it("evaluates nothing in a header", function()
    refuses(files.npy(header("'|u1'", "(1+1,)"), "ab"), "header is damaged", "+1")
    refuses(files.npy(header("os.exit(3)", "(2,)"), "ab"), "header is damaged", "os.exit")
    refuses(files.npy(header("'|u1'", ("("):rep(60000)), ""), "header is damaged")
  end)

  it("refuses what the file cannot hold, before allocating", function()
    refuses(files.npy(header("'<f4'", "(3,)"), "12345678"), "truncated", "12 bytes", "only 8")
    refuses(files.npy(header("'<f8'", "(4294967296, 4294967296)"), ""), "truncated")
    refuses(files.npy(header("'<f8'", "(-1,)"), ""), "impossible size, -1")
    refuses(files.npy(header("'|u1'", "(1,1,1,1,1,1,1,1,1)"), "a"), "9 dimensions", "at most 8")
    refuses(files.npy(header("'|u1'", "(1,)"), "abc"), "goes on after its array")
    refuses(files.npy("{'descr': '|u1', 'shape': (1,)}", "a"), "no valid 'fortran_order'")
    refuses("\147NUMPY\2\0\255\255\255\255{", "truncated", "the header")
    refuses("\147NUMPY\2\0\0\0\1\0" .. (" "):rep(65536), "the limit is 65535")
    refuses("\147NUMPY\4\0\0\0", "version 4.0")
    refuses("1,2,3\n4,5,6\n", "not a .npy file")
  end)

  it("saves only a tensor", function()
    support.fails(function() gpu.save(path "a.npy", { 1 }) end, "one tensor, not a table")
  end)
end)

files.with_numpy(".npy and NumPy", function(python)
  local path = files.scratch()

  it("loads every dtype in each byte order, element order and version", function()
    python(
      path(),
      [[
for code in 'f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8'.split():
    a = np.arange(24).reshape(2, 3, 4).astype(code)
    limits = (np.finfo if code[0] == 'f' else np.iinfo)(code)
    a[0, 0, 0], a[1, 2, 3] = limits.min, 2**63 - 1 if code == 'u8' else limits.max
    for i, (order, layout, version) in enumerate(['<C1', '>C2', '<F3', '>F1']):
        with open(f'{code}-{i + 1}.npy', 'wb') as f:
            np.lib.format.write_array(f, a.astype(order + code, order=layout), (int(version), 0))
]]
    )
    for code, expected in pairs {
      f2 = { "float16", -65504, 65504 },
      f4 = { "float32", -(2 - 2 ^ -23) * 2 ^ 127, (2 - 2 ^ -23) * 2 ^ 127 },
      f8 = { "float64", -1.7976931348623157e308, 1.7976931348623157e308 },
      i1 = { "int32", -128, 127 },
      i2 = { "int32", -32768, 32767 },
      i4 = { "int32", -2 ^ 31, 2 ^ 31 - 1 },
      i8 = { "int64", -2 ^ 63 },
      u1 = { "uint8", 0, 255 },
      u2 = { "int32", 0, 65535 },
      u4 = { "int64", 0, 2 ^ 32 - 1 },
      u8 = { "int64", 0 },
    } do
      for form = 1, 4 do
        local loaded = gpu.load(path(code .. "-" .. form .. ".npy"))
        assert.equal(expected[1], loaded:dtype())
        assert.same({ 2, 3, 4 }, loaded:size())
        assert.is_true(loaded:isContiguous())
        support.same(gpu.range(1, 22), loaded:view(24):narrow(1, 2, 22))
        assert.equal(expected[2], loaded[1][1][1])
        if expected[3] then
          assert.equal(expected[3], loaded[2][3][4])
        else
          assert.equal(("\255"):rep(7) .. "\127", loaded:bytes():sub(-8))
        end
      end
    end
  end)

  it("loads bool, 0-d, empty, and Fortran arrays of many pieces", function()
    python(
      path(),
      [[
np.save('bool', np.array([True, False, True]))
np.save('scalar', np.float64(2.5))
np.save('empty', np.zeros((0, 3), 'f4', order='F'))
a = np.arange(2 * 2100 * 1100).reshape(1100, 2100, 2)
np.save('c', a)
np.save('fortran', np.asfortranarray(a.astype('>u4')))
]]
    )
    files.identical(gpu.tensor({ 1, 0, 1 }):byte(), gpu.load(path "bool.npy"))
    files.identical(gpu.tensor({ 2.5 }):double(), gpu.load(path "scalar.npy"))
    files.identical(gpu.zeros(0, 3), gpu.load(path "empty.npy"))
    local expected = gpu.range(0, 2 * 2100 * 1100 - 1):long():view(1100, 2100, 2)
    files.identical(expected, gpu.load(path "c.npy"))
    files.identical(expected, gpu.load(path "fortran.npy"))
  end)

  it("names what no tensor can hold", function()
    python(
      path(),
      [[
np.save('pickled', np.array([{}, 1], object))
np.save('complex', np.array([1j]))
np.save('strings', np.array(['a']))
np.save('dates', np.array(['2020-01-01'], 'M8[D]'))
np.save('structured', np.zeros(2, [('x', 'f4'), ('y', 'i4')]))
np.save('9223372036854775808', np.array([1, 2**63], 'u8'))
]]
    )
    for _, cause in ipairs {
      "pickled",
      "complex",
      "strings",
      "dates",
      "structured",
      "9223372036854775808",
    } do
      local message = support.fails(function() gpu.load(path(cause .. ".npy")) end)
      assert.matches('"%): .*' .. cause, message)
    end
  end)

  it("writes the bytes that NumPy reads back", function()
    for _, dtype in ipairs(support.dtypes) do
      gpu.save(path(dtype .. ".npy"), gpu.range(0, 5):to(dtype):view(2, 3):t())
    end
    gpu.save(path "vector.npy", gpu.ones(2))
    gpu.save(path "empty.npy", gpu.zeros(2, 0))
    python(
      path(),
      [[
for name in 'float16 bfloat16 float32 float64 int32 int64 uint8'.split():
    a = np.load(name + '.npy', mmap_mode='r')
    assert a.dtype == name.replace('bfloat16', 'float32') and a.offset % 64 == 0, name
    assert a.tolist() == [ [0, 3], [1, 4], [2, 5] ], name
assert np.load('vector.npy').tolist() == [1, 1] and np.load('empty.npy').shape == (2, 0)
]]
    )
  end)
end)
