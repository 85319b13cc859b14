local support = require "spec.support"

describe("make", function()
  -- A dry run, free of the settings of the make that runs the specs.
  local function refuses(arguments, cause)
    local output, status = support.shell('env -i PATH="$PATH" make -n GPU_CUDA=0 ' .. arguments)
    assert.equal(2, status)
    assert.matches(cause, output, 1, true)
  end

  it(
    "does not take another Lua's headers",
    function() refuses("LUA=lua5.0", "lua5.0 has no lua.h") end
  )

  it("gives nvcc the host compiler that CXX names", function()
    local function compile_line(settings)
      local command = 'env -i PATH="$PATH" %s make -n -B CUDA_ARCH=80 2>&1 | grep -m1 -e -gencode'
      return (support.shell(command:format(settings)))
    end
    if compile_line "" == "" then return pending "there is no nvcc" end
    assert.not_matches("ccbin", compile_line "")
    assert.matches(" -ccbin c++ ", compile_line "CXX='ccache c++ -m64'", 1, true)
    assert.not_matches("ccbin c", compile_line "CXX=c++ NVCCFLAGS='-ccbin g++'")
  end)

  it(
    "does not install into the root folder",
    function() refuses("--old-file=all install", "luarocks make") end
  )
end)
