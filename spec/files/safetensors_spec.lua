local files = require "spec.files.support"
local gpu = require "gpu"
local support = require "spec.support"

local function entry(name, dtype, shape, first, last)
  local format = '"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%.0f,%.0f]}'
  return format:format(name, dtype, shape, first, last)
end

local function file(data, ...)
  return files.safetensors("{" .. table.concat({ ... }, ",") .. "}", data)
end

support.each_device(".safetensors", function()
  local path = files.scratch()
  local function load(bytes) return gpu.load(files.write(path "a.safetensors", bytes)) end
  local function refuses(bytes, ...) files.refuses(path "a.safetensors", bytes, ...) end

  it("keeps every dtype, odd names, views and metadata", function()
    local tensors, metadata = files.saved_tensors(), { note = 'a "[[{" \\ /* é\n', [""] = "" }
    tensors['"\\{ é/𝄞\0'], tensors.n, tensors[""] =
      tensors.int32:t(), tensors.uint8[2], gpu.ones(1)
    gpu.save(path "a.safetensors", tensors, { metadata = metadata })
    local loaded, loaded_metadata = gpu.load(path "a.safetensors")
    assert.same(metadata, loaded_metadata)
    for name, tensor in pairs(tensors) do
      files.identical(tensor, loaded[name])
      loaded[name] = nil
    end
    assert.same({}, loaded)
  end)

  it("gives one result when there is no metadata", function()
    gpu.save(path "a.safetensors", {})
    assert.same({ {} }, { gpu.load(path "a.safetensors") })
    assert.equal(1, select("#", load(file("", '"__metadata__":null'))))
  end)

  it("widens 8-bit floats to float16", function()
    local loaded = load(
      file(
        "\0\1\56\126\254\127\1\60\123\252",
        entry("e4m3", "F8_E4M3", "6", 0, 6),
        entry("e5m2", "F8_E5M2", "4", 6, 10)
      )
    )
    assert.equal("float16", loaded.e4m3:dtype())
    support.same({ 0, 2 ^ -9, 1, 448, -448, 0 / 0 }, loaded.e4m3)
    support.same({ 2 ^ -16, 1, 57344, -math.huge }, loaded.e5m2)
  end)

  it("widens the other 8-bit floats to a dtype that holds them", function()
    local loaded = load(
      file(
        "\1\64\127\255\128" .. "\1\64\127\255\128" .. "\0\127\254\255",
        entry("e4m3", "F8_E4M3FNUZ", "5", 0, 5),
        entry("e5m2", "F8_E5M2FNUZ", "5", 5, 10),
        entry("e8m0", "F8_E8M0", "4", 10, 14)
      )
    )
    assert.same({ "float16", "float16" }, { loaded.e4m3:dtype(), loaded.e5m2:dtype() })
    support.same({ 2 ^ -10, 1, 240, -240, 0 / 0 }, loaded.e4m3)
    support.same({ 2 ^ -17, 1, 57344, -57344, 0 / 0 }, loaded.e5m2)
    assert.equal("bfloat16", loaded.e8m0:dtype())
    support.same({ 2 ^ -127, 1, 2 ^ 127, 0 / 0 }, loaded.e8m0)
  end)

  it("names a tensor that cannot be held, and loads the chosen others", function()
    local others = { entry("a", "U8", "2", 0, 2), entry("z", "I8", "", 10, 11) }
    for cause, odd in pairs {
      ['dtype "C64"'] = entry("odd", "C64", "1", 2, 10),
      ['dtype "F4"'] = entry("odd", "F4", "16", 2, 10),
      ["9 dimensions"] = entry("odd", "U8", "1,1,1,1,1,1,2,2,2", 2, 10),
      ["does not fit int64"] = entry("odd", "U64", "1", 2, 10),
    } do
      local bytes = file("\1\2" .. ("\255"):rep(9), odd, support.unpack(others))
      support.fails(function() load(bytes) end, 'tensor "odd"', cause)
      local loaded = gpu.load(path "a.safetensors", { names = { "z", "a" } })
      assert.is_nil(loaded.odd)
      support.same({ 1, 2 }, loaded.a)
      support.same({ -1 }, loaded.z)
    end
    for cause, names in pairs {
      ['no tensor "b"'] = { "a", "b" },
      ['a list, not "a"'] = "a",
      ["a list of strings"] = { a = true },
    } do
      support.fails(function() gpu.load(path "a.safetensors", { names = names }) end, cause)
    end
  end)

  it("refuses a damaged layout before allocating", function()
    local a = entry("a", "U8", "2", 0, 2)
    refuses(file("abc", a, entry("b", "U8", "2", 1, 3)), '"b" overlaps')
    refuses(file("abcde", a, entry("b", "U8", "2", 3, 5)), '"b" leaves a gap')
    refuses(file("abcd", a, entry("a", "U8", "2", 2, 4)), '"a" leaves a gap')
    refuses(file("abc", a), "goes on after its last tensor")
    refuses(file("ab", a, entry("b", "U8", "1099511627776", 2, 2 + 2 ^ 40)), "truncated")
    refuses(file("ab", entry("a", "F32", "2", 0, 2)), "needs 8 bytes", "span 2")
    refuses(file("", entry("a", "U8", "4294967296,4294967296", 0, 0)), '"a" needs')
    refuses(file("ab", entry("a", "U8", "2,null", 0, 2)), "impossible size")
    refuses(file("ab", entry("a", "U8", "2", -1, 1)), "impossible data_offsets")
    refuses(file("ab", entry("a", "C64", "2", 0, 2)), 'unsupported dtype "C64"')
    refuses(file("", '"a":3'), '"a" lacks a shape')
    refuses(file("", '"__metadata__":{"a":1}'), "strings to strings")
  end)

  it("refuses a header that is not plain, shallow JSON", function()
    refuses(file("", '"a":' .. ("["):rep(1e6)), "nested more than 16 deep")
    refuses(file("", '"a\\\\":' .. ("["):rep(1e6)), "nested more than 16 deep")
    refuses(file("", '/*"*/"a":' .. ("["):rep(1e6)), "not JSON")
    refuses(files.safetensors('{"a":', ""), "not JSON", "unterminated")
    refuses(files.safetensors("{} x", ""), "not JSON")
    refuses(files.safetensors("[1, 2, 3, 4]", ""), "no JSON header")
    refuses(files.integer(2 ^ 31, 8) .. "{}", "truncated", "the header")
    refuses("just some text", "not a .safetensors file")
  end)

  it("saves only names and tensors that other readers accept", function()
    local function fails(value, options, ...)
      support.fails(function() gpu.save(path "a.safetensors", value, options) end, ...)
    end
    local x = gpu.ones(1)
    fails(x, nil, "named tensors, not a tensor")
    fails({ x }, nil, "not 1 to a tensor")
    fails({ layer = { w = x } }, nil, 'not "layer" to a table', ".t7")
    fails({ __metadata__ = x }, nil, "reserved")
    fails({ ["caf\233"] = x }, nil, "not UTF-8")
    fails({ ["\237\160\128"] = x }, nil, "not UTF-8")
    fails({}, { metadata = { epoch = 3 } }, 'not "epoch" to 3')
  end)
end)

