local files = require "spec.files.support"
local gpu = require "gpu"
local support = require "spec.support"

support.each_device("a sharded checkpoint", function(device)
  local path = files.scratch()
  local INDEX = "in/model.safetensors.index.json"
  local ALL = '"a": "1.safetensors", "b": "2.safetensors", "c": "./1.safetensors"'

  local function index(map) return '{\n "metadata": {},\n "weight_map": {' .. map .. "}\n}" end
  local function load(map, ...) return gpu.load(files.write(path(INDEX), index(map)), ...) end
  local function refuses(map, ...) files.refuses(path(INDEX), index(map), ...) end
  local function values(tensors)
    local numbers = {}
    for name, tensor in pairs(tensors) do
      numbers[name] = tensor:item()
    end
    return numbers
  end

  before_each(function()
    files.shell(path(), "mkdir in")
    local T = gpu.tensor
    local metadata = { format = "pt", part = "1" }
    gpu.save(
      path "in/1.safetensors",
      { a = T { 1 }, c = T { 3 }, b = T { -2 } },
      { metadata = metadata }
    )
    gpu.save(path "in/2.safetensors", { b = T { 2 } }, { metadata = { part = "2", step = "5" } })
    gpu.save(path "outside.safetensors", { a = T { 9 } })
  end)

  it("loads as one table, each tensor from the shard that the index gives", function()
    local tensors, metadata = load(ALL)
    assert.same({ a = 1, b = 2, c = 3 }, values(tensors))
    assert.same({ format = "pt", part = "1", step = "5" }, metadata)
    assert.equal(device, tensors.b:device())
    assert.equal("bfloat16", load(ALL, { dtype = "bfloat16" }).b:dtype())
    assert.same({ {} }, { load "" })
  end)

  it("loads after an editor has saved the index, and from the current folder", function()
    files.write(path(INDEX), "\239\187\191" .. index(ALL):gsub("\n", "\r\n"))
    local source = 'print(gpu.load("model.safetensors.index.json").b:item() == 2)'
    assert.equal("true\n", (support.run_lua(source, device, path "in")))
  end)

  it(
    "keeps the tensors that the index leaves out",
    function() assert.same({ a = 1, b = -2, c = 3 }, values(load '"a": "1.safetensors"')) end
  )

  it("opens only the shards of the chosen names", function()
    os.remove(path "in/2.safetensors")
    assert.same({ c = 3 }, values(load(ALL, { names = { "c" } })))
    support.fails(function() load(ALL, { names = { "d" } }) end, 'no tensor "d"')
  end)

  it("saves as one file, and never over the index", function()
    gpu.save(path "one.safetensors", load(ALL))
    local tensors, metadata = gpu.load(path "one.safetensors")
    assert.same({ { a = 1, b = 2, c = 3 }, "pt" }, { values(tensors), metadata.format })
    support.fails(function() gpu.save(path(INDEX), load(ALL)) end, "must end in")
  end)

  it("takes no name that leads outside its folder, but follows the folder's own links", function()
    for _, shard in ipairs {
      "../outside.safetensors",
      "x/../../outside.safetensors",
      path "outside.safetensors",
      "",
    } do
      refuses(('"a": "%s"'):format(shard), "not inside its folder")
    end
    refuses('"a": "1.safetensors\\u0000"', "zero byte")
    files.shell(path "in", "ln -s ../outside.safetensors link.safetensors")
    assert.same({ a = 9 }, values(load '"a": "link.safetensors"'))
  end)

  it("checks every shard before it allocates, and names the one at fault", function()
    refuses(ALL .. ', "d": "2.safetensors"', 'shard "2.safetensors"', 'lacks the tensor "d"')
    refuses(ALL .. ', "d": "3.safetensors"', 'shard "3.safetensors"', "no such file")
    local whole = files.read(path "in/2.safetensors")
    for cause, bytes in pairs {
      truncated = whole:sub(1, -2),
      ["git lfs pull"] = "version https://git-lfs.github.com/spec/v1\n",
      PyTorch = "PK\3\4\20\0\0\0",
    } do
      files.write(path "in/2.safetensors", bytes)
      refuses(ALL, 'shard "2.safetensors"', cause)
    end
  end)

  it("refuses other JSON", function()
    refuses('"a": 1', 'not "a" to 1')
    refuses('"a": ' .. ("["):rep(1e5), "nested more than 16 deep")
    files.refuses(path(INDEX), index(ALL):sub(1, -5), "the index is not JSON")
    files.refuses(path "config.json", '{"layers": 3}', "no weight_map")
    files.refuses(path "a.safetensors", index(ALL), "not a .safetensors file")
  end)
end)
