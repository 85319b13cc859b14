local files = require "spec.files.support"
local gpu = require "gpu"
local support = require "spec.support"

files.with_libarchive(support.each_device, ".npz", function(device)
  local path = files.scratch()
  local function saved(tensors, options)
    gpu.save(path "a.npz", tensors, options)
    return files.read(path "a.npz")
  end

  it("keeps every dtype, odd names and views, stored or deflated", function()
    local tensors = files.saved_tensors()
    for _, name in ipairs {
      "",
      "é/𝄞 模型",
      "é",
      "e\204\129",
      "../a\\b",
      "x.npy",
      "folder/",
      "line\n",
    } do
      tensors[name] = tensors.int32:t()
    end
    for _, compress in ipairs { false, true } do
      saved(tensors, { compress = compress })
      local loaded = gpu.load(path "a.npz")
      assert.equal(device, loaded.uint8:device())
      for name, tensor in pairs(tensors) do
        files.identical(name == "bfloat16" and tensor:float() or tensor, loaded[name])
        loaded[name] = nil
      end
      assert.same({}, loaded)
    end
    saved {}
    assert.same({ {} }, { gpu.load(path "a.npz") })
  end)

  it("deflates on request, and when it goes back to a deflated file", function()
    local zeros = { x = gpu.zeros(2 ^ 22 + 1) }
    assert.is_true(#saved(zeros) > 2 ^ 24)
    local small = saved(zeros, { compress = true })
    assert.is_true(#small < 2 ^ 16)
    assert.equal(small, saved(gpu.load(path "a.npz")))
  end)

  it("loads the chosen names, in the dtype given", function()
    local tensors = files.saved_tensors()
    saved(tensors)
    local loaded = gpu.load(path "a.npz", { names = { "float64", "int32" }, dtype = "float16" })
    files.identical(tensors.float16, loaded.float64)
    files.identical(tensors.int32, loaded.int32)
    assert.is_nil(loaded.uint8)
    support.fails(function() gpu.load(path "a.npz", { names = { "b" } }) end, 'no tensor "b"')
  end)

  it("gives every array unchanged or an error, whatever byte is changed or cut", function()
    local x = gpu.range(1, 20):byte()
    for _, compress in ipairs { false, true } do
      local bytes, refused = saved({ x = x, y = x }, { compress = compress }), 0
      for at = 1, #bytes do
        local changed = string.char((bytes:byte(at) + 64) % 256)
        files.write(path "b.npz", bytes:sub(1, at - 1) .. changed .. bytes:sub(at + 1))
        local loads, loaded = pcall(gpu.load, path "b.npz")
        local count = 0
        for _, tensor in pairs(loads and loaded or {}) do
          files.identical(x, tensor)
          count = count + 1
        end
        assert.equal(loads and 2 or 0, count, at)
        refused = refused + (loads and 0 or 1)
        if at > 4 then files.refuses(path "b.npz", bytes:sub(1, at - 1), "truncated") end
      end
      assert.is_true(refused > 20)
    end
  end)

  it("checks every member before it allocates", function()
    local bytes = saved { a = gpu.ones(2), b = gpu.ones(2):int() }
    files.refuses(path "b.npz", bytes:gsub("<i4", "<c4"), 'member "b.npy"', "complex")
    files.refuses(path "b.npz", bytes:gsub("b%.npy", "a.npy"), "the same name")
  end)

  it("saves only names and tensors, and otherwise leaves the file", function()
    local x = gpu.ones(1)
    local before = saved { x = x }
    for cause, value in pairs {
      ["named tensors, not a tensor"] = x,
      ['not "epoch" to 7'] = { x = x, epoch = 7 },
      ["not UTF-8"] = { a = x, ["caf\233"] = x },
      ["no zero byte"] = { ["a\0"] = x },
      ["at most 65531 bytes"] = { [("a"):rep(65532)] = x },
    } do
      support.fails(function() saved(value) end, cause)
      assert.equal(before, files.read(path "a.npz"))
    end
  end)

  it("leaves the file when the disk fills", function()
    local before = saved { x = gpu.ones(1) }
    local save = 'local gpu = require "gpu" gpu.use "cpu" gpu.save(%q, { x = gpu.ones(1e6) })'
    local lua = support.quote(support.interpreter)
      .. " -e "
      .. support.quote(save:format(path "a.npz"))
    assert.matches(
      "cannot write: File too large",
      (support.shell("trap '' XFSZ; ulimit -f 1; " .. lua))
    )
    assert.equal(before, files.read(path "a.npz"))
  end)
end)

files.with_libarchive(files.with_numpy, ".npz and NumPy", function(python)
  local path = files.scratch()

  it("loads what it writes, and writes that again", function()
    local arrays = [[
arrays = {'\u00e9/b': np.arange(6, dtype='>i2').reshape(3, 2).T, 'mask': np.array([True, False]),
          'scalar': np.float64(2.5), 'empty': np.zeros((0, 3), 'f4')}
]]
    python(path(), arrays .. [[
import subprocess, zipfile
np.savez('stored', **arrays)
np.savez_compressed('deflated', **arrays)
with subprocess.Popen('cat > piped.npz', shell=True, stdin=subprocess.PIPE) as pipe:
    np.savez(pipe.stdin, **arrays)
zipfile.ZIP64_LIMIT = 10
np.savez('zip64', **arrays)
with zipfile.ZipFile('stored.npz', 'a') as archive:
    archive.writestr('folder/', '')
    archive.writestr('__MACOSX/._mask.npy', 'attributes')
np.savez('none')
]])
    for _, name in ipairs { "stored.npz", "deflated.npz", "piped.npz", "zip64.npz" } do
      local loaded = gpu.load(path(name))
      files.identical(gpu.tensor({ { 0, 2, 4 }, { 1, 3, 5 } }):int(), loaded["é/b"])
      support.same({ 1, 0 }, loaded.mask)
      support.same({ 2.5 }, loaded.scalar)
      assert.same({ 0, 3 }, loaded.empty:size())
      gpu.save(path(name), loaded)
    end
    assert.same({}, gpu.load(path "none.npz"))
    gpu.save(path "none.npz", {})
    python(path(), arrays .. [[
assert np.load('none.npz').files == []
for name in 'stored deflated piped zip64'.split():
    saved = np.load(name + '.npz')
    assert sorted(saved.files) == sorted(arrays) and saved.zip.testzip() is None
    assert saved.zip.getinfo('mask.npy').compress_type == (8 if name == 'deflated' else 0)
    for key, a in arrays.items():
        assert saved[key].dtype == a.dtype and np.array_equal(saved[key], a), key
]])
  end)

  it("names what it cannot load", function()
    python(
      path(),
      [[
import io, zipfile
np.savez('pickled', x=np.ones(1), notes=np.array({}))
with zipfile.ZipFile('PyTorch.npz', 'w') as archive: archive.writestr('model/data.pkl', '')
with zipfile.ZipFile('notes.txt.npz', 'w') as archive: archive.writestr('notes.txt', 'a few words')
zeros = io.BytesIO()
np.save(zeros, np.zeros(2**18))
with zipfile.ZipFile('claims.npz', 'w', zipfile.ZIP_BZIP2) as archive:
    archive.writestr('x.npy', zeros.getvalue())
]]
    )
    for _, cause in ipairs { "pickled", "PyTorch", "notes.txt", "claims" } do
      local message = support.fails(function() gpu.load(path(cause .. ".npz")) end)
      assert.matches('"%): .*' .. cause, message)
    end
    support.same({ 1 }, gpu.load(path "pickled.npz", { names = { "x" } }).x)
  end)
end)
