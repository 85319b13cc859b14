local files = require "spec.files.support"
local gpu = require "gpu"
local support = require "spec.support"

support.each_device("gpu.save and gpu.load", function(device)
  local path = files.scratch()
  local function shell(command) return files.shell(path(), command) end

  it("take names as people type them", function()
    for _, name in ipairs {
      "A.NPY",
      "my résumé 模型.Npy",
      "-a'b\"$(c)%s.v2.npy",
      ("n"):rep(251) .. ".npy",
    } do
      gpu.save(path(name), gpu.ones(2))
      assert.equal("\147NUMPY", files.read(path(name)):sub(1, 6))
      support.same({ 1, 1 }, gpu.load(path(name)))
    end
  end)

  it("save under any name with the option format, and load by the contents", function()
    local x = gpu.ones(1)
    for _, name in ipairs { "model", "model.net", "model.npy", "model.t7" } do
      gpu.save(path(name), { x = x }, { format = "safetensors" })
      support.same(x, gpu.load(path(name)).x)
      gpu.save(path(name), x, { format = "t7" })
      support.same(x, gpu.load(path(name)))
    end
  end)

  it("do not take a few stray bytes for a .t7", function()
    local numbers = { "1\n7\n", "5\n1\n", "2\n1\na\n", "3\n1\n0\n", "0\n", "\0\0\0\0" }
    for _, bytes in ipairs(numbers) do
      for _, name in ipairs { "a.npy", "a.safetensors", "labels.txt" } do
        files.refuses(path(name), bytes, "this is not a")
      end
    end
    files.refuses(path "a.npy", files.t7.ints(5, 1), "not a .npy file")
    files.refuses(path "a.npy", files.t7.ints(3, 1, 0), "not a .npy file")
    files.refuses(path "a.npy", "3\n1\n4\n1\n5\n", "taken for a .t7")
    files.refuses(path "a.t7", "\0\0\0\0", "nothing but nil")
  end)

  it("load a lone value of a .t7 by its name, or by the option format", function()
    assert.equal(7, gpu.load(files.write(path "a.t7", "1\n7\n")))
    assert.equal(7, gpu.load(files.write(path "a.npy", "1\n7\n"), { format = "t7" }))
    gpu.save(path "epoch", 7, { format = "t7" })
    assert.equal(7, gpu.load(path "epoch"))
    support.fails(function() gpu.load(path "a.t7", { format = "npy" }) end, "not a .npy file")
  end)

  it("convert floating tensors to the dtype given, and no others", function()
    local tensors = files.saved_tensors()
    tensors.float64:div(3)
    for _, name in ipairs { "a.safetensors", "a.t7" } do
      gpu.save(path(name), tensors)
      for _, dtype in ipairs { "float16", "bfloat16", "float32", "float64" } do
        local loaded = gpu.load(path(name), { dtype = dtype })
        for key, tensor in pairs(tensors) do
          files.identical(tensor:dtype():find "float" and tensor:to(dtype) or tensor, loaded[key])
        end
      end
    end
    gpu.save(path "a.t7", files.saved_state())
    local state = gpu.load(path "a.t7", { dtype = "float16" })
    assert.is_true(state.column:isSetTo(state.float32:select(2, 2)))
    gpu.save(path "a.npy", tensors.float64)
    files.identical(tensors.float64:half(), gpu.load(path "a.npy", { dtype = "float16" }))
  end)

  it("do not take a .t7 for a .safetensors when its ninth byte is a brace", function()
    local list = {}
    for i = 1, ("{"):byte() do
      list[i] = i
    end
    for _, value in ipairs { list, 1 + ("{"):byte() * 2 ^ -20 } do
      gpu.save(path "a.t7", value)
      assert.equal("{", files.read(path "a.t7"):sub(9, 9))
      assert.same(value, gpu.load(path "a.t7"))
    end
  end)

  it("load on the device given, and leave the selection", function()
    local x = gpu.ones(2)
    for name, value in pairs { ["a.npy"] = x, ["a.t7"] = x, ["a.safetensors"] = { x = x } } do
      gpu.save(path(name), value)
      for _, pair in ipairs { { device, gpu.device "cpu" }, { gpu.device "cpu", device } } do
        gpu.use(pair[1])
        local loaded = gpu.load(path(name), { device = pair[2] })
        assert.equal(pair[2], (gpu.isTensor(loaded) and loaded or loaded.x):device())
        assert.equal(pair[1], gpu.current())
      end
    end
  end)

  it("name what is wrong with a path", function()
    shell "mkdir folder.t7 && mkfifo pipe.t7 && ln -s loop.t7 loop.t7 && touch file"
    for name, cause in pairs {
      ["folder.t7"] = "a folder, not a file",
      ["pipe.t7"] = "a pipe",
      ["loop.t7"] = "symbolic links",
      ["missing/a.t7"] = "the folder " .. path "missing/ does not exist",
      ["file/a.t7"] = "Not a directory",
      [("n"):rep(5000) .. ".t7"] = "too long",
    } do
      support.fails(function() gpu.load(path(name)) end, 'gpu.load("' .. path(name), cause)
      support.fails(function() gpu.save(path(name), 1) end, 'gpu.save("' .. path(name), cause)
    end
    support.fails(function() gpu.load(path "a.t7") end, "there is no such file")
    support.fails(function() gpu.load "~/no such folder/a.t7" end, "Only a shell expands ~")
    support.fails(function() gpu.save(path "a\0.t7", 1) end, "zero byte")
    assert.equal("file\nfolder.t7\nloop.t7\npipe.t7\n", shell "ls -A")
  end)

  it("name a file of another kind", function()
    gpu.save(path "a.npy", gpu.ones(2))
    local others = {
      gzip = shell "gzip -c a.npy",
      pickle = "\128\2}q\0.",
      ["git lfs pull"] = "version https://git-lfs.github.com/spec/v1\n",
      ["web page"] = "<!DOCTYPE html>",
      ["the file is empty"] = "",
    }
    for cause, bytes in pairs(others) do
      for _, name in ipairs { "b.npy", "b.safetensors", "b.t7", "b.gz" } do
        files.refuses(path(name), bytes, cause)
      end
    end
    files.refuses(path "b.csv", "1,2\n", "not a .npy, .npz, .safetensors or .t7 file")
  end)

  it("check their arguments", function()
    local a = path "a.t7"
    support.fails(
      function() gpu.save(gpu.ones(1), a) end,
      "gpu.save(a tensor): the path comes first"
    )
    support.fails(function() gpu.load() end, "gpu.load(nil): the path")
    support.fails(function() gpu.load "" end, "the path is empty")
    support.fails(function() gpu.save(a) end, "the value to save is nil")
    support.fails(function() gpu.save(path "a.csv", 1) end, "must end in", "format")
    support.fails(function() gpu.save(a, 1, "ascii") end, 'must be a table, not "ascii"')
    support.fails(function() gpu.save(a, 1, { format = "csv" }) end, 'not "csv"')
    support.fails(function() gpu.save(a, 1, { metadata = {} }) end, '"metadata"', "format and text")
    support.fails(function() gpu.save(a, 1, { text = 1 }) end, "must be a boolean, not 1")
    assert.equal("", shell "ls -A")
    gpu.save(a, 1)
    support.fails(function() gpu.load(a, { devise = 1 }) end, 'unknown option "devise"')
    support.fails(function() gpu.load(a, { dtype = "int32" }) end, '"float64", not "int32"')
    support.fails(function() gpu.load(a, { format = "csv" }) end, 'not "csv"')
    support.fails(function() gpu.load(a, { names = {} }) end, "'names'", "this is a .t7")
    support.fails(function() gpu.load(a, { device = 0 }) end, a, "numbered from 1")
    support.fails(function()
      gpu.capture(function() gpu.save(a, 2) end)
    end, "inside gpu.capture")
    assert.equal(1, gpu.load(a))
  end)

  it("name the file when memory runs out", function()
    gpu.save(path "a.npy", gpu.ones(2 ^ 16))
    support.with_limit(device, 1024, function()
      support.fails(function() gpu.load(path "a.npy") end, path "a.npy", "out of memory")
    end)
  end)

  it("close their files at once, after failures too", function()
    local function descriptors()
      local count = 0
      for _ in require("lfs").dir "/proc/self/fd" do
        count = count + 1
      end
      return count
    end
    local function use_files()
      gpu.save(path "a.t7", gpu.ones(1))
      gpu.load(path "a.t7")
      assert.is_false(pcall(gpu.save, path "a.t7", print))
      assert.is_false(pcall(gpu.load, files.write(path "b.t7", "\3\0\0\0")))
      assert.is_false(pcall(gpu.load, path()))
    end
    use_files()
    collectgarbage "stop"
    finally(function() collectgarbage "restart" end)
    local before = descriptors()
    use_files()
    assert.equal(before, descriptors())
  end)

  it("still load the files that the first version saved", function()
    local expected = files.saved_tensors()
    files.identical(expected.float32, gpu.load(files.cases .. "saved.npy"))
    local tensors, metadata = gpu.load(files.cases .. "saved.safetensors")
    assert.same({ epoch = "7" }, metadata)
    for name, tensor in pairs(expected) do
      files.identical(tensor, tensors[name])
    end
    for _, file in ipairs { "saved.t7", "saved-text.t7" } do
      local state = gpu.load(files.cases .. file)
      for name, tensor in pairs(expected) do
        files.identical(name == "bfloat16" and tensor:float() or tensor, state[name])
      end
      assert.same(files.saved_state().notes, state.notes)
      assert.is_true(rawequal(state, state.itself))
      assert.is_true(state.column:isSetTo(state.float32:select(2, 2)))
    end
  end)
end)
