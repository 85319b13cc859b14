local support = require "spec.support"

local function read(pattern) return (support.shell("cat " .. pattern):gsub("//[^\n]*", "")) end

--- The structs of the plans' headers, as lists of members.
local function read_structs()
  local structs = {}
  for body, name in read("src/core/plans/*.h"):gmatch "typedef struct (%b{}) ([%w_]+);" do
    structs[name] = {}
    for declaration in body:gsub("const ", ""):gsub("%b[]", ""):gmatch "[^{;]+;" do
      local type, members = declaration:match "([%w_]+)%s+(.*);"
      for star, member in members:gmatch "(%*?)([%w_]+)" do
        if type ~= "struct" then
          table.insert(structs[name], { type = star == "" and type, name = member })
        end
      end
    end
  end
  return structs
end

local function list_pointers(structs, type, path, found)
  if type == "Walk" then return table.insert(found, path) end
  for _, member in ipairs(structs[type] or {}) do
    local inner = path .. (path == "p" and "->" or ".") .. member.name
    if member.type then
      list_pointers(structs, member.type, inner, found)
    else
      table.insert(found, inner)
    end
  end
end

describe("a graph", function()
  it("knows where every plan has a pointer", function()
    local structs, checked = read_structs(), 0
    for entry in read("src/core/graph/addresses.c"):gsub("%[i%]", ""):gmatch "\nPLAN(%b())" do
      local type, pointers = entry:match ", ([%w_]+),", {}
      list_pointers(structs, type, "p", pointers)
      for _, pointer in ipairs(pointers) do
        local is_listed = entry:find(pointer .. ",", 1, true) or entry:find(pointer .. ")", 1, true)
        assert.is_truthy(is_listed, ("%s lacks %s"):format(type, pointer))
        checked = checked + 1
      end
    end
    assert.is_true(checked > 100)
  end)
end)
