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

  it(
    "does not install into the root folder",
    function() refuses("--old-file=all install", "luarocks make") end
  )
end)