describe("a long .safetensors header", function()
  local path = files.scratch()

  it("is saved and loaded", function()
    local metadata = { long = ("x"):rep(17e6) }
    gpu.save(path "a.safetensors", {}, { metadata = metadata })
    assert.is_true(metadata.long == select(2, gpu.load(path "a.safetensors")).long)
  end)

  it("is refused unread past the limit of the safetensors library", function()
    files.write(path "a.safetensors", files.integer(1e8 + 1, 8) .. "{")
    files.shell(path(), "truncate -s 101M a.safetensors")
    support.fails(function() gpu.load(path "a.safetensors") end, "the limit is 100000000")
  end)
end)

files.with_safetensors(".safetensors and the safetensors library", function(python)
  local path = files.scratch()

  it("loads what it writes", function()
    python(
      path(),
      [[
codes = 'f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 bool'.split()
tensors = {code: np.array([ [0, 1, 1], [1, 0, 1] ], code) for code in codes}
tensors.update({'scalar \u00e9': np.array(-3, 'i1'), 'empty': np.zeros((2, 0), 'f4')})
st.save_file(tensors, 'a.safetensors', {'format': 'np'})
]]
    )
    local loaded, metadata = gpu.load(path "a.safetensors")
    assert.same({ format = "np" }, metadata)
    for dtype, codes in pairs {
      float16 = "f2",
      float32 = "f4",
      float64 = "f8",
      int32 = "i1 i2 i4 u2",
      int64 = "i8 u4 u8",
      uint8 = "u1 bool",
    } do
      for code in codes:gmatch "%S+" do
        files.identical(gpu.tensor({ { 0, 1, 1 }, { 1, 0, 1 } }):to(dtype), loaded[code])
      end
    end
    support.same({ -3 }, loaded["scalar é"])
    assert.same({ 2, 0 }, loaded.empty:size())

    gpu.save(path "b.safetensors", loaded)
    assert.equal(files.read(path "a.safetensors"), files.read(path "b.safetensors"))
  end)

  it("writes what it loads", function()
    gpu.save(path "a.safetensors", files.saved_tensors(), { metadata = { ["é"] = '"\n' } })
    python(
      path(),
      [[
expected = [ [1, 2, 3], [4, 5, 250] ]
with safetensors.safe_open('a.safetensors', 'np') as f:
    assert f.metadata() == {'\u00e9': '"\n'} and len(f.keys()) == 8
    assert f.get_tensor('empty').shape == (0, 3)
    for name in 'float16 float32 float64 int32 int64 uint8'.split():
        assert f.get_tensor(name).dtype == name and f.get_tensor(name).tolist() == expected, name
brain = dict(safetensors.deserialize(open('a.safetensors', 'rb').read()))['bfloat16']
wide = (np.frombuffer(brain['data'], 'u2').astype('u4') << 16).view('f4')
assert brain['dtype'] == 'BF16' and wide.reshape(brain['shape']).tolist() == expected
]]
    )
  end)
end)
