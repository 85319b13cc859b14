local files = require "spec.files.support"
local gpu = require "gpu"
local support = require "spec.support"

describe("saving over a file", function()
  local path = files.scratch()
  local function shell(command) return files.shell(path(), command) end
  local function mode(name) return shell("stat -c %a " .. name):match "%d+" end

  -- Runs Lua in a new process, after some shell commands, with the file's path in `path`.
  local function child(setup, source)
    local start = ('local gpu, path = require "gpu", %q gpu.use "cpu" '):format(path "a.t7")
    local lua = support.quote(support.interpreter) .. " -e " .. support.quote(start .. source)
    return support.shell(setup .. "; " .. lua .. "; exit $?")
  end

  before_each(function() gpu.save(path "a.t7", "old") end)

  it("leaves it whole when the value is refused", function()
    support.fails(function() gpu.save(path "a.t7", { print }) end, "function")
    assert.equal("old", gpu.load(path "a.t7"))
    assert.equal("a.t7\n", shell "ls -A")
  end)

  it("leaves it whole when the disk fills, even at the last bytes", function()
    for _, count in ipairs { 1e6, 300 } do
      local save = ("print(pcall(gpu.save, path, gpu.ones(%d)))"):format(count)
      local output = child("trap '' XFSZ; ulimit -f 1", save)
      assert.matches(
        'gpu.save("' .. path "a.t7" .. '"): cannot write: File too large',
        output,
        1,
        true
      )
      assert.equal("old", gpu.load(path "a.t7"))
      assert.equal("a.t7\n", shell "ls -A")
    end
  end)

  local KILLED = [[
    local File = require("gpu.native").types.File
    local write = File.writeTensor
    function File.writeTensor(...) write(...) os.execute "kill -KILL $PPID" end
    gpu.save(path, { gpu.ones(1e5), gpu.ones(1e5) })
  ]]

  it("leaves it whole when the process is killed", function()
    assert.equal(128 + 9, select(2, child(":", KILLED)))
    assert.equal("old", gpu.load(path "a.t7"))
    assert.equal("", shell "find . -type f ! -name a.t7 ! -perm 600")
  end)

  it("leaves nothing else behind a kill, where files can be nameless", function()
    local probe = "import os, sys; os.open(sys.argv[1], os.O_TMPFILE | os.O_WRONLY)"
    if
      select(2, support.shell(("python3 -c '%s' %s"):format(probe, support.quote(path())))) ~= 0
    then
      return pending "needs python3, and a file system with O_TMPFILE"
    end
    assert.equal(128 + 9, select(2, child(":", KILLED)))
    assert.equal("a.t7\n", shell "ls -A")
  end)

  it("lets a reader of the old file finish", function()
    local old, reader = files.read(path "a.t7"), assert(io.open(path "a.t7", "rb"))
    gpu.save(path "a.t7", "something longer")
    assert.equal(old, reader:read "*a")
    reader:close()
  end)

  it("keeps its mode, and gives a new file the umask's", function()
    for _, wanted in ipairs { "600", "664" } do
      shell("chmod " .. wanted .. " a.t7")
      assert.equal("", (child("umask 027", "gpu.save(path, 1)")))
      assert.equal(wanted, mode "a.t7")
    end
    os.remove(path "a.t7")
    child("umask 027", "gpu.save(path, 1)")
    assert.equal("640", mode "a.t7")
  end)

  it("keeps its owner for root, and respects a read-only file for others", function()
    if shell "id -u" == "0\n" then
      shell "chown 1:2 a.t7"
      gpu.save(path "a.t7", "new")
      assert.equal("1:2\n", shell "stat -c %u:%g a.t7")
    else
      shell "chmod 444 a.t7"
      support.fails(function() gpu.save(path "a.t7", "new") end, "Permission denied")
      assert.equal("old", gpu.load(path "a.t7"))
    end
  end)

  it("writes through symbolic links, dangling ones too", function()
    shell "mkdir in && ln -s ../a.t7 in/b && ln -s in/b latest.t7 && ln -s in/new next.t7"
    gpu.save(path "latest.t7", "new")
    gpu.save(path "next.t7", "newer")
    assert.equal("new", gpu.load(path "a.t7"))
    assert.equal("newer", gpu.load(path "in/new"))
    assert.equal("in/b\nin/new\n", shell "readlink latest.t7 next.t7")
  end)
end)

support.each_device("large files", function(device)
  local path = files.scratch()

  it("stream in bounded host memory", function()
    if not files.read("/proc/self/status"):find "VmHWM" then
      return pending "needs VmHWM in /proc"
    end
    local source = [[
      local function round_trip(mebibytes)
        for _, format in ipairs { "npy", "safetensors", "t7", has_npz and "npz" or nil } do
          local x = gpu.ones(mebibytes * 2 ^ 17, 2)
          x[{ -1, 2 }] = 5
          gpu.save(path, format == "npy" and x:t() or { x = x }, { format = format })
          x:free()
          x = gpu.load(path)
          x = format == "npy" and x:t() or x.x
          assert(x[{ -1, 2 }] == 5 and x[{ -1, 1 }] == 1)
          x:free()
        end
        return io.open("/proc/self/status"):read("*a"):match "VmHWM:%s*(%d+)" / 1024
      end
      local small = round_trip(32)
      print(round_trip(128) - small)
    ]]
    local start = ("local path, has_npz = %q, %s "):format(path "a", tostring(files.has_npz()))
    local output = support.run_lua(start .. source, device)
    local tensors = device.kind == "cpu" and 128 - 32 or 0
    assert.is_true((tonumber(output) or math.huge) < tensors + 48, output)
  end)
end)
